//! Passkeys, checked by the steps of WebAuthn's section 7.2.
//!
//! Only a browser that is signed in can add a passkey, so its word for the public key is taken, and no attestation is
//! read.

use aws_lc_rs::{hmac, signature};
use axum::http::HeaderMap;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tieline_core::Refusal;
use tieline_store::hub::{Credential, LiveDerivedToken};
use url::Url;

use super::{
    derived_tokens::DerivedTokenKind,
    sessions::{self, SignedIn},
};
use crate::{audit::AuditRecord, state::Hub};

/// The authenticator's flags for a person who was there, and who unlocked the device.
const PRESENT_AND_VERIFIED: u8 = 0b101;
/// A challenge starts with 8 bytes of time and 16 random bytes. The hub's signature on them follows.
const CHALLENGE_NONCE_BYTES: usize = 24;

#[derive(Serialize, Deserialize)]
pub(crate) struct Passkey {
    /// The public key, as SubjectPublicKeyInfo.
    key: String,
    algorithm: i32,
    /// The relying party's id, which is the host name that the passkey was made at.
    pub site: String,
    pub browser: String,
    pub made: Timestamp,
}

/// What a browser sends when it has made a passkey.
#[derive(Deserialize)]
pub(crate) struct PasskeyRegistration {
    id: String,
    key: String,
    algorithm: i32,
}

/// What a browser sends to sign in with a passkey.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PasskeyAssertion {
    id: String,
    client_data: String,
    authenticator_data: String,
    signature: String,
    /// The path to go to afterwards.
    #[serde(default)]
    next: String,
}

/// Returns a challenge that the hub has signed, so that a stranger who asks for one makes the hub store nothing.
pub(crate) fn new_challenge(hub: &Hub) -> String {
    let nonce = [Timestamp::now().as_second().to_be_bytes(), rand::random(), rand::random()].concat();
    let tag = hmac::sign(&challenge_key(hub), &nonce);
    URL_SAFE_NO_PAD.encode([&nonce, tag.as_ref()].concat())
}

pub(crate) async fn register(
    hub: &Hub,
    headers: &HeaderMap,
    owner: &Credential,
    registration: PasskeyRegistration,
) -> Result<(), Refusal> {
    let PasskeyRegistration { id, key, algorithm } = registration;
    if cose_algorithm(algorithm)
        .is_none_or(|algorithm| signature::ParsedPublicKey::new(algorithm, decode(&key)).is_err())
    {
        return Err(Refusal::invalid("that passkey's key is of a kind that tieline cannot use")
            .with_advice("try another device"));
    }
    let passkey = Passkey {
        key,
        algorithm,
        site: relying_party_id(hub, headers),
        browser: sessions::browser_name(headers),
        made: Timestamp::now(),
    };
    hub.store.add_derived_token(owner, DerivedTokenKind::PASSKEY.stored_form(&id, passkey), Timestamp::now()).await?;
    hub.audit(owner, AuditRecord::new(owner, "passkey.add", None)).await;
    hub.store.wake_waiters(owner.account);
    Ok(())
}

/// Returns `None` for a passkey that is unknown, an assertion that is wrong, or a challenge that has been used.
pub(crate) async fn sign_in(
    hub: &Hub,
    headers: &HeaderMap,
    assertion: &PasskeyAssertion,
) -> Result<Option<SignedIn>, Refusal> {
    let found = DerivedTokenKind::PASSKEY.find::<Passkey>(hub, &assertion.id).await?;
    let Some(LiveDerivedToken { credential, doc: passkey, .. }) = found else { return Ok(None) };
    let Some(challenge) = verify(hub, headers, &passkey, assertion) else { return Ok(None) };
    if DerivedTokenKind::CHALLENGE.find::<()>(hub, &challenge).await?.is_some() {
        return Ok(None);
    }
    // The challenge's hash is a primary key, so of two sign-ins that race only one is stored.
    hub.store
        .add_derived_token(&credential, DerivedTokenKind::CHALLENGE.stored_form(&challenge, ()), Timestamp::now())
        .await?;
    let (session, signed_in) = sessions::new_session(hub, headers, "a passkey", &assertion.next);
    hub.store.add_derived_token(&credential, session, Timestamp::now()).await?;
    hub.audit(&credential, AuditRecord::new(&credential, "browser.sign_in", Some("passkey".into()))).await;
    Ok(Some(signed_in))
}

/// Returns the challenge that the passkey signed, if the assertion is right in every other way.
fn verify(hub: &Hub, headers: &HeaderMap, passkey: &Passkey, assertion: &PasskeyAssertion) -> Option<String> {
    let client_json = decode(&assertion.client_data);
    let authenticator_data = decode(&assertion.authenticator_data);
    let client_data: Value = serde_json::from_slice(&client_json).ok()?;
    let challenge = client_data["challenge"].as_str()?;
    check_challenge(hub, &decode(challenge))?;
    let is_from_our_page = client_data["type"] == "webauthn.get"
        && client_data["origin"] == *hub.addresses.origin_of(headers)
        && client_data["crossOrigin"] != true;
    let is_for_this_site = authenticator_data.starts_with(&Sha256::digest(relying_party_id(hub, headers)));
    let is_user_verified = authenticator_data.get(32)? & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED;
    let key = signature::UnparsedPublicKey::new(cose_algorithm(passkey.algorithm)?, decode(&passkey.key));
    key.verify(&[&authenticator_data[..], &Sha256::digest(&client_json)].concat(), &decode(&assertion.signature))
        .ok()?;
    (is_from_our_page && is_for_this_site && is_user_verified).then(|| challenge.into())
}

/// Passes only a challenge that this hub made a short while ago.
fn check_challenge(hub: &Hub, challenge: &[u8]) -> Option<()> {
    let (nonce, tag) = challenge.split_at_checked(CHALLENGE_NONCE_BYTES)?;
    hmac::verify(&challenge_key(hub), nonce, tag).ok()?;
    let age = Timestamp::now().as_second().abs_diff(i64::from_be_bytes(*nonce.first_chunk()?));
    (age < DerivedTokenKind::CHALLENGE.lifetime.as_secs()).then_some(())
}

fn challenge_key(hub: &Hub) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, hub.secret.derive_key("challenge").as_bytes())
}

fn cose_algorithm(number: i32) -> Option<&'static dyn signature::VerificationAlgorithm> {
    match number {
        -7 => Some(&signature::ECDSA_P256_SHA256_ASN1),
        -257 => Some(&signature::RSA_PKCS1_2048_8192_SHA256),
        _ => None,
    }
}

fn relying_party_id(hub: &Hub, headers: &HeaderMap) -> String {
    let origin = Url::parse(&hub.addresses.origin_of(headers)).ok();
    origin.and_then(|url| url.host_str().map(String::from)).unwrap_or_default()
}

fn decode(base64: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD.decode(base64).unwrap_or_default()
}
