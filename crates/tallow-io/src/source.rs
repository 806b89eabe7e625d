//! Where a model comes from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tallow_core::{Error, ErrorKind, Result};

use crate::files::Store;
#[cfg(feature = "hub")]
use crate::hub::{Hub, Repo};
use crate::{FileBytes, ModelFiles};

/// A model on the hub, in a folder or in memory.
///
/// A string converts to the folder of that name if there is one, and otherwise to a hub id:
/// `owner/name`, or `owner/name@revision` for a branch, a tag or a commit. A path is always a folder.
#[derive(Clone, Debug)]
pub struct ModelSource {
    place: Place,
    #[cfg(feature = "hub")]
    hub: Option<Hub>,
}

#[derive(Clone, Debug)]
enum Place {
    Hub { id: String, revision: String },
    Folder(PathBuf),
    Memory(BTreeMap<String, FileBytes>),
}

impl ModelSource {
    /// The hub's model `id` at `revision`, such as `main`.
    pub fn hub(id: impl Into<String>, revision: impl Into<String>) -> Self {
        Self::at(Place::Hub { id: id.into(), revision: revision.into() })
    }

    /// The model whose `config.json` is in `folder`.
    pub fn folder(folder: impl Into<PathBuf>) -> Self {
        Self::at(Place::Folder(folder.into()))
    }

    /// A model whose files are in memory, each named by its path in the model's folder.
    ///
    /// With `include_bytes!` the model ships inside the program.
    pub fn memory(files: impl IntoIterator<Item = FileBytes>) -> Self {
        Self::at(Place::Memory(files.into_iter().map(|file| (file.name().to_owned(), file)).collect()))
    }

    /// Resolves a hub id through `hub`, in place of [`Hub::from_env`].
    #[cfg(feature = "hub")]
    #[must_use]
    pub fn with_hub(self, hub: Hub) -> Self {
        Self { hub: Some(hub), ..self }
    }

    /// The model's files. A hub model stays at the commit that is cached, and fetches only what it lacks.
    pub fn open(&self) -> Result<ModelFiles> {
        Ok(ModelFiles::new(match &self.place {
            Place::Folder(folder) => {
                check_folder(folder)?;
                Store::Folder(folder.clone())
            }
            Place::Memory(files) => Store::Memory(files.clone()),
            #[cfg(feature = "hub")]
            Place::Hub { id, revision } => {
                let hub = self.hub.clone().unwrap_or_else(Hub::from_env);
                Store::Hub(Box::new(Repo::open(hub, id, revision)?))
            }
            #[cfg(not(feature = "hub"))]
            Place::Hub { id, revision } => {
                let cause = format!("{id}@{revision}: no such folder, and hub ids need the `hub` feature");
                return Err(Error::new(ErrorKind::Unsupported, cause));
            }
        }))
    }

    /// Like [`open`](Self::open), at the newest commit of a hub model's revision.
    ///
    /// The cache moves on to that commit only once `fetch` has read what it needs, so an update that
    /// fails leaves the older model usable.
    pub fn update(&self, fetch: impl FnOnce(&ModelFiles) -> Result<()>) -> Result<ModelFiles> {
        let files = self.open()?;
        match files.store() {
            #[cfg(feature = "hub")]
            Store::Hub(repo) => repo.update(|| fetch(&files))?,
            _ => fetch(&files)?,
        }
        Ok(files)
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            #[cfg(feature = "hub")]
            hub: None,
        }
    }
}

fn check_folder(folder: &Path) -> Result<()> {
    if fs::metadata(folder).map_err(|cause| Error::io(folder, cause))?.is_dir() {
        return Ok(());
    }
    let cause = "this is a file; name the folder that holds config.json and the weights";
    Err(Error::new(ErrorKind::InvalidInput, cause).context(folder.display()))
}

impl From<&str> for ModelSource {
    fn from(name: &str) -> Self {
        let path = Path::new(name);
        if path.exists() || path.is_absolute() || name.starts_with(['.', '~']) {
            return Self::folder(path);
        }
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        Self::hub(id, revision)
    }
}

impl From<&String> for ModelSource {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<String> for ModelSource {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<&Path> for ModelSource {
    fn from(folder: &Path) -> Self {
        Self::folder(folder)
    }
}

impl From<&PathBuf> for ModelSource {
    fn from(folder: &PathBuf) -> Self {
        Self::folder(folder)
    }
}

impl From<PathBuf> for ModelSource {
    fn from(folder: PathBuf) -> Self {
        Self::folder(folder)
    }
}
