//! The authenticator: it signs in with stored passkeys, and makes one when the owner has armed a site and approves.
//!
//! Chromium has already checked that the page may speak for the `rpId`, and names the page's origin itself. Requests
//! and answers are WebAuthn's JSON forms.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair, KeyPair},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD as BASE64},
};
use ciborium::cbor;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::secret::{SavedPasskey, Secret, SecretSet, from_base64};
use tokio::sync::watch;

const ARMED_DURATION: Duration = Duration::from_secs(600);
const ES256: i32 = -7;
/// The flags say that the user is present and verified, and that the key can be and is backed up. Such a key keeps no
/// count of its uses.
const FLAGS: u8 = 0x01 | 0x04 | 0x08 | 0x10;
const HAS_CREDENTIAL: u8 = 0x40;

/// The owner's permission for one site to make a passkey, and how far the site has come.
#[derive(Clone)]
struct ArmedRegistration {
    rp_id: String,
    /// When the permission ends, in milliseconds since 1970.
    expires_at: i64,
    ask: Option<Value>,
    is_approved: bool,
    credential: Option<SavedPasskey>,
}

#[derive(Default)]
pub struct PasskeyAuthenticator(watch::Sender<Option<ArmedRegistration>>);

pub fn key_pair_of(passkey: &SavedPasskey) -> Result<EcdsaKeyPair> {
    let key = from_base64(&passkey.private_key).and_then(|bytes| EcdsaKeyPair::from_pkcs8(&P256, &bytes).ok());
    key.context("`privateKey` is a P-256 key, as PKCS #8 in base64")
}

fn client_data(kind: &str, request: &Value) -> Result<(String, String)> {
    let page = &request["extensions"]["remoteDesktopClientOverride"];
    let origin = page["origin"].as_str().context("the browser named no origin")?;
    let is_framed = page["sameOriginWithAncestors"] == false;
    let data = json!({ "type": kind, "challenge": request["challenge"], "origin": origin, "crossOrigin": is_framed });
    Ok((origin.into(), data.to_string()))
}

fn authenticator_data(rp_id: &str, flags: u8) -> Vec<u8> {
    [&Sha256::digest(rp_id)[..], &[flags, 0, 0, 0, 0]].concat()
}

fn is_listed(passkey: &SavedPasskey, list: &Value) -> bool {
    let ids = list.as_array().into_iter().flatten().map(|descriptor| descriptor["id"].as_str().and_then(from_base64));
    ids.into_iter().any(|id| id == from_base64(&passkey.credential_id))
}

fn passkeys<'a>(set: &'a SecretSet, rp_id: &'a str) -> impl Iterator<Item = &'a SavedPasskey> {
    set.values().filter_map(move |secret| match secret {
        Secret::Passkey(passkey) if passkey.rp_id == rp_id => Some(passkey),
        _ => None,
    })
}

fn credential(passkey: &SavedPasskey, response: Value, extensions: Value) -> Value {
    let id = BASE64.encode(from_base64(&passkey.credential_id).unwrap_or_default());
    json!({
        "id": id, "rawId": id, "type": "public-key", "authenticatorAttachment": "platform",
        "response": response, "clientExtensionResults": extensions,
    })
}

impl PasskeyAuthenticator {
    /// Answers `navigator.credentials.get`. A passkey that was just made works before the owner has stored it.
    pub fn sign_in(&self, set: &SecretSet, request: &Value) -> Result<Value> {
        let rp_id = request["rpId"].as_str().unwrap_or_default();
        let allowed = &request["allowCredentials"];
        let fresh = self.current().and_then(|arming| arming.credential).filter(|passkey| passkey.rp_id == rp_id);
        let passkey =
            passkeys(set, rp_id).chain(&fresh).find(|passkey| allowed[0].is_null() || is_listed(passkey, allowed));
        let passkey = passkey.with_context(|| format!("no stored passkey fits what {rp_id} asks for"))?;
        let (_, client) = client_data("webauthn.get", request)?;
        let data = authenticator_data(rp_id, FLAGS);
        let signed = [&data[..], &Sha256::digest(&client)].concat();
        let signature = key_pair_of(passkey)?.sign(&SystemRandom::new(), &signed).ok().context("signing failed")?;
        let mut response = json!({
            "clientDataJSON": BASE64.encode(client),
            "authenticatorData": BASE64.encode(data),
            "signature": BASE64.encode(signature),
        });
        if let Some(handle) = from_base64(&passkey.user_handle).filter(|handle| !handle.is_empty()) {
            response["userHandle"] = BASE64.encode(handle).into();
        }
        Ok(credential(passkey, response, json!({})))
    }

