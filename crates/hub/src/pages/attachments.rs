//! A worker's screenshots and files, and those that the user sent. Only a picture or plain text is ever shown, so none
//! of them can run on this origin.

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use tieline_core::Attachment;

use super::frame::{ErrorPage, PageContext};
use crate::{paths::url_encode, tasks::read_attachment};

pub(super) fn gallery<'a>(attachments: impl IntoIterator<Item = &'a Attachment>) -> Markup {
    html! {
        @for attachment in attachments {
            @let file_name = url_encode(&attachment.name).replace('+', "%20");
            @let address = format!("/attachments/{}/{file_name}", url_encode(&attachment.id));
            figure {
                @if attachment.is_picture() {
                    a href=(address) {
                        img src=(address) alt=(attachment.caption.as_ref().unwrap_or(&attachment.name)) loading="lazy";
                    }
                }
                figcaption {
                    @if let Some(caption) = &attachment.caption { bdi { (caption) } " " }
                    a href=(address) { bdi { (attachment.name) } }
                    " " @if attachment.bytes < 1000 { (attachment.bytes) " bytes" } @else {
                        ((attachment.bytes + 500) / 1000) " kB"
                    }
                }
            }
        }
    }
}

/// The address ends in a name only for a browser to save it under.
pub(super) async fn serve(context: PageContext, Path((id, _)): Path<(String, String)>) -> Result<Response, ErrorPage> {
    let (media_type, bytes) = read_attachment(&context.call, &id).await?;
    let (media_type, disposition) = match media_type.as_str() {
        Attachment::TEXT => ("text/plain; charset=utf-8", "inline"),
        Attachment::BINARY => (Attachment::BINARY, "attachment"),
        picture => (picture, "inline"),
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_DISPOSITION, disposition),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"),
        (header::CACHE_CONTROL, "private, max-age=3600"),
    ];
    Ok((headers, bytes).into_response())
}
