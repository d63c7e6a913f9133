//! The files that go with a request, a follow-up or an answer.
//!
//! ChatGPT passes a file as an address to fetch it from. The command line and the dashboard upload a file first, and
//! then pass its id. A file's type is read from its bytes, and never from its label.

use std::{borrow::Cow, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use imagesize::ImageType;
use jiff::Timestamp;
use reqwest::{Method, Response, header};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;
use tieline_core::{Attachment, Reader, Refusal, Scope, limits, text, too_many_files};

use crate::{
    operation::{Call, Effect, Operation},
    outbound::{self, OutboundError},
    results::Render,
};

/// For all the files of one message. A chat app waits about a minute for its call.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(40);
const MOST_REDIRECTS: usize = 3;

/// A `files` argument.
#[derive(Clone, Default, Serialize)]
pub struct SentFiles(pub Vec<FileReference>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileReference {
    /// An https address, or the file itself as a `data:` address. Without it, `file_id` names an upload.
    pub download_url: Option<String>,
    pub file_id: String,
    pub file_name: Option<String>,
}

/// A form has only texts, and so has the list as JSON. Some models write it that way too.
impl<'de> Deserialize<'de> for SentFiles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let files = match Value::deserialize(deserializer)? {
            Value::String(json) => serde_json::from_str(&json),
            list => serde_json::from_value(list),
        };
        let advice = "the app passed no file that can be fetched, so nothing was sent. The user can add it on tieline's \
                      dashboard, or you can put what it says in `text`";
        files.map(Self).map_err(|_| D::Error::custom(advice))
    }
}

/// ChatGPT accepts only this schema for a file: these four properties, of which the first two are required.
impl JsonSchema for SentFiles {
    fn schema_name() -> Cow<'static, str> {
        "SentFiles".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = json_schema!({ "type": "string" });
        json_schema!({
            "type": "array",
            "items": {
                "type": "object",
                "properties": { "download_url": text, "file_id": text, "mime_type": text, "file_name": text },
                "required": ["download_url", "file_id"],
            },
        })
    }
}

impl SentFiles {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gets each file into the hub's store, from where it goes down the link with its send.
    pub(super) async fn store(self, call: &Call) -> Result<Vec<Attachment>, Refusal> {
        if self.0.len() > limits::SENT_FILES {
            return Err(too_many_files());
        }
        let storing = async {
            let mut files: Vec<Attachment> = Vec::new();
            for reference in self.0 {
                files.push(reference.store(call).await?);
                if files.iter().map(|file| file.bytes).sum::<usize>() > limits::SENT_FILES_BYTES {
                    return Err(too_many_files());
                }
            }
            Ok(files)
        };
        let too_slow = Refusal::unavailable("fetching the files took too long, so nothing was sent");
        tokio::time::timeout(DOWNLOAD_TIMEOUT, storing)
            .await
            .unwrap_or(Err(too_slow.with_advice("send fewer at a time")))
    }
}

impl FileReference {
    async fn store(self, call: &Call) -> Result<Attachment, Refusal> {
        let name = Attachment::safe_name(self.file_name.as_deref().unwrap_or(&self.file_id));
        let Some(address) = self.download_url.filter(|address| !address.is_empty()) else {
            let uploaded = if Attachment::is_an_id(&self.file_id) {
                call.hub.store.attachment(call.caller.account, &self.file_id).await?
            } else {
                None
            };
            let (_, data) = uploaded.ok_or_else(|| {
                Refusal::not_found(format!("{} has no `download_url` and was not uploaded", text::quote(&name)))
                    .with_advice("send it again")
            })?;
            return Ok(describe(name, &decode(&data)?));
        };
        let bytes = match address.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
            Some((label, data)) if label.ends_with(";base64") => decode(data)?,
            Some((_, data)) => percent_encoding::percent_decode_str(data).collect(),
            None => download(call, &name, address).await?,
        };
        store_file(call, &name, &bytes).await
    }
}

