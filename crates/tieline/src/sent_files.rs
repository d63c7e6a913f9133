//! The `--files` option, which sends files on this computer along with a message.

use std::{fs::File, io::Read, path::PathBuf};

use anyhow::{Context, Result};
use tieline_core::{Attachment, limits, too_many_files};
use tieline_hub::tasks::{SentFiles, UploadFile};

use crate::client::HttpClient;

#[derive(clap::Args)]
pub struct FileArgs {
    /// A picture or a file for the worker, of up to 25 MiB. Give the option once for each
    #[arg(long, visible_alias = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
}

impl FileArgs {
    pub async fn upload(self, client: &HttpClient) -> Result<SentFiles> {
        if self.files.len() > limits::SENT_FILES {
            return Err(too_many_files().into());
        }
        let mut uploaded = Vec::new();
        for path in self.files {
            let mut bytes = Vec::new();
            let read = File::open(&path)
                .and_then(|file| file.take(limits::SENT_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
            read.with_context(|| format!("cannot read {}, so nothing was sent", path.display()))?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            Attachment::check_sent_size(&name, bytes.len())?;
            uploaded.push(client.call(&UploadFile::new(&name, &bytes)).await?);
        }
        Ok(SentFiles(uploaded))
    }
}
