//! Signing the owner in with a passkey, by the steps of WebAuthn's section 7.2.
//!
//! Only a browser that is signed in can add one, so its word for the public key is taken, and no attestation is read.

use aws_lc_rs::{hmac, signature};
use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{AppendHeaders, IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tieline_core::Refusal;
use tieline_store::hub::LiveDerivedToken;

use super::session::{self, Beginning, Owner};
use crate::{
    Hub,
    audit::Deed,
    auth::Kind,
    http::{self, Failure},
};

/// The flags for a person who was there, and who unlocked the device.
const PRESENT_AND_VERIFIED: u8 = 0b101;

#[derive(Serialize, Deserialize)]
pub(super) struct Passkey {
    /// As SubjectPublicKeyInfo.
    key: String,
    algorithm: i32,
    pub site: String,
    pub browser: String,
    pub made: Timestamp,
}

/// By its number in COSE.
fn algorithm(number: i32) -> Option<&'static dyn signature::VerificationAlgorithm> {
    match number {
        -7 => Some(&signature::ECDSA_P256_SHA256_ASN1),
        -257 => Some(&signature::RSA_PKCS1_2048_8192_SHA256),
        _ => None,
    }
}

fn bytes(text: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD.decode(text).unwrap_or_default()
}

fn site(hub: &Hub, headers: &HeaderMap) -> String {
    url::Url::parse(&http::origin(hub, headers))
        .ok()
        .and_then(|url| url.host_str().map(String::from))
        .unwrap_or_default()
}

fn signing_key(hub: &Hub) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, hub.key("challenge").as_bytes())
}

/// A time, something random, and our signature on both, so that a stranger who asks for one makes the hub store nothing.
pub(super) async fn challenge(State(hub): State<Hub>) -> Json<Value> {
    let fresh = [Timestamp::now().as_second().to_be_bytes(), rand::random(), rand::random()].concat();
    let tag = hmac::sign(&signing_key(&hub), &fresh);
    Json(json!({ "challenge": URL_SAFE_NO_PAD.encode([&fresh, tag.as_ref()].concat()) }))
}

fn is_fresh(hub: &Hub, challenge: &[u8]) -> Option<()> {
    let (fresh, tag) = challenge.split_at_checked(24)?;
    hmac::verify(&signing_key(hub), fresh, tag).ok()?;
    let age = Timestamp::now().as_second().abs_diff(i64::from_be_bytes(*fresh.first_chunk()?));
    (age < Kind::CHALLENGE.lifetime.as_secs()).then_some(())
}

#[derive(Deserialize)]
pub(super) struct Made {
    proof: String,
    id: String,
    key: String,
    algorithm: i32,
}

pub(super) async fn add(
    State(hub): State<Hub>,
    owner: Owner,
    headers: HeaderMap,
    Json(made): Json<Made>,
) -> Result<Json<Value>, Failure> {
    owner.check_proof(&made.proof)?;
    if algorithm(made.algorithm).is_none_or(|kind| signature::ParsedPublicKey::new(kind, bytes(&made.key)).is_err()) {
        return Err(
            Refusal::invalid("that passkey's key is of a kind that tieline cannot use; try another device").into()
        );
    }
    let passkey = Passkey {
        key: made.key,
        algorithm: made.algorithm,
        site: site(&hub, &headers),
        browser: session::browser(&headers),
        made: Timestamp::now(),
    };
    hub.store.add_pass(&owner.credential, Kind::PASSKEY.for_word(&made.id, passkey), Timestamp::now()).await?;
    hub.audit(&owner.credential, Deed::new(&owner.credential, "passkey.add", None)).await;
    hub.store.nudge(owner.credential.account);
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Signed {
    id: String,
    client_data: String,
    authenticator_data: String,
    signature: String,
    #[serde(default)]
    next: String,
}

/// The challenge that it signed, if all else is as it must be.
fn verify(hub: &Hub, headers: &HeaderMap, passkey: &Passkey, signed: &Signed) -> Option<String> {
    let (client_bytes, device) = (bytes(&signed.client_data), bytes(&signed.authenticator_data));
    let client: Value = serde_json::from_slice(&client_bytes).ok()?;
    let challenge = client["challenge"].as_str()?;
    is_fresh(hub, &bytes(challenge))?;
    let is_ours = client["type"] == "webauthn.get"
        && client["origin"] == *http::origin(hub, headers)
        && client["crossOrigin"] != true;
    let is_for_us = device.starts_with(&Sha256::digest(site(hub, headers)))
        && device.get(32)? & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED;
    let key = signature::UnparsedPublicKey::new(algorithm(passkey.algorithm)?, bytes(&passkey.key));
    key.verify(&[&device[..], &Sha256::digest(&client_bytes)].concat(), &bytes(&signed.signature)).ok()?;
    (is_ours && is_for_us).then(|| challenge.into())
}

pub(super) async fn sign_in(
    State(hub): State<Hub>,
    headers: HeaderMap,
    Json(signed): Json<Signed>,
) -> Result<Response, Failure> {
    if let Some(LiveDerivedToken { credential, doc, .. }) = Kind::PASSKEY.find::<Passkey>(&hub, &signed.id).await?
        && let Some(challenge) = verify(&hub, &headers, &doc, &signed)
        && Kind::CHALLENGE.find::<()>(&hub, &challenge).await?.is_none()
    {
        // Its hash is a key, so of two that race only one is stored.
        hub.store.add_pass(&credential, Kind::CHALLENGE.for_word(&challenge, ()), Timestamp::now()).await?;
        let Beginning { cookie, pass, next } = session::begin(&hub, &headers, "a passkey", &signed.next);
        hub.store.add_pass(&credential, pass, Timestamp::now()).await?;
        hub.audit(&credential, Deed::new(&credential, "browser.sign_in", Some("passkey".into()))).await;
        return Ok((AppendHeaders(cookie), Json(json!({ "next": next }))).into_response());
    }
    hub.rates.spend_as_stranger().map_or_else(
        |wait| Ok(http::too_many(wait)),
        |()| {
            Err(Refusal::forbidden("that passkey is not one of this hub's, or was removed; sign in with a link").into())
        },
    )
}
