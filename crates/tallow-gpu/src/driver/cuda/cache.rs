//! Compiled kernels on disk, so that only a program's first run waits for them.
//!
//! A file holds all that its kernel was made from, a checksum and the image, and appears whole or not at all.
//! Whatever goes wrong with one, the kernel is just compiled again.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::Result;

pub(super) struct Cache(PathBuf);

/// FNV-1a, which unlike the standard library's hash never changes.
fn checksum(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Cache {
    pub fn from_env() -> Option<Cache> {
        let folder = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        folder("TALLOW_KERNEL_CACHE").or_else(|| Some(caches()?.join("tallow").join("kernels"))).map(Cache)
    }

    pub fn get_or_make(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let path = self.0.join(format!("{:016x}", checksum(key.as_bytes())));
        if let Some(image) = read(&path, key) {
            return Ok(image);
        }
        make().inspect(|image| drop(self.write(&path, key, image)))
    }

    fn write(&self, path: &Path, key: &str, image: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(&[key.as_bytes(), &checksum(image).to_le_bytes(), image].concat())?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    }
}

fn read(path: &Path, key: &str) -> Option<Vec<u8>> {
    let content = fs::read(path).ok()?;
    let (sum, image) = content.strip_prefix(key.as_bytes())?.split_first_chunk()?;
    (u64::from_le_bytes(*sum) == checksum(image)).then(|| image.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_made_once_unless_its_file_is_damaged_or_cannot_be_written() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().join("kernels"));
        let get = |cache: &Cache, key, made: &[u8]| cache.get_or_make(key, || Ok(made.to_vec())).unwrap();
        assert_eq!([get(&cache, "a", b"first"), get(&cache, "a", b"again")], [b"first"; 2]);

        let file = fs::read_dir(&cache.0).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&file).unwrap();
        for length in 0..whole.len() {
            fs::write(&file, &whole[..length]).unwrap();
            assert_eq!([get(&cache, "a", b"fresh"), get(&cache, "a", b"again")], [b"fresh"; 2]);
        }
        assert_eq!([get(&cache, "b", b"other"), get(&Cache(file), "a", b"other")], [b"other"; 2]);
    }
}
