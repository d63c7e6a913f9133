//! Brings over the `box` folder of a dotline home, in one transaction. What is already here is left as it is.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use tieline_core::{Refusal, mail::MailClaim, text};
use tieline_store::hub::{MailImportOutcome, MailTx};

use super::{Mailbox, PAGE};

/// This is far above any id that a mailbox reaches, and still exact in every client's numbers.
const HIGHEST_ID: i64 = 1 << 53;

#[derive(Default)]
pub struct ImportSummary {
    pub messages: usize,
    pub replies: usize,
    pub claims: usize,
    /// What could not be read and was left out, by file and line.
    pub skipped: Vec<String>,
}

impl Mailbox {
    /// Imports a folder. If `is_repeat`, an id that was given out and is no longer here has been pruned, and is not
    /// brought back.
    pub async fn import(&self, folder: &Path, is_repeat: bool) -> Result<ImportSummary, Refusal> {
        let mut tx = self.store.begin_mail(self.account).await?;
        let mut imported = ImportSummary::default();
        let now = Timestamp::now();
        let (last_message, last_reply) = if is_repeat { tx.last_ids() } else { (0, 0) };
        let mut inbox = JsonLinesFile::open(folder.join("inbox.jsonl"))?;
        while let batch @ [_, ..] = &inbox.next_batch(&mut imported.skipped)?[..] {
            imported.messages += inbox.count(tx.merge_messages("", batch, last_message).await?)?;
        }
        let mut replies = JsonLinesFile::open(folder.join("replies.jsonl"))?;
        while let batch @ [_, ..] = &replies.next_batch(&mut imported.skipped)?[..] {
            imported.replies += replies.count(tx.merge_replies("", batch, last_reply, now).await?)?;
        }
        import_claims(&mut tx, &folder.join("claims"), &mut imported).await?;
        tx.commit().await?;
        Ok(imported)
    }
}

fn unreadable(path: &Path, error: io::Error) -> Refusal {
    Refusal::unavailable(format!("cannot read {}, so nothing was imported: {error}", path.display()))
}

/// A JSON Lines file, read a batch at a time. A missing file is an empty one.
struct JsonLinesFile {
    path: PathBuf,
    lines: Option<std::iter::Enumerate<io::Split<BufReader<File>>>>,
}

impl JsonLinesFile {
    fn open(path: PathBuf) -> Result<Self, Refusal> {
        let lines = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(BufReader::new(file.map_err(|error| unreadable(&path, error))?).split(b'\n').enumerate()),
        };
        Ok(Self { path, lines })
    }

    fn next_batch<T: DeserializeOwned>(&mut self, skipped: &mut Vec<String>) -> Result<Vec<T>, Refusal> {
        let mut batch = Vec::new();
        while batch.len() < PAGE as usize
            && let Some((index, line)) = self.lines.as_mut().and_then(Iterator::next)
        {
            let line = line.map_err(|error| unreadable(&self.path, error))?;
            let line = str::from_utf8(&line).ok().map(|line| text::without_bom(line).trim());
            match line.and_then(parse_record) {
                Some(record) => batch.push(record),
                None if line == Some("") => {}
                None => skipped.push(format!(
                    "{} line {} is torn, or is not a record in UTF-8",
                    self.path.display(),
                    index + 1
                )),
            }
        }
        Ok(batch)
    }

    fn count(&self, merged: MailImportOutcome) -> Result<usize, Refusal> {
        match merged {
            MailImportOutcome::Added(count) => Ok(count),
            MailImportOutcome::Clash(id) => Err(Refusal::invalid(format!(
                "the id {id} in {} is already taken by something else, so nothing was imported",
                self.path.display()
            ))
            .with_advice("import into a home whose mailbox has not been used, by setting TIELINE_HOME")),
        }
    }
}

fn parse_record<T: DeserializeOwned>(line: &str) -> Option<T> {
    let value: serde_json::Value = serde_json::from_str(line).ok()?;
    let in_range = |id: &serde_json::Value| id.as_i64().is_some_and(|id| (1..HIGHEST_ID).contains(&id));
    (in_range(&value["id"]) && value.get("to").is_none_or(in_range)).then(|| serde_json::from_value(value).ok())?
}

#[derive(Deserialize)]
struct ClaimFile {
    by: String,
    /// When the claim was made, in seconds since 1970.
    at: f64,
}

/// dotline keeps a claim's file after the reply, so only the claims on unanswered messages are imported.
async fn import_claims(tx: &mut MailTx, folder: &Path, imported: &mut ImportSummary) -> Result<(), Refusal> {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        if tx.message(id).await?.is_none_or(|stored| stored.is_answered || stored.claim.is_some()) {
            continue;
        }
        let claim = fs::read_to_string(&path).ok().and_then(|text| {
            let ClaimFile { by, at } = serde_json::from_str(text::without_bom(&text)).ok()?;
            Some(MailClaim { by, at: Timestamp::from_millisecond((at * 1000.0) as i64).ok()?, by_channel: false })
        });
        match claim {
            Some(claim) => tx.set_claim(id, &claim).await.map(|()| imported.claims += 1)?,
            None => imported.skipped.push(format!("{} is not a claim, so its message is unclaimed", path.display())),
        }
    }
    Ok(())
}
