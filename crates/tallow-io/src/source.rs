//! Where a model comes from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tallow_core::{Device, Error, ErrorKind, Result};

use crate::files::Store;
use crate::gguf::is_later_part;
#[cfg(feature = "hub")]
use crate::hub::{Hub, Repo};
use crate::{FileBytes, ModelFiles};

/// A model on the hub, in a folder, in one file or in memory.
///
/// A string converts to the folder or file of that name if there is one, and otherwise to a hub id:
/// `owner/name`, then optionally `@revision` for a branch, a tag or a commit, and `:file.gguf` for one
/// of its files. A path is never a hub id.
#[derive(Clone, Debug)]
pub struct ModelSource {
    place: Place,
    main_file: Option<String>,
    device: Device,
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

    /// The model in `folder`. Given a file, it is the model in that file and the files beside it.
    pub fn folder(folder: impl Into<PathBuf>) -> Self {
        Self::at(Place::Folder(folder.into()))
    }

    /// A model whose files are in memory, each named by its path in the model's folder.
    ///
    /// With `include_bytes!` the model ships inside the program.
    pub fn memory(files: impl IntoIterator<Item = FileBytes>) -> Self {
        Self::at(Place::Memory(files.into_iter().map(|file| (file.name().to_owned(), file)).collect()))
    }

    /// Takes the model's weights from its file `name`, such as one of a repository's GGUF files.
    #[must_use]
    pub fn with_main_file(self, name: impl Into<String>) -> Self {
        Self { main_file: Some(name.into()), ..self }
    }

    /// Has whatever is loaded from this source put its weights on `device`, and so compute there.
    #[must_use]
    pub fn with_device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Resolves a hub id through `hub`, in place of [`Hub::from_env`].
    #[cfg(feature = "hub")]
    #[must_use]
    pub fn with_hub(self, hub: Hub) -> Self {
        Self { hub: Some(hub), ..self }
    }

    /// The model's files. A hub model stays at the commit that is cached, and fetches only what it lacks.
    pub fn open(&self) -> Result<ModelFiles> {
        self.device.check()?;
        let (store, main_file) = match &self.place {
            Place::Folder(path) => open_path(path)?,
            Place::Memory(files) => {
                (Store::Memory(files.clone()), lone_gguf(files.keys().cloned().collect()))
            }
            #[cfg(feature = "hub")]
            Place::Hub { id, revision } => {
                let hub = self.hub.clone().unwrap_or_else(Hub::from_env);
                (Store::Hub(Box::new(Repo::open(hub, id, revision)?)), None)
            }
            #[cfg(not(feature = "hub"))]
            Place::Hub { id, revision } => {
                let cause = format!("{id}@{revision}: no such folder, and hub ids need the `hub` feature");
                return Err(Error::new(ErrorKind::Unsupported, cause));
            }
        };
        Ok(ModelFiles::new(store, self.main_file.clone().or(main_file), self.device))
    }

    /// Like [`open`](Self::open), at the newest commit of a hub model's revision.
    ///
    /// The cache moves on to that commit only once `fetch` has read what it needs, so an update that
    /// fails leaves the older model usable.
    #[doc(hidden)]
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
            main_file: None,
            device: Device::Cpu,
            #[cfg(feature = "hub")]
            hub: None,
        }
    }
}

/// The folder that `path` is or lies in, and its main file.
fn open_path(path: &Path) -> Result<(Store, Option<String>)> {
    if fs::metadata(path).map_err(|cause| Error::io(path, cause))?.is_dir() {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        return Ok((Store::Folder(path.to_owned()), lone_gguf(names.collect())));
    }
    match (path.parent(), path.file_name().and_then(|name| name.to_str())) {
        (Some(folder), Some(name)) => Ok((Store::Folder(folder.to_owned()), Some(name.to_owned()))),
        _ => Err(Error::new(ErrorKind::InvalidInput, "the file's name isn't UTF-8").context(path.display())),
    }
}

fn is_gguf(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// The GGUF file among `names`, if no other model is there.
fn lone_gguf(mut names: Vec<String>) -> Option<String> {
    names.retain(|name| name == "config.json" || (is_gguf(name) && !is_later_part(name)));
    names.pop().filter(|name| names.is_empty() && is_gguf(name))
}

impl From<&str> for ModelSource {
    fn from(name: &str) -> Self {
        let path = Path::new(name);
        let (id, main_file) = name.split_once(':').map_or((name, None), |(id, file)| (id, Some(file.into())));
        if path.exists()
            || path.is_absolute()
            || name.starts_with(['.', '~'])
            || (id == name && is_gguf(name))
        {
            return Self::folder(path);
        }
        let (id, revision) = id.split_once('@').unwrap_or((id, "main"));
        Self { main_file, ..Self::hub(id, revision) }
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
