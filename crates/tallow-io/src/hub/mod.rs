//! The Hugging Face hub, through the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
mod repo;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

pub(crate) use repo::Repo;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// How to reach the hub, and where to keep its files.
#[derive(Clone)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
    timeout: Duration,
    on_progress: Arc<dyn Fn(DownloadProgress<'_>) + Send + Sync>,
}

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DownloadProgress<'a> {
    /// The file's path in the model.
    pub file: &'a str,
    /// The bytes received so far.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}

impl Hub {
    /// The public hub, without a token, cached in the folder `cache`.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            endpoint: DEFAULT_ENDPOINT.into(),
            cache: cache.into(),
            token: None,
            offline: false,
            timeout: DEFAULT_TIMEOUT,
            on_progress: Arc::new(|_| {}),
        }
    }

    /// The settings that Python would use: `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN` or the token file,
    /// `HF_ENDPOINT`, `HF_HUB_OFFLINE` and `HF_HUB_DOWNLOAD_TIMEOUT`.
    pub fn from_env() -> Self {
        Self::from_variables(|name| env::var_os(name).map(PathBuf::from), env::home_dir().unwrap_or_default())
    }

    /// Uses the mirror at the URL `endpoint`.
    #[must_use]
    pub fn endpoint(self, endpoint: &str) -> Self {
        Self { endpoint: endpoint.trim_end_matches('/').into(), ..self }
    }

    /// Sends `token` to the endpoint, and to no other host, for private and gated models.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses the cache alone if `offline`.
    #[must_use]
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Calls `report` as a download starts and advances.
    #[must_use]
    pub fn on_progress(self, report: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(report), ..self }
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<PathBuf>, user_home: PathBuf) -> Self {
        let first = |names: &[&str]| {
            names.iter().filter_map(|name| lookup(name)).find(|value| !value.as_os_str().is_empty())
        };
        let text = |names: &[&str]| first(names).map(|value| value.to_string_lossy().into_owned());
        let path = |names: &[&str]| {
            first(names).map(|path| path.strip_prefix("~").map_or(path.clone(), |rest| user_home.join(rest)))
        };

        let user_cache = path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| user_home.join(".cache"));
        let home = path(&["HF_HOME"]).unwrap_or_else(|| user_cache.join("huggingface"));
        let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home.join("hub"));
        let token = text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
            .or_else(|| fs::read_to_string(path(&["HF_TOKEN_PATH"]).unwrap_or(home.join("token"))).ok())
            .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned())
            .filter(|token| !token.is_empty());
        let offline = text(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()));
        let timeout = text(&["HF_HUB_DOWNLOAD_TIMEOUT"])
            .and_then(|seconds| seconds.parse::<std::num::NonZeroU32>().ok())
            .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.get().into()));
        let endpoint = text(&["HF_ENDPOINT"]).unwrap_or(DEFAULT_ENDPOINT.into());
        Self { token, offline, timeout, ..Self::new(cache) }.endpoint(&endpoint)
    }
}

// By hand, to keep the token out of logs.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("endpoint", &self.endpoint)
            .field("cache", &self.cache)
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.into());
        Hub::from_variables(lookup, "/nowhere".into())
    }

    #[test]
    fn the_cache_is_where_python_puts_it() {
        let cases: [(&[(&str, &str)], &str); 6] = [
            (&[], "/nowhere/.cache/huggingface/hub"),
            (&[("HF_HOME", "")], "/nowhere/.cache/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x")], "/x/huggingface/hub"),
            (&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "~/h")], "/nowhere/h/hub"),
            (&[("HF_HOME", "/h"), ("HUGGINGFACE_HUB_CACHE", "/old")], "/old"),
            (&[("HUGGINGFACE_HUB_CACHE", "/old"), ("HF_HUB_CACHE", "/new")], "/new"),
        ];
        for (variables, cache) in cases {
            assert_eq!(hub(variables).cache, Path::new(cache), "{variables:?}");
        }
    }

    #[test]
    fn the_token_comes_from_the_environment_before_its_file_and_is_never_printed() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("token"), "from-file\r\n").unwrap();
        let home = ("HF_HOME", home.path().to_str().unwrap());
        assert_eq!(hub(&[]).token, None);
        assert_eq!(hub(&[home]).token.unwrap(), "from-file");
        assert_eq!(hub(&[home, ("HF_TOKEN", "from-variable")]).token.unwrap(), "from-variable");
        assert!(!format!("{:?}", hub(&[home])).contains("from-file"));
    }

    #[test]
    fn offline_is_spelled_as_in_python() {
        for (value, offline) in [("1", true), ("True", true), ("YES", true), ("0", false), ("", false)] {
            assert_eq!(hub(&[("HF_HUB_OFFLINE", value)]).offline, offline, "{value}");
        }
    }
}
