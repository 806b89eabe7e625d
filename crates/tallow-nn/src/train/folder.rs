//! The files of one run, kept in step with each other.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use tallow_core::{Error, ErrorKind, Result, Tree};
use tallow_io::AtomicFile;

use super::curves::Curves;
use super::log::{Log, Row, Split};
use super::{Scores, checkpoint};

const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "log.csv";
const CURVES: &str = "curves.svg";

pub(super) struct RunFolder {
    path: PathBuf,
    /// The order of the batches, in words.
    data: String,
    log: Log,
    curves: Curves,
    /// The system lets go of it however the process ends.
    lock: File,
}

impl RunFolder {
    /// Takes the folder over, and returns it with the state and the step of its checkpoint, if it has one.
    pub fn open<T: Tree>(path: &Path, fresh: T, data: String) -> Result<(RunFolder, T, u64)> {
        fs::create_dir_all(path).map_err(|cause| Error::io(path, cause))?;
        let lock = lock(path)?;
        [CHECKPOINT, LOG, CURVES].iter().try_for_each(|name| AtomicFile::remove_drafts(path.join(name)))?;
        let saved = path.join(CHECKPOINT);
        // A link that leads nowhere is a checkpoint gone missing, not a new run.
        let is_new =
            saved.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
        let (state, step) = if is_new { (fresh, 0) } else { checkpoint::load(&saved, fresh, Some(&data))? };
        let mut curves = Curves::default();
        let log = Log::resume(&path.join(LOG), step, |row| curves.add(row))?;
        Ok((RunFolder { path: path.to_owned(), data, log, curves, lock }, state, step))
    }

    /// The state of the checkpoint that the first rank, which has the folder, found at `step`.
    pub fn follow<T: Tree>(path: &Path, fresh: T, step: u64) -> Result<T> {
        let unshared = |error: Error| error.context("to resume, every rank must see the same folder");
        let (state, found) = checkpoint::load(&path.join(CHECKPOINT), fresh, None).map_err(unshared)?;
        let cause = format!("{}: the checkpoint is of step {found}, not {step}", path.display());
        if found == step { Ok(state) } else { Err(unshared(Error::new(ErrorKind::Distributed, cause))) }
    }

    pub fn record(&mut self, step: u64, epoch: u64, split: Split, scores: &Scores) -> Result<()> {
        let row = |(metric, value)| Row { step, epoch, split, metric, value: value as f32 };
        let rows: Vec<_> = scores.iter().map(row).collect();
        rows.iter().for_each(|row| self.curves.add(row));
        self.log.append(&rows)
    }

    /// The checkpoint goes last, so that the log and the curves are never behind it.
    pub fn save(&self, state: &impl Tree, step: u64) -> Result<()> {
        self.log.sync()?;
        let mut svg = AtomicFile::create(self.path.join(CURVES))?;
        write!(svg, "{}", self.curves).map_err(|cause| Error::io(svg.path(), cause))?;
        svg.commit()?;
        checkpoint::save(&self.path.join(CHECKPOINT), state, step, Some(&self.data))
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        // Closing isn't enough while a child process that was just forked shares the file.
        let _ = self.lock.unlock();
    }
}

fn lock(folder: &Path) -> Result<File> {
    let path = folder.join(".lock");
    let file = File::create(&path).map_err(|cause| Error::io(&path, cause))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(ErrorKind::Io, "another run is using this folder").context(folder.display()))
        }
        // Some network file systems have no locks, and training on them is still wanted.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
