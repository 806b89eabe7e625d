//! The files of one model, wherever they are kept.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tallow_core::{Device, Error, ErrorKind, Result, Tensor};

use crate::atomic::write_file;
use crate::shards::read_sharded;
use crate::{FileBytes, WeightFile, gguf};

/// The files of an opened [`ModelSource`](crate::ModelSource), by their paths in the model's folder.
#[derive(Debug)]
pub struct ModelFiles {
    store: Store,
    main_file: Option<String>,
    device: Device,
    opened: Mutex<Vec<(String, FileBytes)>>,
}

#[derive(Debug)]
pub(crate) enum Store {
    Folder(PathBuf),
    Memory(BTreeMap<String, FileBytes>),
    #[cfg(feature = "hub")]
    Hub(Box<crate::hub::Repo>),
}

/// Whether the caller can do without a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Optional,
    Required,
}

impl ModelFiles {
    pub(crate) fn new(store: Store, main_file: Option<String>, device: Device) -> Self {
        Self { store, main_file, device, opened: Mutex::default() }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// The file that holds the model, if the source names one or has nothing but one GGUF file.
    pub fn main_file(&self) -> Option<&str> {
        self.main_file.as_deref()
    }

    /// The device that the source [asks for](crate::ModelSource::with_device). The files' tensors are on the CPU.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The file `name`, which the model must have.
    pub fn get(&self, name: &str) -> Result<FileBytes> {
        let missing = || Error::new(ErrorKind::NotFound, format!("{self}: the model has no {name}"));
        self.open(name, Need::Required)?.ok_or_else(missing)
    }

    /// The file `name`, if the model has one.
    pub fn find(&self, name: &str) -> Result<Option<FileBytes>> {
        self.open(name, Need::Optional)
    }

    /// The tensors in `folder`, which is empty for the model's own. Quantized ones are given as `f32`.
    ///
    /// They come from the [main file](Self::main_file), or else from `model.safetensors` or
    /// `pytorch_model.bin`. Each may be sharded. A main file that is `config.json` stands for its folder.
    pub fn tensors(&self, folder: &str) -> Result<BTreeMap<String, Tensor>> {
        let path = |name: &str| if folder.is_empty() { name.into() } else { format!("{folder}/{name}") };
        let read = |name: &str| {
            let content = WeightFile::read_with(&self.get(name)?, |file| gguf::content_in(self, name, file))?;
            Ok(content.tensors.into_iter().map(|(name, weight)| (name, weight.to_tensor())).collect())
        };
        match self.main_file().filter(|&name| folder.is_empty() && name != "config.json") {
            Some(name) if name.ends_with(".index.json") => return read_sharded(name, &self.get(name)?, read),
            Some(name) => return read(name),
            None => {}
        }
        for name in [path("model.safetensors"), path("pytorch_model.bin")] {
            if self.find(&name)?.is_some() {
                return read(&name);
            }
            let name = name + ".index.json";
            if let Some(index) = self.find(&name)? {
                return read_sharded(&name, &index, read);
            }
        }
        // Asking again, as for a file that must exist, brings out why it couldn't be had.
        read(&path("model.safetensors")).map_err(|error: Error| match error.kind() {
            ErrorKind::NotFound => {
                Error::new(error.kind(), format!("{error}, and there is no pytorch_model.bin"))
            }
            _ => error,
        })
    }

    /// Copies the files that were opened so far into `folder`, which then loads as the same model.
    pub fn copy_to(&self, folder: impl AsRef<Path>) -> Result<()> {
        let opened = self.opened();
        if let Some((name, _)) = opened.iter().find(|(name, _)| !stays_inside(name)) {
            let cause =
                format!("{self}: {name:?} lies outside the model's folder, so it has no place in a copy");
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        // The first file opened is the one that a load starts from. It goes last, so that a copy
        // that was interrupted doesn't load.
        opened.iter().rev().try_for_each(|(name, file)| write_file(&folder.as_ref().join(name), file))
    }

    /// The folder that holds the files: for a hub model, its snapshot in the cache.
    pub fn folder(&self) -> Option<PathBuf> {
        match &self.store {
            Store::Folder(folder) if folder.as_os_str().is_empty() => Some(".".into()),
            Store::Folder(folder) => Some(folder.clone()),
            Store::Memory(_) => None,
            #[cfg(feature = "hub")]
            Store::Hub(repo) => repo.snapshot(),
        }
    }

    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    fn open(&self, name: &str, need: Need) -> Result<Option<FileBytes>> {
        // A local file that the user named is theirs to name as they like.
        let is_chosen = matches!(self.store, Store::Folder(_)) && self.main_file() == Some(name);
        if !is_chosen && !stays_inside(name) {
            let cause = format!("{self}: the file name {name:?} leads out of the model's folder");
            return Err(Error::new(ErrorKind::Format, cause));
        }
        let file = match &self.store {
            Store::Folder(folder) => {
                let path = folder.join(name);
                // A link that leads nowhere is a damaged model, not an absent file.
                match path.symlink_metadata() {
                    Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
                    _ => Some(FileBytes::open(path)?),
                }
            }
            Store::Memory(files) => files.get(name).cloned(),
            #[cfg(feature = "hub")]
            Store::Hub(repo) => repo.file(name, need)?.map(FileBytes::open).transpose()?,
        };
        let mut opened = self.opened();
        if let Some(file) = &file
            && opened.iter().all(|(known, _)| known != name)
        {
            opened.push((name.to_owned(), file.clone()));
        }
        Ok(file)
    }

    fn opened(&self) -> MutexGuard<'_, Vec<(String, FileBytes)>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.store {
            Store::Folder(folder) if let Some(name) = &self.main_file => folder.join(name).display().fmt(f),
            Store::Folder(folder) => folder.display().fmt(f),
            Store::Memory(_) => f.write_str("model in memory"),
            #[cfg(feature = "hub")]
            Store::Hub(repo) => repo.fmt(f),
        }
    }
}

/// Whether `name`, joined to a folder, names something inside that folder on every platform.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.contains(['\\', ':', '\0']) && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
