//! The hub's HTTP protocol: HEAD says what a file is, GET fetches it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tallow_core::{Error, ErrorKind, Result};
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::Hub;
use super::cache::is_commit;

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses before asking a busy server again.
const BACKOFF: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// A file as the hub describes it. The commit and the etag are safe to use as file names.
pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    pub size: u64,
    /// Whether the etag is the content's SHA-256, as it is for files in large-file storage.
    pub etag_is_sha256: bool,
}

#[derive(Debug)]
pub(super) struct Client {
    agent: Agent,
    hub: Hub,
}

impl Client {
    pub fn new(hub: &Hub) -> Self {
        let system = rustls_native_certs::load_native_certs().certs;
        let roots: Vec<_> = system.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
        // Deprecated for lacking post-quantum key exchange. The provider that has it compiles for minutes.
        #[allow(deprecated)]
        let cryptography = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) })
            .unversioned_rustls_crypto_provider(Arc::new(cryptography));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tallow/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // Redirects are followed here: they carry a file's description, and must not carry the token.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(hub.timeout));
        Self { agent: config.build().into(), hub: hub.clone() }
    }

    pub fn url(&self, id: &str, revision: &str, name: &str) -> String {
        let name: Vec<_> = name.split('/').map(percent_encode).collect();
        format!("{}/{id}/resolve/{}/{}", self.hub.endpoint, percent_encode(revision), name.join("/"))
    }

    /// Describes the file at `url`, or gives `None` if there is none.
    pub fn describe(&self, url: &str) -> Result<Option<RemoteFile>> {
        let (mut commit, mut linked_etag, mut linked_size) = (None, None, None);
        let response = self.follow(&Method::HEAD, url, 0, |response| {
            let keep_first = |kept: &mut Option<String>, name| {
                *kept = kept.take().or_else(|| header(response, name).map(str::to_owned));
            };
            keep_first(&mut commit, "x-repo-commit");
            keep_first(&mut linked_etag, "x-linked-etag");
            keep_first(&mut linked_size, "x-linked-size");
            commit.is_some() && linked_etag.is_some() && linked_size.is_some()
        })?;
        let code = header(&response, "x-error-code");
        if response.status() == StatusCode::NOT_FOUND && matches!(code, None | Some("EntryNotFound")) {
            return Ok(None);
        }
        self.check_status(&response, url)?;

        let invalid = |what| {
            let cause = format!("{url}: the reply has no valid {what}; is the endpoint a hub?");
            Error::new(ErrorKind::Network, cause)
        };
        let commit = commit.filter(|commit| is_commit(commit)).ok_or_else(|| invalid("commit"))?;
        let etag = linked_etag.as_deref().or(header(&response, "etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        if etag.is_empty() || !etag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(invalid("etag"));
        }
        let size = linked_size.as_deref().or(header(&response, "content-length"));
        let size = size.and_then(|size| size.parse().ok()).ok_or_else(|| invalid("size"))?;
        let etag_is_sha256 = linked_etag.is_some() && etag.len() == 64;
        Ok(Some(RemoteFile { commit, etag: etag.to_owned(), size, etag_is_sha256 }))
    }

    /// Asks for the file from byte `offset` on. Gives the body and the offset that it really starts at.
    pub fn fetch(&self, url: &str, offset: u64) -> Result<(Body, u64)> {
        let response = self.follow(&Method::GET, url, offset, |_| false)?;
        self.check_status(&response, url)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Ok((response.into_body(), 0));
        }
        let range = header(&response, "content-range").unwrap_or_default();
        if !range.starts_with(&format!("bytes {offset}-")) {
            return Err(network(url, format!("asked for the bytes from {offset} on, but got {range:?}")));
        }
        Ok((response.into_body(), offset))
    }

    /// Follows redirects to their end, or until a reply `is_enough`.
    fn follow(
        &self,
        method: &Method,
        url: &str,
        offset: u64,
        mut is_enough: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>> {
        let mut uri = parse_url(url)?;
        let home = origin(&uri);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(method).uri(&uri);
            if let Some(token) = self.hub.token.as_ref().filter(|_| origin(&uri) == home) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = request.body(()).map_err(|_| {
                Error::new(ErrorKind::InvalidInput, "the hub token holds characters that no token has")
            })?;
            let response = self.send(&request).map_err(|cause| network(url, cause))?;
            if is_enough(&response) || !response.status().is_redirection() {
                return Ok(response);
            }
            let location = header(&response, "location");
            uri = join(&uri, location.ok_or_else(|| network(url, "a redirect that leads nowhere"))?)?;
        }
        Err(network(url, "too many redirects"))
    }

    fn send(&self, request: &Request<()>) -> Result<Response<Body>, ureq::Error> {
        for pause in BACKOFF {
            let response = self.agent.run(request.clone())?;
            if !response.status().is_server_error() && response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            thread::sleep(pause);
        }
        self.agent.run(request.clone())
    }

    fn check_status(&self, response: &Response<Body>, url: &str) -> Result<()> {
        let status = response.status();
        let advice = match self.hub.token {
            Some(_) => "check that the token in HF_TOKEN has access to it",
            None => "set HF_TOKEN to a token that has access to it",
        };
        let cause = match (status.as_u16(), header(response, "x-error-code")) {
            (200..=399, _) => return Ok(()),
            (_, Some("RevisionNotFound")) => "the model has no such revision".into(),
            (_, Some("GatedRepo")) => {
                format!("the model is gated: accept its terms on the hub, and {advice}")
            }
            (401 | 403 | 404, _) => format!("no such model ({status}); if it is private, {advice}"),
            _ => return Err(network(url, format!("the server answered {status}"))),
        };
        Err(Error::new(ErrorKind::NotFound, cause))
    }
}

pub(super) fn network(url: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Network, format!("{url}: {cause}"))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse_url(url: &str) -> Result<Uri> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    uri.ok_or_else(|| network(url, "not an http or https URL"))
}

/// The scheme, host and port.
fn origin(uri: &Uri) -> String {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    format!("{}://{authority}", uri.scheme_str().unwrap_or_default())
}

/// Where a redirect from `base` to `location` leads.
fn join(base: &Uri, location: &str) -> Result<Uri> {
    let folder = base.path().rsplit_once('/').map_or("", |(folder, _)| folder);
    parse_url(&match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.to_owned(),
        _ if location.starts_with("//") => format!("{}:{location}", base.scheme_str().unwrap_or_default()),
        _ if location.starts_with('/') => format!("{}{location}", origin(base)),
        _ => format!("{}{folder}/{location}", origin(base)),
    })
}

fn percent_encode(segment: &str) -> String {
    let encode = |byte: u8| match byte {
        b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    segment.bytes().map(encode).collect()
}
