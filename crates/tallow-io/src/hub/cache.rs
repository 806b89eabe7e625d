//! One model's part of the cache, laid out as `huggingface_hub` does it:
//!
//! ```text
//! .locks/models--OWNER--NAME/ETAG.lock
//! models--OWNER--NAME/
//!     blobs/ETAG               a file's content
//!     refs/REVISION            the commit that a branch or tag named
//!     snapshots/COMMIT/FILE    a link to the blob
//!     .no_exist/COMMIT/FILE    empty: the commit has no such file
//!     trees/COMMIT.json        the commit's files, if Python listed them
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tallow_core::{Error, Result};

use crate::atomic::{create_parent, write_file};

#[derive(Debug)]
pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, id: &str) -> Self {
        let name = format!("models--{}", id.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The commit that `revision` is, or stood for when it was last fetched.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn set_commit_of(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        write_file(&self.folder.join("refs").join(revision), commit.as_bytes())
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    /// Whether the commit has the file `name`, if the cache knows.
    pub fn commit_has(&self, commit: &str, name: &str) -> Option<bool> {
        #[derive(Deserialize)]
        struct Tree {
            files: HashMap<String, IgnoredAny>,
        }

        if self.absence_marker(commit, name).exists() {
            return Some(false);
        }
        // A link whose blob was deleted.
        if self.snapshot(commit).join(name).is_symlink() {
            return Some(true);
        }
        let listing = fs::read(self.folder.join("trees").join(format!("{commit}.json"))).ok()?;
        Some(serde_json::from_slice::<Tree>(&listing).ok()?.files.contains_key(name))
    }

    /// Spares later runs the question. A read-only cache does without.
    pub fn mark_absent(&self, commit: &str, name: &str) {
        let marker = self.absence_marker(commit, name);
        if create_parent(&marker).is_ok() {
            let _ = File::create(marker);
        }
    }

    /// Waits until no other thread or process, Python included, is writing the blob.
    pub fn lock(&self, etag: &str) -> Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        create_parent(&path)?;
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).map_err(|cause| Error::io(&path, cause))
    }

    /// Makes the blob the snapshot's file `name`.
    pub fn link(&self, etag: &str, commit: &str, name: &str) -> Result<()> {
        let path = self.snapshot(commit).join(name);
        if path.exists() {
            return Ok(());
        }
        create_parent(&path)?;
        let _ = fs::remove_file(&path);
        let _ = fs::remove_file(self.absence_marker(commit, name));
        // Relative, so that the cache can be moved.
        let target = format!("{}blobs/{etag}", "../".repeat(1 + name.split('/').count()));
        let blob = self.blob(etag);
        symlink(&target, &path)
            .or_else(|_| fs::hard_link(&blob, &path))
            .or_else(|_| write_file(&path, &crate::FileBytes::open(&blob)?))
    }

    fn absence_marker(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_target: &str, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
