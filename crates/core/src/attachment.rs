//! Attachments: the screenshots and files that a worker offers as evidence, and those that come with a user's message.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Refusal, limits, text};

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

    /// Whether a text has the form of an id, and so is safe as a file's name.
    pub fn is_an_id(text: &str) -> bool {
        text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Returns the last part of a name that a user gave, without whatever would upset a terminal or a file system.
    pub fn safe_name(name: &str) -> String {
        let last_part = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let is_upsetting = |c: char| text::is_unsafe(c) || "\n\t<>:\"|?*".contains(c);
        match text::tail(last_part, 150).replace(is_upsetting, "_").trim().trim_end_matches('.') {
            "" => "file".into(),
            name => name.into(),
        }
    }

    /// Refuses a file that is too large to go with a message.
    pub fn check_sent_size(name: &str, bytes: usize) -> Result<(), Refusal> {
        if bytes <= limits::SENT_FILE_BYTES {
            return Ok(());
        }
        let message =
            format!("{} is over {} MiB, so nothing was sent", text::quote(name), limits::SENT_FILE_BYTES >> 20);
        Err(Refusal::invalid(message).with_advice("send a smaller file or a part of it, or put it in the repository"))
    }

    pub fn is_picture(&self) -> bool {
        Self::PICTURES.contains(&self.media_type.as_str())
    }
}