    /// Answers `navigator.credentials.create`, once the owner has decided. Dropping the future withdraws the request.
    pub async fn create(&self, set: &SecretSet, request: &Value) -> Result<Value> {
        let rp_id = request["rp"]["id"].as_str().unwrap_or_default();
        let user = &request["user"];
        let (origin, client) = client_data("webauthn.create", request)?;
        let arming = self.current().filter(|arming| arming.rp_id == rp_id && arming.credential.is_none());
        let arming = arming.with_context(|| {
            format!(
                "no passkey may be made for {rp_id} until the owner runs `tieline secret set NAME --passkey {rp_id}`"
            )
        })?;
        let kinds = request["pubKeyCredParams"].as_array().into_iter().flatten();
        ensure!(kinds.into_iter().any(|kind| kind["alg"] == ES256), "{rp_id} does not take P-256 keys");
        ensure!(
            !passkeys(set, rp_id).any(|passkey| is_listed(passkey, &request["excludeCredentials"])),
            "a stored passkey is already registered there"
        );

        let id = format!("{:016x}", rand::random::<u64>());
        let now = jiff::Timestamp::now().as_millisecond();
        let ask = json!({
            "id": id, "rpId": rp_id, "origin": origin, "rpName": request["rp"]["name"], "userName": user["name"],
            "userDisplayName": user["displayName"], "askedAt": now,
        });
        self.0.send_replace(Some(ArmedRegistration { ask: Some(ask), is_approved: false, ..arming }));
        let _withdraw = WithdrawOnDrop(self, &id);
        let is_waiting = |arming: &Option<ArmedRegistration>| {
            arming.as_ref().is_some_and(|arming| arming.asks(&id) && !arming.is_approved)
        };
        let mut changes = self.0.subscribe();
        let left = Duration::from_millis((arming.expires_at - now).max(0) as u64);
        let _ = tokio::time::timeout(left, changes.wait_for(|arming| !is_waiting(arming))).await;
        let Some(arming) = self.current().filter(|arming| arming.asks(&id) && arming.is_approved) else {
            bail!("the owner did not approve a passkey for {rp_id}");
        };

        let key = EcdsaKeyPair::generate(&P256).ok().context("no key was made")?;
        let credential_id = rand::random::<[u8; 32]>();
        let (private, public) =
            key.to_pkcs8v1().ok().zip(key.public_key().as_der().ok()).context("the key has no encoding")?;
        let passkey = SavedPasskey {
            rp_id: rp_id.into(),
            credential_id: STANDARD.encode(credential_id),
            private_key: STANDARD.encode(private),
            user_handle: STANDARD.encode(user["id"].as_str().and_then(from_base64).unwrap_or_default()),
            user_name: user["name"].as_str().unwrap_or_default().into(),
        };
        // After the header come a model id of zeros, the credential's id with its length, and the point as a COSE key.
        let mut data =
            [&authenticator_data(rp_id, FLAGS | HAS_CREDENTIAL)[..], &[0; 16], &[0, 32], &credential_id].concat();
        let [x, y] = [1, 33].map(|start| ciborium::Value::from(&key.public_key().as_ref()[start..][..32]));
        ciborium::into_writer(&cbor!({ 1 => 2, 3 => ES256, -1 => 1, -2 => x, -3 => y })?, &mut data)?;
        let mut attestation = Vec::new();
        let bytes = ciborium::Value::from(&data[..]);
        ciborium::into_writer(&cbor!({ "fmt" => "none", "attStmt" => {}, "authData" => bytes })?, &mut attestation)?;
        let response = json!({
            "clientDataJSON": BASE64.encode(client),
            "attestationObject": BASE64.encode(attestation),
            "authenticatorData": BASE64.encode(data),
            "publicKey": BASE64.encode(public.as_ref()),
            "publicKeyAlgorithm": ES256,
            "transports": ["internal"],
        });
        let asks_kind = request["extensions"]["credProps"] == true;
        let answer =
            credential(&passkey, response, if asks_kind { json!({ "credProps": { "rk": true } }) } else { json!({}) });
        self.0.send_replace(Some(ArmedRegistration { credential: Some(passkey), ..arming }));
        Ok(answer)
    }

    /// Returns the armed registration, unless it has expired. A passkey that was made outlasts the expiry, since the
    /// site already relies on it.
    fn current(&self) -> Option<ArmedRegistration> {
        let now = jiff::Timestamp::now().as_millisecond();
        self.0.borrow().clone().filter(|arming| arming.expires_at > now || arming.credential.is_some())
    }

    pub fn arm(&self, rp_id: String) {
        let expires_at = (jiff::Timestamp::now() + ARMED_DURATION).as_millisecond();
        self.0.send_replace(Some(ArmedRegistration {
            rp_id,
            expires_at,
            ask: None,
            is_approved: false,
            credential: None,
        }));
    }

    pub fn disarm(&self) {
        self.0.send_replace(None);
    }

    /// Records the owner's decision, and returns false if no such request waits. A denial ends the arming, so that the
    /// site cannot keep asking.
    pub fn answer(&self, id: &str, is_approved: bool) -> bool {
        let waiting = self.current().filter(|arming| arming.asks(id) && !arming.is_approved);
        waiting
            .map(|arming| self.0.send_replace(is_approved.then_some(ArmedRegistration { is_approved, ..arming })))
            .is_some()
    }

    pub fn report(&self) -> Value {
        let Some(ArmedRegistration { rp_id, expires_at, ask, is_approved, credential }) = self.current() else {
            return json!({ "state": "idle" });
        };
        let state = match (&ask, is_approved, &credential) {
            (.., Some(_)) => "registered",
            (_, true, _) => "approved",
            (Some(_), ..) => "asked",
            _ => "armed",
        };
        let mut report = json!({ "state": state, "rpId": rp_id, "expiresAt": expires_at });
        for (name, value) in ask.iter().flat_map(Value::as_object).flatten() {
            report[name] = value.clone();
        }
        if let Some(ask) = ask {
            report["ask"] = ask;
        }
        if let Some(passkey) = credential {
            report["credential"] = json!(Secret::Passkey(passkey));
        }
        report
    }

    /// Waits until the reported state differs from `state`.
    pub async fn wait_for_other_state(&self, state: &str) {
        let mut changes = self.0.subscribe();
        while self.report()["state"] == state && changes.changed().await.is_ok() {}
    }
}

impl ArmedRegistration {
    fn asks(&self, id: &str) -> bool {
        self.ask.as_ref().is_some_and(|ask| ask["id"] == id)
    }
}

struct WithdrawOnDrop<'a>(&'a PasskeyAuthenticator, &'a str);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|arming| {
            if let Some(arming) = arming.as_mut().filter(|arming| arming.asks(self.1) && arming.credential.is_none()) {
                arming.ask = None;
                arming.is_approved = false;
            }
        });
    }
}
