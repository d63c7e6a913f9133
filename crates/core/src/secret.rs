//! The owner's secrets, as the command line stores them and a computer takes them. No type here can be printed.

use std::collections::BTreeMap;

use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::Refusal;

pub const MAX_SECRETS: usize = 256;
const VALUE_BYTES: usize = 64 << 10;
/// Half of what the kernel lets a program's environment and arguments take.
const SET_BYTES: usize = 1 << 20;
/// The variables that a job's shell and desktop rely on.
const RESERVED_NAMES: &str =
    "PATH HOME USER SHELL TERM LANG TZ PWD TMPDIR DISPLAY XAUTHORITY LD_PRELOAD LD_LIBRARY_PATH";

pub type SecretSet = BTreeMap<String, Secret>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Secret {
    Variable { value: String },
    Login(SavedLogin),
    Passkey(SavedPasskey),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedLogin {
    pub sites: Vec<String>,
    pub username: String,
    pub password: String,
    /// The key in base32, or an `otpauth://` link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totp: Option<String>,
}

/// A passkey. Its byte strings are in base64 of either alphabet.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPasskey {
    pub rp_id: String,
    pub credential_id: String,
    /// P-256, as PKCS #8.
    pub private_key: String,
    #[serde(default)]
    pub user_handle: String,
    #[serde(default)]
    pub user_name: String,
}

/// What RFC 6238 needs to make a code.
pub struct Totp {
    pub key: Vec<u8>,
    /// The key as it was written, less its spaces.
    pub written: String,
    /// SHA1, SHA256 or SHA512.
    pub algorithm: String,
    pub digits: u32,
    pub period: u64,
}

/// Reads a whole set. A refusal names the entry, and never holds a value.
pub fn parse_set(entries: BTreeMap<String, Value>) -> Result<SecretSet, Refusal> {
    if entries.len() > MAX_SECRETS || json!(entries).to_string().len() > SET_BYTES {
        return Err(
            Refusal::invalid(format!("there may be {MAX_SECRETS} secrets, of 1 MiB in all")).with_advice("remove some")
        );
    }
    let parse = |(name, entry): (String, Value)| {
        let entry = if entry.is_string() { json!({ "kind": "variable", "value": entry }) } else { entry };
        let secret: Result<Secret, _> = serde_json::from_value(entry).map_err(|_| {
            "it is not a variable {kind, value}, a login {kind, sites, username, password, totp?} or a passkey {kind, rpId, \
             credentialId, privateKey, userHandle, userName}"
        });
        match check_name(&name).and(secret).and_then(Secret::checked) {
            Ok(secret) => Ok((name, secret)),
            Err(why) => Err(Refusal::invalid(format!("the secret {name:.80} was refused: {why}"))),
        }
    };
    entries.into_iter().map(parse).collect()
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

pub fn check_name(name: &str) -> Result<(), &'static str> {
    if !is_variable_name(name) || name.len() > 64 {
        return Err("a name has up to 64 letters, digits and underscores, and starts with no digit");
    }
    let is_taken = RESERVED_NAMES.split(' ').any(|reserved| reserved == name)
        || name.starts_with("HOTLINE_")
        || name.starts_with("TIELINE_");
    if is_taken { Err("the shell or the computer has that name; pick another") } else { Ok(()) }
}

/// Returns the origin of a site as a person writes it. With no scheme it is https, or http on localhost, as in the
/// browser tool.
pub fn origin_of(site: &str) -> Option<String> {
    let site = site.trim();
    let url = Url::parse(&if site.contains("://") { site.into() } else { format!("https://{site}") }).ok()?;
    let host = url.host_str().filter(|host| !host.contains('*') && url.username().is_empty())?;
    let is_local = matches!(host, "localhost" | "127.0.0.1" | "[::1]") || host.ends_with(".localhost");
    if is_local && !site.contains("://") {
        return origin_of(&format!("http://{site}"));
    }
    (url.scheme() == "https" || (url.scheme() == "http" && is_local)).then(|| url.origin().ascii_serialization())
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64URL_NOPAD.decode(text.trim().trim_end_matches('=').replace('+', "-").replace('/', "_").as_bytes()).ok()
}

