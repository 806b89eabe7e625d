use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tallow_core::{ErrorKind, Result};
use tallow_io::{Hub, ModelSource};
use tempfile::{TempDir, tempdir};

use crate::assert_fails;
use crate::mock_hub::{COMMIT, MockHub, Reply, Request};

const CONTENT: &str = "the whole of the file";
const SHA256: &str = "a79a4c100a5995553a6025e29d0d3a9968309ea84051aea2d726b96c81f3d18d";

/// A model with the one file `sub/file`.
fn one_file(request: &Request) -> Reply {
    match request.path.ends_with("/sub/file") {
        true => Reply::file(request, CONTENT.as_bytes()),
        false => Reply::status(404).with("x-error-code", "EntryNotFound"),
    }
}

struct Setup {
    server: MockHub,
    cache: TempDir,
}

impl Setup {
    fn new(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        Self { server: MockHub::start(answer), cache: tempdir().unwrap() }
    }

    fn hub(&self) -> Hub {
        Hub::new(self.cache.path()).endpoint(&self.server.url)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.cache.path().join("models--owner--name").join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }
}

fn source(hub: Hub) -> ModelSource {
    ModelSource::from("owner/name").with_hub(hub)
}

fn read(hub: Hub) -> Result<String> {
    Ok(source(hub).open()?.get("sub/file")?.text()?.to_owned())
}

#[test]
fn a_download_is_laid_out_as_python_does_it_and_reports_progress() {
    let setup = Setup::new(|request| one_file(request).with("etag", "\"abc\""));
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    let hub =
        setup.hub().on_progress(move |at| log.lock().unwrap().push((at.file.to_owned(), at.done, at.total)));
    assert_eq!(read(hub).unwrap(), CONTENT);

    assert_eq!(fs::read_to_string(setup.path("refs/main")).unwrap(), COMMIT);
    assert_eq!(fs::read_to_string(setup.path("blobs/abc")).unwrap(), CONTENT);
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(setup.path(format!("snapshots/{COMMIT}/sub/file"))).unwrap(),
        Path::new("../../../blobs/abc")
    );
    let (reports, size) = (reports.lock().unwrap(), CONTENT.len() as u64);
    assert_eq!(reports.first(), Some(&("sub/file".into(), 0, size)));
    assert_eq!(reports.last(), Some(&("sub/file".into(), size, size)));
}

#[test]
fn a_cached_model_needs_no_network_even_for_the_files_that_it_lacks() {
    let setup = Setup::new(one_file);
    for expected_requests in [3, 0] {
        let files = source(setup.hub()).open().unwrap();
        files.get("sub/file").unwrap();
        assert!(files.find("optional.json").unwrap().is_none());
        assert_eq!(setup.server.requests().len(), expected_requests);
    }
    assert!(setup.path(format!(".no_exist/{COMMIT}/optional.json")).is_file());
}

#[test]
fn a_cache_that_python_made_is_read_with_or_without_its_listing() {
    let setup = Setup::new(|_| Reply::status(400));
    setup.write("refs/main", COMMIT);
    setup.write(&format!("snapshots/{COMMIT}/sub/file"), CONTENT);
    for offline in [true, false] {
        assert_eq!(read(setup.hub().offline(offline)).unwrap(), CONTENT);
        assert!(source(setup.hub().offline(offline)).open().unwrap().find("other").unwrap().is_none());
        assert_eq!(setup.server.requests().len(), usize::from(!offline));
    }

    let listing =
        r#"{"format_version": 1, "files": {"sub/file": {"size": 21}, "modules.json": {"size": 9}}}"#;
    setup.write(&format!("trees/{COMMIT}.json"), listing);
    assert!(source(setup.hub()).open().unwrap().find("other").unwrap().is_none());
    let files = source(setup.hub().offline(true)).open().unwrap();
    assert_fails(files.find("modules.json"), ErrorKind::NotFound, &["modules.json isn't in the cache"]);
    assert!(setup.server.requests().is_empty());
}

#[test]
fn offline_makes_no_request() {
    let setup = Setup::new(one_file);
    assert_fails(read(setup.hub().offline(true)), ErrorKind::NotFound, &["owner/name", "HF_HUB_OFFLINE"]);
    assert!(setup.server.requests().is_empty());
}

#[test]
fn a_revision_is_resolved_once_and_every_file_comes_from_its_commit() {
    let setup =
        Setup::new(|request| Reply::file(request, request.path.rsplit('/').next().unwrap().as_bytes()));
    let files = ModelSource::from("owner/name@refs/pr/1").with_hub(setup.hub()).open().unwrap();
    files.get("a").and_then(|_| files.get("b #?")).unwrap();
    let paths: Vec<_> = setup.server.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths[0], "/owner/name/resolve/refs%2Fpr%2F1/a");
    assert_eq!(paths[3], format!("/owner/name/resolve/{COMMIT}/b%20%23%3F"));
    assert_eq!(fs::read_to_string(setup.path("refs/refs/pr/1")).unwrap(), COMMIT);
    ModelSource::hub("owner/name", COMMIT)
        .with_hub(setup.hub().offline(true))
        .open()
        .unwrap()
        .get("a")
        .unwrap();
}

