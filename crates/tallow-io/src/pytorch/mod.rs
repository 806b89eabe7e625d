//! What `torch.save` writes: a pickle that describes tensors, and the storages that they view.

mod flatten;
mod pickle;
mod tensor;

use std::collections::HashMap;

use tallow_core::Result;

use crate::FileBytes;
use crate::archive::Archive;
use crate::content::Content;
use crate::parse::{Cursor, damaged, quoted};
use pickle::{Object, Pickle, Value};
use tensor::{StorageId, Storages};

/// The number that the older form starts with, as protocols 2 and up pickle it.
const OLDER_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const OLDER_MAGIC_AS_TEXT: &[u8] = b"L119547037146038801333356L";

/// The folder of an archive that holds a checkpoint, with its slash.
pub(crate) fn folder_in(archive: &Archive) -> Option<String> {
    let folders = archive.names().filter_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
    folders.filter(|folder| folder.is_empty() || folder.ends_with('/')).min_by_key(String::len)
}

pub(crate) fn read_archive(archive: Archive, folder: &str) -> Result<Content> {
    let mut members = archive.members()?;
    let mut member = |name: &str| members.remove(&format!("{folder}{name}"));
    let description = member("data.pkl").ok_or_else(|| damaged("the archive has no data.pkl"))?;
    let is_big_endian = member("byteorder").is_some_and(|order| *order == *b"big");
    let prefix = format!("{folder}data/");
    let stored =
        members.iter().filter_map(|(name, bytes)| Some((name.strip_prefix(&prefix)?, bytes.clone())));
    flatten::flatten(
        &Pickle::read(&mut Cursor::new(&description))?,
        Storages::new(stored.collect(), is_big_endian),
    )
}

pub(crate) fn is_older_form(bytes: &[u8]) -> bool {
    // Before the number come the protocol and, from protocol 4 on, a frame's length.
    let is_at = |start: usize| bytes.get(start..).is_some_and(|rest| rest.starts_with(OLDER_MAGIC));
    is_at(2) || is_at(11) || bytes.starts_with(OLDER_MAGIC_AS_TEXT)
}

/// Five pickles, then each storage as a count and that many little-endian elements.
pub(crate) fn read_older_form(file: &FileBytes) -> Result<Content> {
    let cursor = &mut Cursor::new(file);
    // The magic number, a version that never changed, and facts about the writer's machine.
    (0..3).try_for_each(|_| Pickle::read(cursor).map(drop))?;
    let (description, keys) = (Pickle::read(cursor)?, Pickle::read(cursor)?);

    let mut dtypes = HashMap::new();
    for object in &description.objects {
        if let Object::Persistent(id) = *object
            && description.items(id).first() == Some(&Value::Text("storage"))
        {
            let StorageId { key, dtype, .. } = StorageId::parse(&description, id)?;
            dtypes.entry(key).or_insert(dtype);
        }
    }
    let (mut stored, mut position) = (HashMap::new(), cursor.position());
    for &key in keys.items(keys.root) {
        let Value::Text(key) = key else { return Err(damaged("the list of storages is damaged")) };
        let dtype =
            dtypes.get(key).ok_or_else(|| damaged(format!("no tensor has the storage {}", quoted(key))))?;
        let length = file[position..].split_first_chunk().and_then(|(count, rest)| {
            let length = usize::try_from(u64::from_le_bytes(*count)).ok()?.checked_mul(dtype.size())?;
            (length <= rest.len()).then_some(length)
        });
        let length = length.ok_or_else(|| damaged("the file ends inside a storage; was it cut off?"))?;
        stored.insert(key, file.part(position + 8..position + 8 + length));
        position += 8 + length;
    }
    flatten::flatten(&description, Storages::new(stored, false))
}
