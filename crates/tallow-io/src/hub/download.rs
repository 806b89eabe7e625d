//! Downloads that resume, and count only when whole.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use tallow_core::{Error, ErrorKind, Result};

use super::client::{Client, RemoteFile, network};
use crate::FileBytes;
use crate::atomic::create_parent;

/// How many attempts in a row may end without getting further.
const MAX_STALLS: usize = 2;

/// Fetches `url` into `blob`, calling `report` with the bytes so far. The caller holds the blob's lock.
pub(super) fn download(
    client: &Client,
    url: &str,
    remote: &RemoteFile,
    blob: &Path,
    report: impl Fn(u64),
) -> Result<()> {
    // Not Python's own name for a partial file, which it may fill out of order.
    let path = blob.with_extension("tallow.incomplete");
    let failed = |cause| Error::io(&path, cause);
    create_parent(&path)?;
    let file = File::options().create(true).append(true).open(&path).map_err(failed)?;
    let mut partial = Partial { len: file.metadata().map_err(failed)?.len(), file, path: &path };

    let (mut furthest, mut stalls) = (partial.len, 0);
    while partial.len < remote.size {
        match partial.extend(client, url, remote.size, &report) {
            Err(error) if error.kind() != ErrorKind::Network => return Err(error),
            Err(_) if partial.len > furthest => (furthest, stalls) = (partial.len, 0),
            Err(error) if stalls == MAX_STALLS => return Err(error),
            Err(_) => stalls += 1,
            Ok(()) => {}
        }
    }
    let Partial { file, len, .. } = partial;
    file.sync_all().map_err(failed)?;
    drop(file);

    if len != remote.size || (remote.etag_is_sha256 && sha256(&path)? != remote.etag) {
        fs::remove_file(&path).map_err(failed)?;
        return Err(network(url, "the download doesn't match its announced size or checksum; try again"));
    }
    fs::rename(&path, blob).map_err(failed)
}

/// The start of a file, as far as it has arrived.
struct Partial<'a> {
    file: File,
    path: &'a Path,
    len: u64,
}

impl Partial<'_> {
    /// Makes one request for the rest.
    fn extend(&mut self, client: &Client, url: &str, size: u64, report: impl Fn(u64)) -> Result<()> {
        let failed = |cause| Error::io(self.path, cause);
        let (body, start) = client.fetch(url, self.len)?;
        if start == 0 {
            self.file = File::create(self.path).map_err(failed)?;
            self.len = 0;
        }
        // One byte too many shows that the reply is another file, without filling the disk with it.
        let mut body = body.into_reader().take((size - start).saturating_add(1));
        let mut buffer = vec![0; 1 << 18];
        loop {
            report(self.len.min(size));
            let stopped = || format!("the download stopped after {} of {size} bytes", self.len);
            let count = match body.read(&mut buffer) {
                Ok(0) if self.len >= size => return Ok(()),
                Ok(0) => return Err(network(url, stopped())),
                Ok(count) => count,
                Err(cause) => return Err(network(url, format!("{}: {cause}", stopped()))),
            };
            self.file.write_all(&buffer[..count]).map_err(failed)?;
            self.len += count as u64;
        }
    }
}

fn sha256(path: &Path) -> Result<String> {
    let digest = ring::digest::digest(&ring::digest::SHA256, &FileBytes::open(path)?);
    Ok(digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
