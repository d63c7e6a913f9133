//! `tieline backup`, `restore` and `migrate`. A backup is a SQLite file with the hub's tables, from either engine.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use tieline_store::{DatabaseLocation, HubStore, hub::CopiedRows};

use crate::{
    home::{self, TielineHome},
    machine_hub, terminal, tokens,
};

#[derive(Subcommand)]
pub enum DataCommand {
    /// Copy the hub's database to a new file. The hub may be running
    Backup { file: PathBuf },
    /// Put a backup in the place of the hub's data. The hub may be running
    Restore {
        file: PathBuf,
        /// Replace data that the hub already has
        #[arg(long)]
        force: bool,
    },
    /// Copy a stopped hub's database to PostgreSQL. Every id, cursor and token is kept
    Migrate {
        /// An empty database, as postgres://USER@HOST/NAME. PGPASSWORD keeps its password out of the command
        #[arg(long, value_name = "URL")]
        to: String,
    },
}

fn summary(CopiedRows { accounts, tasks, events }: &CopiedRows) -> String {
    format!("accounts {accounts}, tasks {tasks}, events {events}")
}

/// Opens the hub's store only if there is one. A command that reads the hub's data must not take a mistyped home for an
/// empty hub.
async fn open_existing_store(home: &TielineHome, database: &DatabaseLocation) -> Result<HubStore> {
    machine_hub::refuse_if_elsewhere(home)?;
    if let DatabaseLocation::Sqlite(path) = database {
        ensure!(
            path.exists(),
            "no hub has run on {}; set TIELINE_HOME or TIELINE_DATABASE_URL to the hub's",
            home.path.display()
        );
    }
    home.hub_store(database).await
}

impl DataCommand {
    pub async fn run(self, home: &TielineHome) -> Result<()> {
        let database = &home.database()?;
        if home::is_set("TIELINE_URL") && home.running_hub().is_none() {
            terminal::note(&format!("This works on {database}, and not through TIELINE_URL."));
        }
        terminal::print(&match self {
            Self::Backup { file } => terminal::with_spinner("Backing up", backup(home, database, &file)).await?,
            Self::Restore { file, force } => {
                terminal::with_spinner("Restoring", restore(home, database, &file, force)).await?
            }
            Self::Migrate { to } => terminal::with_spinner("Copying", migrate(home, database, &to)).await?,
        });
        Ok(())
    }
}

async fn backup(home: &TielineHome, database: &DatabaseLocation, file: &Path) -> Result<String> {
    ensure!(!file.exists(), "{} is there already; name a new file", file.display());
    let source = open_existing_store(home, database).await?;
    let file = std::path::absolute(file)?;
    // The backup is made beside its destination and then moved, so that a file with that name is always whole.
    let folder = file.parent().unwrap_or(&file);
    ensure!(folder.is_dir(), "there is no folder {}; make it first, or name a file in another", folder.display());
    let scratch = tempfile::tempdir_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let new_file = scratch.path().join("backup.db");
    home::write_private(&new_file, "")?;
    let target = HubStore::open(&DatabaseLocation::Sqlite(new_file.clone())).await?;
    let copied = target.replace_with(&source).await.context("no backup was made")?;
    target.seal().await?;
    fs::rename(new_file, &file).with_context(|| format!("cannot write {}", file.display()))?;
    Ok(format!("Backed up {database} to {}: {}.", file.display(), summary(&copied)))
}

async fn restore(home: &TielineHome, database: &DatabaseLocation, file: &Path, force: bool) -> Result<String> {
    // Opening an older backup migrates it, so a copy is opened.
    home.create()?;
    let scratch = tempfile::tempdir_in(home.path.join("data"))?;
    let copy = scratch.path().join("backup.db");
    std::io::copy(
        &mut fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?,
        &mut home::write_private(&copy, "")?,
    )?;
    let unreadable = || {
        format!("{} is not a whole backup, so nothing was changed; name a file from `tieline backup`", file.display())
    };
    let source = HubStore::open(&DatabaseLocation::Sqlite(copy)).await.with_context(unreadable)?;
    ensure!(source.last_restore().await?.is_some(), unreadable());

    let target = home.hub_store(database).await?;
    if !force && target.is_used().await? {
        bail!(
            "this hub has data of its own, which that would replace. Keep it with `tieline backup`, and then add --force"
        );
    }
    let copied = target.replace_with(&source).await.context("nothing was changed")?;
    let waiting: Vec<_> =
        target.waiting_sends().await?.iter().map(|(send, machine)| format!("{send} for {machine}")).collect();
    if !waiting.is_empty() {
        terminal::note(&format!(
            "These were waiting at the time of the backup, and go out when their machine links: {}. `tieline host cancel ID` takes one back.",
            waiting.join(", ")
        ));
    }
    target.close().await;
    tokens::adopt_files(&home.offline_hub().await?, home).await?;
    Ok(format!(
        "Restored {} to {database}: {}. Machines send again what has happened since.",
        file.display(),
        summary(&copied)
    ))
}

async fn migrate(home: &TielineHome, database: &DatabaseLocation, to: &str) -> Result<String> {
    let location = to.parse().ok().filter(|location| matches!(location, DatabaseLocation::Postgres(_)));
    let location = location.context("--to takes an address like postgres://tieline@localhost/tieline")?;
    ensure!(
        home.running_hub().is_none(),
        "the hub is running, and what it took from now on would be left behind; stop it first"
    );
    ensure!(*database != location, "TIELINE_DATABASE_URL already names that database; unset it until the copy is made");
    let _claim = home.claim("hub")?;
    let source = open_existing_store(home, database).await?;
    let target = HubStore::open(&location).await.context("cannot open the database at --to")?;
    ensure!(!target.is_used().await?, "the database at --to holds a hub's data already; name an empty one");
    let copied = target.replace_with(&source).await.context("nothing was copied")?;
    tokens::suffix(&target, home).await?;
    target.close().await;
    home.mark_on_postgres()?;
    Ok(format!(
        "Copied to PostgreSQL: {}.\nSet TIELINE_DATABASE_URL to that address, and start the hub again. The old database is as it was.",
        summary(&copied)
    ))
}
