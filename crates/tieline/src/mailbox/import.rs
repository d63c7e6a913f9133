//! `tieline import dotline`: messages, replies, claims, the token and the settings.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use tieline_hub::mailbox::{Mailbox, import::ImportSummary};

use crate::{
    config::ConfigFile,
    home::{self, MAILBOX_TOKEN, TielineHome},
    terminal, tokens,
};

/// How many lines that were left out are named.
const SKIPPED_LINES_SHOWN: usize = 20;

#[derive(Subcommand)]
pub enum ImportCommand {
    /// A dotline home, whole. It is only read, and importing it again changes nothing
    Dotline {
        /// [default: DOTLINE_HOME, or ~/.config/dotline]
        dir: Option<PathBuf>,
    },
}

impl ImportCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let Self::Dotline { dir } = self;
        let dir =
            dir.or_else(|| std::env::var_os("DOTLINE_HOME").map(Into::into)).map_or_else(home::dotline_default, Ok)?;
        let token_file = dir.join(MAILBOX_TOKEN);
        ensure!(
            dir.join("box").is_dir() || token_file.exists(),
            "{} is not a dotline home: it has no `box` folder and no `token` file. Name the right folder",
            dir.display()
        );
        // Everything is read before anything is written.
        let token = token_file.exists().then(|| home::read_token(&token_file)).transpose()?;
        let config = ConfigFile::load(&TielineHome { path: dir.clone() })?;
        ConfigFile::load(home)?;

        let mailbox = Mailbox::new(home.hub_store(&home.database()?).await?, home.channels());
        let ImportSummary { messages, replies, claims, .. } = import_messages(home, &mailbox, &dir).await?;
        config.copy_dotline_settings_to(home)?;
        let mut report = format!(
            "Imported into {}, where the settings and the token now are. Messages: {messages}. Replies: {replies}. Claims: {claims}.",
            home.path.display()
        );
        if let Some(token) = token {
            report += if tokens::take_mailbox_token(&home.offline_hub().await?, home, &token).await? {
                "\ndotline's token is the mailbox's token."
            } else {
                "\ndotline's token was replaced here before, and stays revoked."
            };
        }
        terminal::print(&report);
        Ok(())
    }
}

async fn import_messages(home: &TielineHome, mailbox: &Mailbox, dir: &Path) -> Result<ImportSummary> {
    let source = dir.canonicalize()?.display().to_string();
    let is_repeat = home.has_imported(dir);
    let imported = terminal::with_spinner("Importing", mailbox.import(&dir.join("box"), is_repeat)).await?;
    home::write_private(&home.import_record(), &source)?;
    for what in imported.skipped.iter().take(SKIPPED_LINES_SHOWN) {
        terminal::note(&format!("Left out: {what}."));
    }
    if imported.skipped.len() > SKIPPED_LINES_SHOWN {
        terminal::note(&format!("Left out {} more.", imported.skipped.len() - SKIPPED_LINES_SHOWN));
    }
    Ok(imported)
}

/// Imports the messages of a home that was dotline's, once, so that ids go on from theirs. If dotline's home is
/// somewhere else, warns when it has something that this home lacks.
pub async fn adopt_dotline_data(home: &TielineHome, mailbox: &Mailbox) -> Result<()> {
    if home.path.join("box").is_dir() && !home.import_record().exists() {
        import_messages(home, mailbox, &home.path).await.context("cannot bring over this home's dotline messages")?;
    }
    if let Some(advice) = unimported_dotline_warning(home) {
        terminal::note(&advice);
    }
    Ok(())
}

pub fn unimported_dotline_warning(home: &TielineHome) -> Option<String> {
    let old = home::dotline_default().ok().filter(|old| *old != home.path && home::variable("HOME").is_none())?;
    let changed = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
    let is_new = |file: &str| changed(old.join(file)) > changed(home.import_record());
    let token = |folder: &Path| std::fs::read(folder.join(MAILBOX_TOKEN)).ok();
    let has_news = is_new("config.toml")
        || is_new("box/inbox.jsonl")
        || (is_new(MAILBOX_TOKEN) && token(&old) != token(&home.path));
    (has_news && !home.path.join("box").is_dir()).then(|| {
        format!(
            "The mailbox is in {}, and what is new in {} is not read. Run `tieline import dotline` to bring it over, or \
             move that folder away.",
            home.path.display(),
            old.display()
        )
    })
}
