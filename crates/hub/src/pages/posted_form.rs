//! Reads the body of one of the dashboard's forms, and uploads the files in it.

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
};
use futures::StreamExt;
use multer::{Constraints, Multipart, SizeLimit};
use tieline_core::{Attachment, Refusal, limits, too_many_files};
use url::form_urlencoded;

use super::frame::PageContext;
use crate::{
    catalog,
    tasks::{FileReference, UploadFile},
    web::{BODY_STALL_TIMEOUT, HttpError, http_error, read_body},
};

/// No form has more fields than this.
const MOST_FIELDS: usize = 30;

/// A form's body, with the two fields that every form has taken out.
#[derive(Default)]
pub(super) struct PostedForm {
    pub csrf_token: String,
    /// The page that the form is on.
    pub return_path: String,
    /// The form's own fields that are not empty.
    fields: Vec<(String, String)>,
    files: Vec<FileReference>,
}

impl PostedForm {
    pub async fn read(context: &PageContext, headers: &HeaderMap, body: Body) -> Result<Self, HttpError> {
        let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let mut form = Self::default();
        match multer::parse_boundary(content_type.unwrap_or_default()) {
            Ok(boundary) => form.read_parts(context, boundary, body).await?,
            Err(_) => {
                for (name, value) in form_urlencoded::parse(&read_body(body, limits::BODY_BYTES).await?) {
                    form.add_field(&name, &value);
                }
            }
        }
        Ok(form)
    }

    /// Returns the form's own fields, URL-encoded, with its files as one more.
    pub fn encoded_fields(&self) -> String {
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        encoded.extend_pairs(&self.fields);
        if !self.files.is_empty() {
            encoded.append_pair("files", &serde_json::json!(self.files).to_string());
        }
        encoded.finish()
    }

    /// Returns what the owner has written in the form.
    pub fn typed_text(&self) -> Option<&str> {
        self.fields.iter().find(|(name, _)| name == "text" || name == "message").map(|(_, text)| text.as_str())
    }

    fn add_field(&mut self, name: &str, value: &str) {
        match name {
            _ if value.is_empty() => {}
            "proof" => self.csrf_token = value.into(),
            "back" => self.return_path = value.into(),
            _ => match self.fields.iter_mut().take(MOST_FIELDS).find(|(known, _)| known == name) {
                // Checkboxes share a name, and become one list with commas.
                Some((_, list)) => list.extend([",", value]),
                // A browser sends every line end in a field as CRLF.
                None => self.fields.push((name.into(), value.replace("\r\n", "\n"))),
            },
        }
    }

    /// Each file is stored as it ends, so only one is in memory at a time.
    async fn read_parts(&mut self, context: &PageContext, boundary: String, body: Body) -> Result<(), HttpError> {
        let chunks = futures::stream::unfold(body.into_data_stream(), async |mut chunks| {
            Some((tokio::time::timeout(BODY_STALL_TIMEOUT, chunks.next()).await.ok()??, chunks))
        });
        let whole_bytes = (limits::SENT_FILES_BYTES + limits::BODY_BYTES) as u64;
        let constraints = Constraints::new().size_limit(SizeLimit::new().whole_stream(whole_bytes));
        let mut parts = Multipart::with_constraints(chunks, boundary, constraints);
        let mut text_bytes = 0;
        while let Some(mut part) = parts.next_field().await.map_err(unreadable)? {
            let file_name = part.file_name().map(String::from);
            let mut bytes = Vec::new();
            while let Some(chunk) = part.chunk().await.map_err(unreadable)? {
                bytes.extend(&chunk);
                match &file_name {
                    Some(name) => Attachment::check_sent_size(name, bytes.len())?,
                    None => text_bytes += chunk.len(),
                }
                if text_bytes > limits::BODY_BYTES {
                    return Err(Refusal::invalid("the form's text is too long").with_advice("shorten it").into());
                }
            }
            match file_name {
                None => self.add_field(part.name().unwrap_or_default(), &String::from_utf8_lossy(&bytes)),
                // A browser sends this for a field in which no file was chosen.
                Some(name) if name.is_empty() => {}
                Some(_) if self.files.len() == limits::SENT_FILES => return Err(too_many_files().into()),
                Some(name) => {
                    // The token is the first field of every form.
                    context.session.check_csrf_token(&self.csrf_token)?;
                    self.files.push(catalog::run(&context.call, UploadFile::new(&name, &bytes)).await?);
                }
            }
        }
        Ok(())
    }
}

fn unreadable(error: multer::Error) -> HttpError {
    match error {
        multer::Error::StreamSizeExceeded { .. } => too_many_files().into(),
        _ => http_error(StatusCode::BAD_REQUEST, "the form was cut short, so nothing was sent; try again"),
    }
}