fn decode(data: &str) -> Result<Vec<u8>, Refusal> {
    STANDARD.decode(data).map_err(|_| Refusal::invalid("a file's data is not base64, so nothing was sent"))
}

async fn download(call: &Call, name: &str, mut address: String) -> Result<Vec<u8>, Refusal> {
    let failure = |why: &str| {
        Refusal::invalid(format!("{} could not be fetched ({why}), so nothing was sent", text::quote(name)))
            .with_advice("try again, or have the user add it on tieline's dashboard")
    };
    let failed = |error: OutboundError| failure(&error.words());
    for _ in 0..=MOST_REDIRECTS {
        call.hub.outbound.vet(&address).map_err(failure)?;
        let sending = call.hub.outbound.send(Method::GET, &address, |request| request.timeout(DOWNLOAD_TIMEOUT));
        let response = sending.await.map_err(failed)?;
        if let Some(next) = redirect_of(&response) {
            address = next;
            continue;
        }
        let mut response = outbound::succeeded(response).map_err(failed)?;
        Attachment::check_sent_size(name, response.content_length().unwrap_or(0).try_into().unwrap_or(usize::MAX))?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| failed(error.into()))? {
            bytes.extend(chunk);
            Attachment::check_sent_size(name, bytes.len())?;
        }
        return Ok(bytes);
    }
    Err(failure("too many redirects"))
}

fn redirect_of(response: &Response) -> Option<String> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok().map(Into::into)
}

pub(crate) fn media_type_of(bytes: &[u8]) -> &'static str {
    match imagesize::image_type(bytes) {
        _ if str::from_utf8(bytes).is_ok() => Attachment::TEXT,
        Ok(ImageType::Png) => "image/png",
        Ok(ImageType::Jpeg) => "image/jpeg",
        Ok(ImageType::Gif) => "image/gif",
        Ok(ImageType::Webp) => "image/webp",
        _ => Attachment::BINARY,
    }
}

fn describe(name: String, bytes: &[u8]) -> Attachment {
    let media_type = media_type_of(bytes);
    Attachment { id: Attachment::id_of(bytes), name, caption: None, media_type: media_type.into(), bytes: bytes.len() }
}

async fn store_file(call: &Call, name: &str, bytes: &[u8]) -> Result<Attachment, Refusal> {
    let name = Attachment::safe_name(name);
    Attachment::check_sent_size(&name, bytes.len())?;
    if bytes.is_empty() {
        return Err(Refusal::invalid(format!("{} is empty, so nothing was sent", text::quote(&name)))
            .with_advice("leave it out, or save it again"));
    }
    let file = describe(name, bytes);
    let data = STANDARD.encode(bytes);
    call.hub.store.add_attachment(call.caller.account, &file.id, (&file.media_type, &data), Timestamp::now()).await?;
    Ok(file)
}

/// Stores a file on the hub, for a message to name by its id.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadFile {
    pub file_name: String,
    /// The file in base64.
    #[serde(default)]
    pub data: String,
}

impl UploadFile {
    pub fn new(file_name: &str, bytes: &[u8]) -> Self {
        Self { file_name: file_name.into(), data: STANDARD.encode(bytes) }
    }
}

impl Operation for UploadFile {
    const NAME: &str = "file_upload";
    const SCOPE: Scope = Scope::App;
    const EFFECT: Effect = Effect::AddsOnce;
    const BODY_BYTES: usize = limits::SENT_FILE_BYTES / 3 * 4 + limits::BODY_BYTES;
    type Output = FileReference;

    async fn run(self, call: &Call) -> Result<FileReference, Refusal> {
        let Attachment { id, name, .. } = store_file(call, &self.file_name, &decode(&self.data)?).await?;
        Ok(FileReference { download_url: None, file_id: id, file_name: Some(name) })
    }
}

impl Render for FileReference {
    fn render(&self, _: Reader) -> String {
        self.file_id.clone()
    }
}
