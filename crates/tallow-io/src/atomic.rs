//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tallow_core::{Error, ErrorKind, Result};
use tempfile::TempPath;

/// A file that is written beside its destination and takes its place on [`commit`](Self::commit).
///
/// Dropping it leaves the destination as it was. Tensors mapped from the old file keep their values.
#[derive(Debug)]
pub struct AtomicFile {
    /// Apart from its path, so that errors name the destination and not the draft.
    draft: BufWriter<File>,
    draft_path: TempPath,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts a file that will become `path`, or what `path` links to.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::replacing(fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()))
    }

    /// Starts a file that will become `path` itself, even if that is a link now.
    pub(crate) fn replacing(path: PathBuf) -> Result<Self> {
        let old = fs::metadata(&path).ok();
        // A rename would put a plain file in the place of a device or a pipe.
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(Error::new(ErrorKind::InvalidInput, "not a regular file").context(path.display()));
        }
        let (folder, prefix) = drafts_of(&path);
        // Opened by hand, because tempfile's own files are private to their owner whatever the umask.
        let draft = tempfile::Builder::new()
            .prefix(&prefix)
            .make_in(folder, |draft| File::create_new(draft))
            .and_then(|draft| {
                old.map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
                Ok(draft)
            })
            .map_err(|cause| Error::io(&path, cause))?;
        let (draft, draft_path) = draft.into_parts();
        Ok(Self { draft: BufWriter::new(draft), draft_path, path })
    }

    /// Deletes the drafts of `path` that killed processes left. Nothing else may be writing `path`.
    pub fn remove_drafts(path: impl AsRef<Path>) -> Result<()> {
        let path = fs::canonicalize(&path).unwrap_or_else(|_| path.as_ref().to_owned());
        let (folder, prefix) = drafts_of(&path);
        let remove = || {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_name().to_string_lossy().starts_with(&prefix) {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(())
        };
        remove().map_err(|cause| Error::io(folder, cause))
    }

    /// Where the file goes.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<()> {
        let persist = || {
            self.draft.into_inner()?.sync_all()?;
            self.draft_path.persist(&self.path)?;
            Ok(())
        };
        persist().map_err(|cause| Error::io(&self.path, cause))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.draft.seek(position)
    }
}

/// The folder of a file's drafts, and how their names start.
fn drafts_of(path: &Path) -> (&Path, String) {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Cut short, so that a draft's name is within the system's limit whenever the file's is.
    (folder, format!(".tallow-{:.48}-", path.file_name().unwrap_or_default().to_string_lossy()))
}

/// Writes `bytes` to `path` in one step, making its folder if need be.
pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    create_parent(path)?;
    let mut file = AtomicFile::replacing(path.to_owned())?;
    file.write_all(bytes).map_err(|cause| Error::io(path, cause))?;
    file.commit()
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    let Some(folder) = path.parent() else { return Ok(()) };
    fs::create_dir_all(folder).map_err(|cause| Error::io(folder, cause))
}
