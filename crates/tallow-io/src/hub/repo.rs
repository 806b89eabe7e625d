//! One revision of one hub model: from the cache where possible, and from the network otherwise.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use tallow_core::{Error, ErrorKind, Result};

use super::cache::Cache;
use super::client::{Client, RemoteFile};
use super::download::download;
use super::{DownloadProgress, Hub};
use crate::files::{Need, stays_inside};

#[derive(Debug)]
pub(crate) struct Repo {
    hub: Hub,
    id: String,
    revision: String,
    cache: Cache,
    /// Made on first use, so that a cached model doesn't pay for reading certificates.
    client: OnceLock<Client>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Once known, every file comes from this commit, even if the branch moves.
    commit: Option<String>,
    /// Why the hub is out of reach. It then stays so: a flaky network could otherwise deliver the
    /// weights but not the settings that go with them.
    unreachable: Option<Error>,
    /// Whether to ask again about files that the cache remembers as absent.
    updating: bool,
}

impl Repo {
    pub fn open(hub: Hub, id: &str, revision: &str) -> Result<Self> {
        // The colon of a URL has been taken for the start of a file's name.
        if matches!(id, "http" | "https") {
            let cause = "a URL isn't a hub id; write only its `owner/name`, and put a mirror in HF_ENDPOINT";
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
        if !stays_inside(id) || !id.bytes().all(allowed) || id.matches('/').count() > 1 || id.contains("--") {
            let cause = format!("{id:?} is neither a folder nor a hub id such as `owner/name`");
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        if !stays_inside(revision) {
            let cause = format!("{id}: {revision:?} isn't a branch, a tag or a commit");
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        let cache = Cache::new(&hub.cache, id);
        let offline = || Error::new(ErrorKind::NotFound, "downloads are turned off (HF_HUB_OFFLINE)");
        let state = State {
            commit: cache.commit_of(revision),
            unreachable: hub.offline.then(offline),
            updating: false,
        };
        let (id, revision) = (id.to_owned(), revision.to_owned());
        Ok(Self { hub, id, revision, cache, client: OnceLock::new(), state: Mutex::new(state) })
    }

    pub fn snapshot(&self) -> Option<PathBuf> {
        self.state().commit.as_ref().map(|commit| self.cache.snapshot(commit))
    }

    /// The path of the file `name` in the cache, downloaded if need be; `None` if the model has none.
    pub fn file(&self, name: &str, need: Need) -> Result<Option<PathBuf>> {
        let mut state = self.state();
        self.find(&mut state, name, need).map_err(|error| match error.kind() {
            // Python's libraries guess an owner, so people are used to leaving it out.
            ErrorKind::NotFound if state.commit.is_none() && !self.id.contains('/') => {
                let cause = format!("{self}: {}; most ids have the form `owner/name`", error.message());
                Error::new(ErrorKind::NotFound, cause)
            }
            _ => error.context(self),
        })
    }

    /// Runs `fetch` at the revision's newest commit, then records that commit.
    pub fn update(&self, fetch: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.hub.offline {
            return fetch();
        }
        *self.state() = State { commit: None, unreachable: None, updating: true };
        fetch()?;
        let commit = self.state().commit.clone();
        commit.map_or(Ok(()), |commit| self.cache.set_commit_of(&self.revision, &commit))
    }

    fn find(&self, state: &mut State, name: &str, need: Need) -> Result<Option<PathBuf>> {
        let mut exists = None;
        if let Some(commit) = &state.commit {
            let path = self.cache.snapshot(commit).join(name);
            if path.exists() {
                return Ok(Some(path));
            }
            exists = self.cache.commit_has(commit, name);
        }
        let dispensable = need == Need::Optional && !state.updating;
        if dispensable && exists == Some(false) {
            return Ok(None);
        }
        let cause = match state.unreachable.clone() {
            Some(cause) => cause,
            None => match self.describe(state, name, need) {
                Ok(remote) => return remote.map(|remote| self.fetch(state, name, &remote)).transpose(),
                Err(cause) if cause.kind() == ErrorKind::Network => state.unreachable.insert(cause).clone(),
                Err(cause) => return Err(cause),
            },
        };
        // Python doesn't always record that a file is absent, and its caches have to work offline too.
        if dispensable && exists.is_none() && state.commit.is_some() {
            return Ok(None);
        }
        if state.updating && self.cache.commit_of(&self.revision).is_some() {
            return Err(
                cause.context("the cached copy can't be updated, and HF_HUB_OFFLINE=1 uses it as it is")
            );
        }
        Err(cause.context(format_args!("{name} isn't in the cache at {}", self.hub.cache.display())))
    }

    fn describe(&self, state: &State, name: &str, need: Need) -> Result<Option<RemoteFile>> {
        let revision = state.commit.as_ref().unwrap_or(&self.revision);
        let remote = self.client().describe(&self.client().url(&self.id, revision, name))?;
        match (&remote, &state.commit) {
            (None, Some(commit)) => self.cache.mark_absent(commit, name),
            // Some mirrors answer alike for a missing file and a missing model.
            (None, None) if need == Need::Required => {
                let cause = format!("the hub has no such model or revision, or it has no {name}");
                return Err(Error::new(ErrorKind::NotFound, cause));
            }
            _ => {}
        }
        Ok(remote)
    }

    fn fetch(&self, state: &mut State, name: &str, remote: &RemoteFile) -> Result<PathBuf> {
        let _span = tracing::trace_span!(target: "tallow::stage", "download", file = name).entered();
        let first = state.commit.is_none();
        let commit = state.commit.get_or_insert_with(|| remote.commit.clone());
        let path = self.cache.snapshot(commit).join(name);
        if !path.exists() {
            let _lock = self.cache.lock(&remote.etag)?;
            let blob = self.cache.blob(&remote.etag);
            if !blob.exists() {
                let report =
                    |done| (self.hub.on_progress)(DownloadProgress { file: name, done, total: remote.size });
                download(self.client(), &self.client().url(&self.id, commit, name), remote, &blob, report)?;
            }
            self.cache.link(&remote.etag, commit, name)?;
        }
        if first && !state.updating {
            self.cache.set_commit_of(&self.revision, commit)?;
        }
        Ok(path)
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| Client::new(&self.hub))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision.as_str() {
            "main" => f.write_str(&self.id),
            revision => write!(f, "{}@{revision}", self.id),
        }
    }
}
