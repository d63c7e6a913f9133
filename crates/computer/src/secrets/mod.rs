//! The owner's secrets. They are only in this process's memory, and each kind has one way out: a variable into a job,
//! a login into a field of its own site, and a passkey's signature to its own site.

pub mod passkeys;
pub mod routes;
pub mod vault;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use aws_lc_rs::hmac;
use serde_json::Value;
use tieline_core::secret::{Secret, SecretSet, Totp};

pub use tieline_core::redact;

use self::redact::Redactor;

/// How many values that were removed or replaced are still redacted. A running job or an open page may hold such a
/// value.
const MAX_RETIRED: usize = 256;

#[derive(Default)]
pub struct Secrets(Mutex<SecretsState>);

#[derive(Default)]
struct SecretsState {
    set: Arc<SecretSet>,
    /// The names and values to redact, with the current secrets first.
    hidden: Vec<(String, String)>,
    current: usize,
    redactor: Arc<Redactor>,
}

/// A part of a login, and the origins that it may be typed on.
pub struct LoginField {
    pub value: String,
    pub sites: Vec<String>,
    pub is_public: bool,
}

impl Secrets {
    fn state(&self) -> std::sync::MutexGuard<'_, SecretsState> {
        self.0.lock().expect("no panic under the lock")
    }

    pub fn replace(&self, set: SecretSet) -> Result<()> {
        let mut hidden = Vec::new();
        for (name, secret) in &set {
            if let Secret::Passkey(passkey) = secret {
                passkeys::key_pair_of(passkey).with_context(|| format!("the secret {name} was refused"))?;
            }
            hidden.extend(secret.values().into_iter().map(|value| (name.clone(), value)));
        }
        let mut state = self.state();
        let current = hidden.len();
        let retired = state.hidden.iter().filter(|old| hidden.iter().all(|new| new.1 != old.1)).take(MAX_RETIRED);
        let hidden = [&hidden[..], &retired.cloned().collect::<Vec<_>>()].concat();
        *state = SecretsState { set: Arc::new(set), redactor: Arc::new(Redactor::new(&hidden)), hidden, current };
        Ok(())
    }

    pub fn set(&self) -> Arc<SecretSet> {
        self.state().set.clone()
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        self.state().redactor.clone()
    }

    pub fn describe(&self) -> Vec<Value> {
        self.set().iter().map(|(name, secret)| secret.describe(name)).collect()
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let variable = |(name, secret): (&String, &Secret)| match secret {
            Secret::Variable { value } => Some((name.clone(), value.clone())),
            _ => None,
        };
        self.set().iter().filter_map(variable).collect()
    }

    /// Returns what `NAME.username`, `NAME.password` or `NAME.code` stands for now.
    pub fn login_field(&self, reference: &str) -> Result<LoginField> {
        let (name, part) = reference.split_once('.').unwrap_or((reference, ""));
        let set = self.set();
        let login = match set.get(name) {
            Some(Secret::Login(login)) => login,
            Some(Secret::Variable { .. }) => {
                bail!("{name} is a variable, which only jobs get: it names no site to be typed on")
            }
            Some(Secret::Passkey(_)) => {
                bail!("{name} is a passkey, which is never typed; click the site's passkey button")
            }
            None => bail!(
                "there is no secret {name:?}; `state info` lists them, and the owner stores one with `tieline secret \
                 set`"
            ),
        };
        let value = match part {
            "username" => login.username.clone(),
            "password" => login.password.clone(),
            "code" => {
                let totp =
                    login.totp().with_context(|| format!("{name} has no TOTP key; ask the person for the code"))?;
                let code = code(&totp, jiff::Timestamp::now().as_second() as u64);
                let mut state = self.state();
                // The code is redacted too, since it may come back in an address or a page. It goes before the other
                // retired values, and the oldest value is dropped.
                let current = state.current;
                state.hidden.insert(current, (name.into(), code.clone()));
                state.hidden.truncate(current + MAX_RETIRED);
                state.redactor = Arc::new(Redactor::new(&state.hidden));
                code
            }
            _ => bail!("name a part of the login: {name}.username, {name}.password or {name}.code"),
        };
        Ok(LoginField { value, sites: login.sites.clone(), is_public: part == "username" })
    }
}

fn code(totp: &Totp, second: u64) -> String {
    let algorithm = match totp.algorithm.as_str() {
        "SHA256" => hmac::HMAC_SHA256,
        "SHA512" => hmac::HMAC_SHA512,
        _ => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
    };
    let tag = hmac::sign(&hmac::Key::new(algorithm, &totp.key), &(second / totp.period).to_be_bytes());
    let offset = tag.as_ref().last().map_or(0, |last| usize::from(last & 0xf));
    let number = tag.as_ref()[offset..][..4].iter().fold(0, |number, byte| number << 8 | u32::from(*byte));
    format!("{:01$}", (number & 0x7fff_ffff) % 10_u32.pow(totp.digits), totp.digits as usize)
}

#[cfg(test)]
mod tests {
    use tieline_core::secret::SavedLogin;

    #[test]
    fn codes_are_those_of_rfc_6238_however_the_key_is_written() {
        let key = "GEZDGNBVGY3TQOJQ";
        for (written, second, code) in [
            (key.repeat(2), 59, "287082"),
            ("gezd gnbv gy3t qojq gezd gnbv gy3t qojq\n".into(), 1_111_111_109, "081804"),
            (format!("otpauth://totp/A:b?secret={}GEZA====&digits=8&algorithm=sha256", key.repeat(3)), 59, "46119246"),
        ] {
            let login =
                SavedLogin { sites: Vec::new(), username: String::new(), password: String::new(), totp: Some(written) };
            assert_eq!(super::code(&login.totp().unwrap(), second), code);
        }
    }
}