#[test]
fn an_update_moves_to_the_new_commit_only_if_it_succeeds() {
    let setup = Setup::new(one_file);
    let old = "f".repeat(40);
    setup.write("refs/main", &old);
    setup.write(&format!("snapshots/{old}/sub/file"), "old");
    let failed = source(setup.hub()).update(|files| files.get("sub/file").and(files.get("gone")).map(drop));
    assert_fails(failed, ErrorKind::NotFound, &["has no gone"]);
    assert_eq!(read(setup.hub()).unwrap(), "old");
    source(setup.hub()).update(|files| files.get("sub/file").map(drop)).unwrap();
    assert_eq!(read(setup.hub()).unwrap(), CONTENT);
}

#[test]
fn an_interrupted_download_never_passes_for_a_whole_one_and_resumes() {
    for announces_length in [true, false] {
        let healthy = Arc::new(AtomicBool::new(false));
        let is_healthy = healthy.clone();
        let setup = Setup::new(move |request| {
            let mut reply = one_file(request);
            if request.method == "GET" && !is_healthy.load(SeqCst) {
                reply.body.truncate(if reply.status == 200 { 8 } else { 0 });
                reply.headers.retain(|name, _| announces_length || *name != "content-length");
            }
            reply
        });
        assert_fails(read(setup.hub()), ErrorKind::Network, &["sub/file", "stopped after 8 of 21 bytes"]);
        assert_fails(read(setup.hub().offline(true)), ErrorKind::NotFound, &["isn't in the cache"]);
        healthy.store(true, SeqCst);
        assert_eq!(read(setup.hub()).unwrap(), CONTENT);
        assert_eq!(setup.server.requests().pop().unwrap().headers["range"], "bytes=8-");
    }
}

#[test]
fn a_busy_server_that_drops_a_connection_and_ignores_ranges_still_delivers() {
    let count = AtomicUsize::new(0);
    let setup = Setup::new(move |request| {
        let whole = one_file(&Request { headers: Default::default(), ..request.clone() });
        match count.fetch_add(1, SeqCst) {
            0 => Reply::status(429),
            2 => Reply { body: whole.body[..8].to_vec(), ..whole },
            _ => whole,
        }
    });
    assert_eq!(read(setup.hub()).unwrap(), CONTENT);
}

#[test]
fn content_with_the_wrong_size_or_checksum_is_discarded() {
    for wrong in ["the whole of the FILE", "the whole of the file, and more"] {
        let setup = Setup::new(move |request| match request.method.as_str() {
            "HEAD" if wrong.len() == CONTENT.len() => one_file(request).with("x-linked-etag", SHA256),
            "HEAD" => one_file(request),
            _ => Reply::file(request, wrong.as_bytes()),
        });
        assert_fails(read(setup.hub()), ErrorKind::Network, &["size or checksum"]);
        assert_eq!(fs::read_dir(setup.path("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn the_token_follows_a_redirect_on_the_hub_but_not_to_another_host() {
    let storage = MockHub::start(one_file);
    let location = format!("{}/sub/file", storage.url);
    let setup = Setup::new(move |request| match request.path.strip_prefix("/owner/name") {
        Some(rest) => Reply::status(307).with("location", format!("/renamed/name{rest}")),
        None => Reply::status(302)
            .with("location", &location)
            .with("x-repo-commit", COMMIT)
            .with("x-linked-etag", format!("\"{SHA256}\""))
            .with("x-linked-size", CONTENT.len()),
    });
    assert_eq!(read(setup.hub().token("secret")).unwrap(), CONTENT);
    assert!(setup.path("blobs").join(SHA256).is_file());
    let tokens = |hub: &MockHub| -> Vec<_> {
        hub.requests().into_iter().map(|mut request| request.headers.remove("authorization")).collect()
    };
    assert_eq!(tokens(&setup.server), vec![Some("Bearer secret".into()); 4]);
    assert_eq!(tokens(&storage), [None]);
}

#[test]
fn threads_that_want_the_same_file_download_it_once() {
    let setup = Setup::new(one_file);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(read(setup.hub()).unwrap(), CONTENT));
        }
    });
    assert_eq!(setup.server.requests().iter().filter(|request| request.method == "GET").count(), 1);
}

#[test]
fn names_from_the_server_or_the_user_stay_inside_the_cache() {
    for (header, what) in [("etag", "etag"), ("x-linked-etag", "etag"), ("x-repo-commit", "commit")] {
        let setup = Setup::new(move |request| one_file(request).with(header, "../../outside"));
        assert_fails(read(setup.hub()), ErrorKind::Network, &["no valid", what]);
        assert_eq!(fs::read_dir(&setup.cache).unwrap().count(), 0);
    }
    let setup = Setup::new(one_file);
    for (id, revision) in
        [("a/..", "main"), ("a/b/c", "main"), ("a b", "main"), ("", "main"), ("a/b", "../x")]
    {
        assert_fails(
            ModelSource::hub(id, revision).with_hub(setup.hub()).open(),
            ErrorKind::InvalidInput,
            &[id],
        );
    }
}

#[test]
fn a_refusal_says_what_to_do() {
    let cases = [
        (401, "RepoNotFound", ErrorKind::NotFound, "if it is private, set HF_TOKEN"),
        (403, "GatedRepo", ErrorKind::NotFound, "accept its terms"),
        (404, "RevisionNotFound", ErrorKind::NotFound, "no such revision"),
        (404, "EntryNotFound", ErrorKind::NotFound, "has no sub/file"),
        (400, "", ErrorKind::Network, "400 Bad Request"),
        (302, "", ErrorKind::Network, "too many redirects"),
    ];
    for (status, code, kind, advice) in cases {
        let setup =
            Setup::new(move |_| Reply::status(status).with("x-error-code", code).with("location", "again"));
        assert_fails(read(setup.hub()), kind, &["owner/name", advice]);
    }
}
