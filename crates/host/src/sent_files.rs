//! The files that come with a user's message.
//!
//! A task keeps its files in a folder of their own, which its worker can read and not change. That folder is outside the
//! task's repository, so a file is committed only if the worker copies it there.

use std::{
    io::{Seek, SeekFrom, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use tieline_core::{Attachment, Refusal, TaskId, limits, text};

use crate::layout::Layout;

/// Each file has a folder of its own, because phones and clipboards give many files the same name.
pub(crate) fn path(layout: &Layout, task: TaskId, file: &Attachment) -> PathBuf {
    layout.sent_files(task).join(text::head(&file.id, 8)).join(Attachment::safe_name(&file.name))
}

/// Stores a part of a file, as it comes down the link ahead of its send. A send that comes again brings the same bytes
/// again, so they are written over the earlier ones.
pub(crate) fn store_part(layout: &Layout, id: &str, offset: u64, data: &str) -> Result<()> {
    let bytes = STANDARD.decode(data)?;
    let fits = offset.saturating_add(bytes.len() as u64) <= limits::SENT_FILE_BYTES as u64;
    ensure!(Attachment::is_an_id(id) && fits, "it is not a part of any file that a message can have");
    let mut file = std::fs::File::options().create(true).truncate(false).write(true).open(layout.attachment(id))?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.write_all(&bytes)?)
}

/// Refuses a send whose files have not arrived whole.
pub(crate) async fn check_arrived(layout: &Layout, files: &[Attachment]) -> Result<()> {
    for file in files {
        let stored = layout.attachment(&file.id);
        let id = tokio::task::spawn_blocking(|| std::fs::read(stored).map(|bytes| Attachment::id_of(&bytes))).await?;
        if id.ok().as_ref() != Some(&file.id) {
            let message = format!("{} did not reach the machine whole, so nothing was done", text::quote(&file.name));
            bail!(Refusal::unavailable(message).with_advice("see that the machine's disk has room, and send it again"));
        }
    }
    Ok(())
}

/// Puts a send's files in a task's folder of files.
pub(crate) async fn give_to_task(layout: &Layout, task: TaskId, files: &[Attachment]) -> Result<()> {
    for file in files {
        let target = path(layout, task, file);
        tokio::fs::create_dir_all(target.parent().expect("it is in a folder")).await?;
        let copying = tokio::fs::copy(layout.attachment(&file.id), &target);
        copying.await.with_context(|| format!("cannot store {}", text::quote(&file.name)))?;
    }
    Ok(())
}
