//! Where secret things are kept: sealed in the home, and in use in a private folder that jobs cannot open.
//!
//! Landlock can only allow whole trees, so nothing inside the home can be kept from a job that may use the home. The
//! private folder is therefore elsewhere, and lasts only as long as the computer.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};

use crate::files::{self, ConfinedHome};

pub struct Vault {
    home: Arc<ConfinedHome>,
    /// The folder of sealed files, relative to the home. Each key has its own folder, so starting with another token
    /// loses nothing.
    pub sealed: PathBuf,
    pub private: PathBuf,
    pub keyring_password: String,
    key: RandomizedNonceKey,
    _private_lock: File,
}

impl Vault {
    /// `hidden` holds the private folder of each of this user's computers.
    pub fn open(home: Arc<ConfinedHome>, hidden: &Path, passphrase: &str) -> Result<Self> {
        let advice = || format!("cannot keep a private folder in {}; set TIELINE_COMPUTER_PRIVATE", hidden.display());
        DirBuilder::new().recursive(true).mode(0o700).create(hidden).with_context(advice)?;
        let metadata = hidden.symlink_metadata()?;
        let user = rustix::process::geteuid().as_raw();
        ensure!(
            metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0,
            "{} to a folder that is yours alone",
            advice()
        );
        ensure!(!hidden.canonicalize()?.starts_with(&home.path), "{} to a folder outside the home", advice());

        let folder_lock = File::open(hidden)?;
        folder_lock.lock()?;
        // A private folder that is no longer locked was left by a computer that was killed.
        for leftover in
            fs::read_dir(hidden)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("computer-"))
        {
            if File::open(leftover.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                remove_with_runtime(&leftover.path());
            }
        }
        let private = tempfile::TempDir::with_prefix_in("computer-", hidden.canonicalize()?)?.keep();
        let private_lock = File::open(&private)?;
        private_lock.lock()?;

        let derive =
            |purpose: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, passphrase.as_bytes()), purpose.as_bytes());
        Ok(Self {
            home,
            sealed: Path::new(files::STATE_FOLDER).join("sealed").join(hex::encode(&derive("name").as_ref()[..8])),
            private,
            keyring_password: hex::encode(derive("keyring")),
            key: RandomizedNonceKey::new(&AES_256_GCM, derive("seal").as_ref()).ok().context("the key is unfit")?,
            _private_lock: private_lock,
        })
    }

    /// Encrypts `bytes` into the file `name`. The name is authenticated too, so one file cannot be passed off as
    /// another.
    pub fn seal(&self, name: &str, mut bytes: Vec<u8>) -> Result<()> {
        let nonce =
            self.key.seal_in_place_append_tag(Aad::from(name), &mut bytes).ok().context("it cannot be sealed")?;
        bytes.extend(nonce.as_ref());
        self.home.replace(&self.sealed.join(name), |file| std::io::Write::write_all(file, &bytes).and(file.sync_data()))
    }

    pub fn unseal(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.sealed.join(name);
        if !self.home.has(&path) {
            return Ok(None);
        }
        let mut bytes = self.home.read_up_to(&path, files::SEALED_BYTES + 1024)?;
        let nonce = Nonce::try_assume_unique_for_key(&bytes.split_off(bytes.len().saturating_sub(NONCE_LEN)));
        let length = nonce.and_then(|nonce| {
            self.key.open_in_place(nonce, Aad::from(name), &mut bytes).map(|plaintext| plaintext.len())
        });
        bytes.truncate(length.ok().with_context(|| format!("{} is damaged; delete it", path.display()))?);
        Ok(Some(bytes))
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        self.home.names(&self.sealed.join(folder))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.home.remove(&self.sealed.join(name))
    }

    /// Returns whether the home also holds what a computer with another key sealed.
    pub fn has_other_keys(&self) -> bool {
        self.sealed.parent().is_some_and(|all| self.home.names(all).iter().any(|name| !self.sealed.ends_with(name)))
    }

    pub fn clean_up(&self) {
        remove_with_runtime(&self.private);
    }

    /// Returns the folder for the desktop's sockets, which is removed together with the private folder.
    pub fn runtime(&self) -> PathBuf {
        runtime_of(&self.private)
    }
}

/// The runtime folder is directly in /tmp, because a socket's path has to be short.
fn runtime_of(private: &Path) -> PathBuf {
    format!("/tmp/tieline-{}", private.file_name().unwrap_or_default().display()).into()
}

fn remove_with_runtime(private: &Path) {
    let _ = fs::remove_dir_all(runtime_of(private));
    let _ = fs::remove_dir_all(private);
}
