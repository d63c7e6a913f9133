//! Unpacks zip, tar and tar.gz archives: plain files and folders only, within limits, all or nothing.

use std::{
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path},
};

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use super::ConfinedHome;

const MAX_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: u64 = 100_000;

enum ArchiveEntryKind {
    File,
    Folder,
    Other,
}

struct Unpacker {
    into: Dir,
    bytes: u64,
    entries: u64,
}

pub(super) fn unpack(home: &ConfinedHome, archive: &Path, staging: &Path, destination: &Path) -> Result<()> {
    let mut file = BufReader::new(home.open_file(archive)?);
    home.dir.create_dir(staging)?;
    let mut unpacker = Unpacker { into: home.dir.open_dir(staging)?, bytes: 0, entries: 0 };
    let unpacked = match file.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => unpacker.zip(file),
        [0x1f, 0x8b, ..] => unpacker.tar(flate2::bufread::MultiGzDecoder::new(file)),
        start if start.get(257..262) == Some(b"ustar") => unpacker.tar(file),
        _ => bail!("{} is not a zip, tar or tar.gz archive; unpack other kinds with the shell", archive.display()),
    };
    unpacked.context("nothing was extracted")?;
    home.dir.rename(staging, &home.dir, destination)?;
    println!(
        "extracted {} entries ({} bytes) into {}",
        unpacker.entries,
        unpacker.bytes,
        home.path.join(destination).display()
    );
    Ok(())
}

impl Unpacker {
    fn tar(&mut self, file: impl Read) -> Result<()> {
        // The library reads long names into memory, so headers have a bound too.
        for entry in tar::Archive::new(file.take(MAX_BYTES + MAX_ENTRIES * 2048)).entries()? {
            let entry = entry?;
            let kind = match entry.header().entry_type() {
                tar::EntryType::XGlobalHeader => continue,
                tar::EntryType::Regular => ArchiveEntryKind::File,
                tar::EntryType::Directory => ArchiveEntryKind::Folder,
                _ => ArchiveEntryKind::Other,
            };
            let path = entry.path()?.into_owned();
            let mode = entry.header().mode()?;
            let size = entry.size();
            self.add(&path, kind, mode, size, entry)?;
        }
        Ok(())
    }

    fn zip(&mut self, file: impl Read + io::Seek) -> Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = entry.name()?.replace('\\', "/");
            let mode = entry.unix_mode().unwrap_or(0);
            let size = entry.size();
            let kind = match mode & 0o170_000 {
                0 | 0o040_000 if name.ends_with('/') => ArchiveEntryKind::Folder,
                0 | 0o100_000 => ArchiveEntryKind::File,
                _ => ArchiveEntryKind::Other,
            };
            self.add(name.as_ref(), kind, mode, size, entry)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, kind: ArchiveEntryKind, mode: u32, size: u64, content: impl Read) -> Result<()> {
        ensure!(
            path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
            "{path:?} leads outside the destination"
        );
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        ensure!(
            self.entries <= MAX_ENTRIES && self.bytes <= MAX_BYTES,
            "the archive holds more than 1 GiB or {MAX_ENTRIES} entries"
        );
        match kind {
            ArchiveEntryKind::Other => bail!("{path:?} is a link or a special file, which is refused"),
            ArchiveEntryKind::Folder => self.into.create_dir_all(path)?,
            ArchiveEntryKind::File => {
                path.parent().map_or(Ok(()), |parent| self.into.create_dir_all(parent))?;
                let mode = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut file =
                    self.into.open_with(path, OpenOptions::new().write(true).create(true).truncate(true).mode(mode))?;
                ensure!(
                    io::copy(&mut content.take(size + 1), &mut file)? == size,
                    "{path:?} is not the size that the archive says"
                );
            }
        }
        Ok(())
    }
}