impl Secret {
    fn checked(mut self) -> Result<Self, &'static str> {
        let fits =
            |text: &str, least| text.chars().count() >= least && text.len() <= VALUE_BYTES && !text.contains('\0');
        match &mut self {
            // A shorter value would be found, and redacted, in ordinary text.
            Self::Variable { value } if !fits(value, 8) => {
                return Err("a value has 8 characters to 64 KiB, and no NUL");
            }
            Self::Variable { .. } => {}
            Self::Login(login) => {
                let sites: Option<Vec<_>> = login.sites.iter().map(|site| origin_of(site)).collect();
                login.sites = sites.filter(|sites| !sites.is_empty()).ok_or(
                    "a login needs sites, each an https origin such as https://example.com, or http on localhost",
                )?;
                if !fits(&login.password, 4) || !fits(&login.username, 0) {
                    return Err("a password has 4 characters to 64 KiB, and no NUL");
                }
                login.totp.take_if(|totp| totp.trim().is_empty());
                if login.totp.is_some() && login.totp().is_none() {
                    return Err("the TOTP key is neither 16 or more characters of base32 nor an otpauth://totp/ link");
                }
            }
            Self::Passkey(passkey) => {
                passkey.rp_id = host_of(&passkey.rp_id).ok_or("`rpId` is a host name, such as example.com")?;
                let has_bytes = |text: &str| from_base64(text).is_some_and(|bytes| !bytes.is_empty());
                if !has_bytes(&passkey.credential_id)
                    || !has_bytes(&passkey.private_key)
                    || from_base64(&passkey.user_handle).is_none()
                {
                    return Err("`credentialId`, `privateKey` and `userHandle` are in base64");
                }
            }
        }
        Ok(self)
    }

    /// Returns the parts that must never be shown.
    pub fn values(&self) -> Vec<String> {
        match self {
            Self::Variable { value } => vec![value.clone()],
            Self::Login(login) => {
                login.totp().map(|totp| totp.written).into_iter().chain([login.password.clone()]).collect()
            }
            Self::Passkey(passkey) => vec![passkey.private_key.clone()],
        }
    }

    /// Returns all that may be shown of the secret.
    pub fn describe(&self, name: &str) -> Value {
        match self {
            Self::Variable { .. } => json!({ "name": name, "kind": "variable" }),
            Self::Login(SavedLogin { sites, username, totp, .. }) => {
                json!({ "name": name, "kind": "login", "sites": sites, "username": username, "totp": totp.is_some() })
            }
            Self::Passkey(SavedPasskey { rp_id, user_name, .. }) => {
                json!({ "name": name, "kind": "passkey", "rpId": rp_id, "userName": user_name })
            }
        }
    }
}

/// Parses a bare domain name, as browsers spell it.
pub fn host_of(text: &str) -> Option<String> {
    match url::Host::parse(text.trim()) {
        Ok(url::Host::Domain(domain)) if !domain.contains('*') => Some(domain),
        _ => None,
    }
}

impl SavedLogin {
    pub fn totp(&self) -> Option<Totp> {
        let given = self.totp.as_deref()?.trim();
        let link = Url::parse(given).ok().filter(|url| url.scheme() == "otpauth" && url.host_str() == Some("totp"));
        let option = |name: &str, default: &str| {
            let pairs = link.iter().flat_map(Url::query_pairs);
            pairs.filter(|(key, _)| key == name).last().map_or(default.into(), |(_, value)| value.into_owned())
        };
        let written = option("secret", given).replace([' ', '-', '='], "");
        // Sites hand out random letters, whose last bits need not be zero.
        let mut lenient = BASE32_NOPAD.specification();
        lenient.check_trailing_bits = false;
        let key =
            lenient.encoding().ok()?.decode(written.to_uppercase().as_bytes()).ok().filter(|key| key.len() >= 10)?;
        Some(Totp {
            key,
            written,
            algorithm: Some(option("algorithm", "SHA1").to_uppercase())
                .filter(|name| ["SHA1", "SHA256", "SHA512"].contains(&name.as_str()))?,
            digits: option("digits", "6").parse().ok().filter(|digits| (6..=9).contains(digits))?,
            period: option("period", "30").parse().ok().filter(|period| *period > 0)?,
        })
    }
}
