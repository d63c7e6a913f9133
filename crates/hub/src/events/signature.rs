//! Standard Webhooks' signatures, and GitHub's.

use aws_lc_rs::hmac;
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};

pub(super) const PREFIX: &str = "whsec_";

pub(super) fn key_of(secret: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(secret.strip_prefix(PREFIX)?.trim_end_matches('=')).ok()
}

fn keyed(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

fn signed(id: &str, time: &str, body: &[u8]) -> Vec<u8> {
    [format!("{id}.{time}.").as_bytes(), body].concat()
}

pub(super) fn sign(secret: &str, id: &str, time: &str, body: &[u8]) -> String {
    format!("v1,{}", STANDARD.encode(hmac::sign(&keyed(&key_of(secret).unwrap_or_default()), &signed(id, time, body))))
}

/// Any one of the header's signatures will do, since a sender signs with two while it changes its secret.
pub(super) fn is_standard(secret: &str, id: &str, time: &str, body: &[u8], header: &str) -> bool {
    let (key, signed) = (keyed(&key_of(secret).unwrap_or(secret.into())), signed(id, time, body));
    let tags = header.split(' ').take(8).filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
    tags.into_iter().any(|tag| hmac::verify(&key, &signed, &tag).is_ok())
}

pub(super) fn is_githubs(secret: &str, body: &[u8], header: &str) -> bool {
    let tag = header.strip_prefix("sha256=").and_then(|digits| hex::decode(digits).ok());
    tag.is_some_and(|tag| hmac::verify(&keyed(secret.as_bytes()), body, &tag).is_ok())
}
