//! Makes and verifies the signatures of Standard Webhooks, and verifies GitHub's.

use aws_lc_rs::hmac;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};

pub(super) const SECRET_PREFIX: &str = "whsec_";

pub(super) fn decode_secret(secret: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(secret.strip_prefix(SECRET_PREFIX)?.trim_end_matches('=')).ok()
}

fn hmac_key(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

fn signed_content(id: &str, time: &str, body: &[u8]) -> Vec<u8> {
    [format!("{id}.{time}.").as_bytes(), body].concat()
}

pub(super) fn sign(secret: &str, id: &str, time: &str, body: &[u8]) -> String {
    format!(
        "v1,{}",
        STANDARD
            .encode(hmac::sign(&hmac_key(&decode_secret(secret).unwrap_or_default()), &signed_content(id, time, body)))
    )
}

/// Any one of the header's signatures will do, since a sender signs with two while it changes its secret.
pub(super) fn verify_standard(secret: &str, id: &str, time: &str, body: &[u8], header: &str) -> bool {
    let key = hmac_key(&decode_secret(secret).unwrap_or(secret.into()));
    let signed_content = signed_content(id, time, body);
    let tags = header.split(' ').take(8).filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
    tags.into_iter().any(|tag| hmac::verify(&key, &signed_content, &tag).is_ok())
}

pub(super) fn verify_github(secret: &str, body: &[u8], header: &str) -> bool {
    let tag = header.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    tag.is_some_and(|tag| hmac::verify(&hmac_key(secret.as_bytes()), body, &tag).is_ok())
}
