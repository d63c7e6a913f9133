//! The Web Push protocol: a message is encrypted for one browser (RFC 8291), signed for as this hub's (RFC 8292), and
//! posted to that browser's push service (RFC 8030). The service can read nothing of it.

use std::time::Duration;

use aws_lc_rs::{
    aead, agreement,
    error::Unspecified,
    hkdf,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use reqwest::{Method, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tieline_core::Refusal;
use url::Url;

use crate::{outbound::retry_after, state::Hub};

/// Every push service takes a body of this size.
const RECORD_BYTES: u32 = 4096;
/// A message is padded to a multiple of this, so that its length says little of its words.
const PADDING_BYTES: usize = 512;
/// How long a service keeps a message for a device that is off.
const MESSAGE_LIFETIME: Duration = Duration::from_hours(12);
/// Services refuse a signature that lasts over a day, and Apple's asks for no more than one new signature an hour.
const SIGNATURE_LIFETIME: Duration = Duration::from_hours(12);
const SIGNATURE_REUSE: Duration = Duration::from_hours(6);

/// What a browser gives out for a server to reach it. The keys are in base64url.
#[derive(Clone, Serialize, Deserialize)]
pub struct PushSubscription {
    pub endpoint: String,
    pub p256dh: String,
    pub auth: String,
}

/// The value of an `Authorization` header for one push service.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PushSignature {
    header: String,
    made: Timestamp,
}

pub(super) enum PushError {
    /// The browser has ended its subscription.
    Gone,
    /// The service may take the message later, and may say when.
    Passing(String, Option<Duration>),
    Refused(String),
}

impl From<Unspecified> for PushError {
    fn from(_: Unspecified) -> Self {
        Self::Refused("the browser's keys are not valid".into())
    }
}

/// The key that the hub signs with. A browser's subscription is tied to it, so it is stored with the hub's data.
pub(crate) struct PushKey {
    signer: EcdsaKeyPair,
    /// In base64url, as a browser takes it.
    pub public: String,
}

impl PushKey {
    pub async fn of(hub: &Hub) -> Result<Self, Refusal> {
        let stored = hub.store.agree_on("push_key", &hex::encode(rand::random::<[u8; 32]>())).await?;
        let read = || {
            let private = hex::decode(&stored).ok()?;
            let public = agreement::PrivateKey::from_private_key(&agreement::ECDH_P256, &private)
                .ok()?
                .compute_public_key()
                .ok()?;
            let signer = EcdsaKeyPair::from_private_key_and_public_key(
                &ECDSA_P256_SHA256_FIXED_SIGNING,
                &private,
                public.as_ref(),
            );
            Some(Self { signer: signer.ok()?, public: URL_SAFE_NO_PAD.encode(public) })
        };
        read().ok_or_else(|| Refusal::unavailable("the hub's key for notifications is damaged"))
    }

    /// Apple's service refuses a token whose contact does not resolve, which a private hub's name would not. So the
    /// contact is the service's own origin, which also tells the service nothing.
    fn sign_for(&self, service: &Url, now: Timestamp) -> Result<PushSignature, Unspecified> {
        let origin = service.origin().ascii_serialization();
        let claims = json!({ "aud": origin, "sub": origin, "exp": (now + SIGNATURE_LIFETIME).as_second() });
        let parts =
            [json!({ "typ": "JWT", "alg": "ES256" }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = URL_SAFE_NO_PAD.encode(self.signer.sign(&SystemRandom::new(), signed.as_bytes())?);
        Ok(PushSignature { header: format!("vapid t={signed}.{signature}, k={}", self.public), made: now })
    }
}

pub(super) struct PushMessage {
    pub content: String,
    /// A later message with the same topic replaces this one, while the service still holds it. It has 32 characters.
    pub topic: String,
    pub is_urgent: bool,
}

impl PushSubscription {
    pub(super) fn has_valid_keys(&self) -> bool {
        self.encrypt(b"").is_ok()
    }

    /// Posts a message. `signature` is reused while it is fresh, and otherwise replaced.
    pub(super) async fn send(
        &self,
        hub: &Hub,
        signature: &mut Option<PushSignature>,
        message: &PushMessage,
    ) -> Result<(), PushError> {
        let service = hub.outbound.vet(&self.endpoint).map_err(|why| PushError::Refused(why.into()))?;
        let now = Timestamp::now();
        let fresh = match signature.take().filter(|known| known.made <= now && now < known.made + SIGNATURE_REUSE) {
            Some(known) => known,
            None => PushKey::of(hub)
                .await
                .map_err(|refusal| PushError::Passing(refusal.message, None))?
                .sign_for(&service, now)?,
        };
        let authorization = &signature.insert(fresh).header;
        let body = self.encrypt(message.content.as_bytes())?;
        let build_request = |request: reqwest::RequestBuilder| {
            request
                .header(header::AUTHORIZATION, authorization)
                .header(header::CONTENT_ENCODING, "aes128gcm")
                .header(header::CONTENT_TYPE, "application/octet-stream")
                .header("ttl", MESSAGE_LIFETIME.as_secs())
                .header("topic", &message.topic)
                .header("urgency", if message.is_urgent { "high" } else { "normal" })
                .body(body)
        };
        let sent = hub.outbound.send(Method::POST, &self.endpoint, build_request).await;
        let response = sent.map_err(|error| {
            PushError::Passing(format!("the push service was not reached: {}", error.words()), None)
        })?;
        let problem = format!("the push service answered {}", response.status());
        match response.status() {
            status if status.is_success() => Ok(()),
            StatusCode::NOT_FOUND | StatusCode::GONE => Err(PushError::Gone),
            status if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
                Err(PushError::Passing(problem, retry_after(&response)))
            }
            _ => Err(PushError::Refused(problem)),
        }
    }

    fn encrypt(&self, content: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let decode = |key: &str| URL_SAFE_NO_PAD.decode(key.trim_end_matches('=')).map_err(|_| Unspecified);
        let browsers_key = decode(&self.p256dh)?;
        let own_private_key = agreement::PrivateKey::generate(&agreement::ECDH_P256)?;
        let own_key = own_private_key.compute_public_key()?;
        let peer = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, &browsers_key);
        let shared = agreement::agree(&own_private_key, peer, Unspecified, |secret| Ok(secret.to_vec()))?;

        let salt: [u8; 16] = rand::random();
        let secret: [u8; 32] =
            derive(&decode(&self.auth)?, &shared, &[b"WebPush: info\0", &browsers_key, own_key.as_ref()])?;
        let key: [u8; 16] = derive(&salt, &secret, &[b"Content-Encoding: aes128gcm\0"])?;
        let nonce: [u8; 12] = derive(&salt, &secret, &[b"Content-Encoding: nonce\0"])?;

        // The byte 2 ends the last record's content, and zeros pad it.
        let mut record = [content, &[2]].concat();
        record.resize(record.len().next_multiple_of(PADDING_BYTES), 0);
        let cipher = aead::LessSafeKey::new(aead::UnboundKey::new(&aead::AES_128_GCM, &key)?);
        cipher.seal_in_place_append_tag(aead::Nonce::assume_unique_for_key(nonce), aead::Aad::empty(), &mut record)?;
        Ok([&salt[..], &RECORD_BYTES.to_be_bytes(), &[own_key.as_ref().len() as u8], own_key.as_ref(), &record]
            .concat())
    }
}

/// HKDF with SHA-256.
fn derive<const BYTES: usize>(salt: &[u8], secret: &[u8], info: &[&[u8]]) -> Result<[u8; BYTES], Unspecified> {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut key = [0; BYTES];
    hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret).expand(info, Length(BYTES))?.fill(&mut key)?;
    Ok(key)
}
