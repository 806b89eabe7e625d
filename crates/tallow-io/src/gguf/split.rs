//! Models that `gguf-split` has cut into parts, named `STEM-00001-of-00003.gguf` and so on.

use tallow_core::Result;

use super::GgufValue;
use super::read::read;
use crate::FileBytes;
use crate::content::Content;
use crate::parse::quoted;

pub(super) const KEYS: [&str; 3] = ["split.no", "split.count", "split.tensors.count"];

/// The stem, and which part of how many the name says that this is.
fn parse_name(name: &str) -> Option<(&str, u64, u64)> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    Some((stem, number.parse().ok()?, count.parse().ok()?))
}

/// Whether the name is that of a part other than the first.
pub(crate) fn is_later_part(name: &str) -> bool {
    parse_name(name).is_some_and(|(_, number, _)| number > 1)
}

/// The values of [`KEYS`], which leave the metadata.
fn take_keys(part: &mut Content) -> [Option<u64>; 3] {
    KEYS.map(|key| part.metadata.remove(key).as_ref().and_then(GgufValue::as_u64))
}

/// Reads `file`, whose name is `name`, together with the other parts that `open` finds by their names.
pub(super) fn read_parts(
    file: &FileBytes,
    name: &str,
    open: impl Fn(&str) -> Result<FileBytes>,
) -> Result<Content> {
    let mut given = read(file)?;
    let [_, Some(count @ 2..), total] = take_keys(&mut given) else { return Ok(given) };
    let Some((stem, ..)) = parse_name(name) else {
        return Err(file.damaged(format!(
            "this is one of {count} parts, which must lie side by side with names like NAME-00001-of-{count:05}.gguf"
        )));
    };
    let mut whole = Content::default();
    for index in 0..count {
        let file = open(&format!("{stem}-{:05}-of-{count:05}.gguf", index + 1))
            .map_err(|error| error.context(format_args!("part {} of {count}", index + 1)))?;
        let mut part = read(&file)?;
        if take_keys(&mut part) != [Some(index), Some(count), total] {
            return Err(file.damaged(format!("this isn't part {} of the same {count}", index + 1)));
        }
        if index == 0 {
            whole.metadata = part.metadata;
        }
        if let Some(name) = part.tensors.keys().find(|name| whole.tensors.contains_key(*name)) {
            return Err(file.damaged(format!("tensor {} is in an earlier part too", quoted(name))));
        }
        whole.tensors.extend(part.tensors);
    }
    match total {
        Some(total) if total != whole.tensors.len() as u64 => {
            Err(file.damaged(format!("the parts hold {} tensors, not {total}", whole.tensors.len())))
        }
        _ => Ok(whole),
    }
}
