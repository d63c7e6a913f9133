//! Attachments: the screenshots and files that a worker offers as evidence.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What is known of a file. Its bytes travel apart from the events that name it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    /// What to pass to bridge__host_attachment.
    pub id: String,
    pub name: String,
    pub caption: Option<String>,
    /// image/png, image/jpeg, image/gif, image/webp, text/plain or application/octet-stream.
    pub media_type: String,
    pub bytes: usize,
}

impl Attachment {
    pub const TEXT: &str = "text/plain";
    pub const BINARY: &str = "application/octet-stream";
    /// The pictures that models and browsers both take, and that can hold no script.
    pub const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

    /// The same bytes have the same id, so sending them twice stores them once.
    pub fn id_of(bytes: &[u8]) -> String {
        hex::encode(&Sha256::digest(bytes)[..16])
    }

    pub fn is_picture(&self) -> bool {
        Self::PICTURES.contains(&self.media_type.as_str())
    }
}
