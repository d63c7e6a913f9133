//! What a worker attaches as evidence. The bytes are kept by their hash, and go up the link ahead of their event.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use cap_std::fs::Dir;
use imagesize::ImageType;
use serde::{Deserialize, Serialize};
use tieline_core::{Attachment, EventBody, TaskId, limits, text};

use crate::{
    host::Host,
    layout::{self, TaskFolder},
};

/// Models refuse a larger picture, and with it the whole conversation.
const LONGEST_SIDE: usize = 8000;

#[derive(Serialize, Deserialize)]
pub(crate) struct AttachmentRequest {
    path: Option<String>,
    window: Option<String>,
    caption: Option<String>,
}

/// Attaches a file or a screenshot to a task. Returns what to tell the worker.
pub(crate) async fn attach(
    host: &Host,
    task: TaskId,
    AttachmentRequest { path, window, caption }: AttachmentRequest,
) -> Result<String> {
    let path = path.filter(|path| !path.trim().is_empty());
    let bytes = match &path {
        Some(path) => read_named_file(host, task, path).await?,
        None => {
            let computer = host.computers.of(task).ok().context("this task has no screen, so give a `path`")?;
            STANDARD.decode(computer.screenshot(window).await?)?
        }
    };
    ensure!(
        bytes.len() <= limits::ATTACHMENT_BYTES,
        "the file is over {} MiB, so nothing was attached; attach a part of it",
        limits::ATTACHMENT_BYTES >> 20
    );
    let storing_host = host.clone();
    let (id, media_type, bytes) = tokio::task::spawn_blocking(move || store_bytes(&storing_host, bytes)).await??;

    let mut transaction = host.journal.edit(task).await?;
    ensure!(transaction.record.task.state.is_open(), "the task has ended, so nothing was attached");
    let attachments = &mut transaction.record.attachments;
    let name = match path.as_ref().and_then(|path| Path::new(path).file_name()) {
        Some(name) => text::title(&host.masker.mask(&name.to_string_lossy())),
        None => format!("screenshot-{}.png", text::head(&id, 6)),
    };
    attachments.retain(|earlier| earlier.name != name);
    ensure!(
        attachments.len() < limits::ATTACHMENTS,
        "a task has at most {} attachments, so nothing was attached; a file of the same name replaces one",
        limits::ATTACHMENTS
    );
    let caption = caption.map(|words| text::shorten(host.masker.mask(&words).trim(), 200).into_owned());
    let attachment = Attachment {
        id,
        name: name.clone(),
        caption: caption.filter(|caption| !caption.is_empty()),
        media_type: media_type.into(),
        bytes,
    };
    attachments.push(attachment.clone());
    transaction.emit(EventBody::Attached { attachment }).await?;
    transaction.commit().await?;
    Ok(format!("Attached {name} ({bytes} bytes). The user gets it with the result."))
}

/// Reads a file in the task's folder, through no link that leads out, or else in the home of the task's computer.
async fn read_named_file(host: &Host, task: TaskId, path: &str) -> Result<Vec<u8>> {
    let folder = host.layout.folder(task, TaskFolder::Work);
    let given = Path::new(path);
    let real = folder.canonicalize()?;
    let subfolder = host.source(host.journal.task(task).await?.task.repo).await?.subfolder;
    let below_top = [&folder, &real].iter().find_map(|top| given.strip_prefix(top).ok());
    let inside = below_top.map_or_else(|| subfolder.join(given), Path::to_owned);
    if (inside.is_absolute() || given.starts_with("~"))
        && let Ok(computer) = host.computers.of(task)
    {
        return computer.file(path).await;
    }
    let reading = tokio::task::spawn_blocking(move || {
        let folder = Dir::open_ambient_dir(real, cap_std::ambient_authority())?;
        let file = folder.open_with(inside, &crate::os::nonblocking_read())?;
        let mut bytes = Vec::new();
        ensure!(file.metadata()?.is_file(), "it is not a file");
        file.take(limits::ATTACHMENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    });
    reading.await?.map_err(|error| anyhow!("cannot attach {}: {error}. Name a file in your folder", text::quote(path)))
}

/// Stores bytes, masked if they are text. Returns their id, media type and length.
fn store_bytes(host: &Host, bytes: Vec<u8>) -> Result<(String, &'static str, usize)> {
    let (bytes, media_type) = match String::from_utf8(bytes) {
        Ok(words) => (host.masker.mask(&words).into_bytes(), Attachment::TEXT),
        Err(binary) => {
            let bytes = binary.into_bytes();
            ensure!(
                !host.masker.finds_stored(&String::from_utf8_lossy(&bytes)),
                "the file holds one of the owner's secrets, so nothing was attached"
            );
            let fits = imagesize::blob_size(&bytes).is_ok_and(|size| size.width.max(size.height) <= LONGEST_SIDE);
            let media_type = match imagesize::image_type(&bytes).ok().filter(|_| fits) {
                Some(ImageType::Png) => "image/png",
                Some(ImageType::Jpeg) => "image/jpeg",
                Some(ImageType::Gif) => "image/gif",
                Some(ImageType::Webp) => "image/webp",
                _ => Attachment::BINARY,
            };
            (bytes, media_type)
        }
    };
    let id = Attachment::id_of(&bytes);
    layout::replace_file(&host.layout.attachment(&id), &bytes).context("cannot store the attachment")?;
    Ok((id, media_type, bytes.len()))
}

/// Reads an attachment as base64, unless its file has been removed.
pub(crate) async fn read_base64(host: &Host, id: &str) -> Option<String> {
    tokio::fs::read(host.layout.attachment(id)).await.ok().map(|bytes| STANDARD.encode(bytes))
}
