//! Telling a file's format from its content, and handing it to that format's reader.

use std::path::Path;

use tallow_core::{Error, Result};

use crate::archive::{Archive, END_MARK};
use crate::content::Content;
use crate::parse::{damaged, unsupported};
use crate::{FileBytes, FileFormat, gguf, npy, pytorch, safetensors};

/// Tells the format from the first bytes. `read_gguf` knows where the other parts of a split file are.
pub(crate) fn content(
    file: &FileBytes,
    read_gguf: impl FnOnce(&FileBytes) -> Result<Content>,
) -> Result<(FileFormat, Content)> {
    file.refuse_stand_in()?;
    if file.starts_with(gguf::MAGIC) {
        return Ok((FileFormat::Gguf, read_gguf(file)?));
    }
    let Some((format, mut content)) = read_dense(file).map_err(|error| error.context(file.name()))? else {
        return Ok((FileFormat::Safetensors, safetensors::read_content(file)?));
    };
    if format != FileFormat::Npz
        && content.tensors.len() == 1
        && let Some(nameless) = content.tensors.remove("")
    {
        let stem = Path::new(file.name()).file_stem().unwrap_or_default();
        content.tensors.insert(stem.to_string_lossy().into_owned(), nameless);
    }
    Ok((format, content))
}

/// Reads NumPy's and PyTorch's formats, and gives `None` for safetensors.
fn read_dense(file: &FileBytes) -> Result<Option<(FileFormat, Content)>> {
    Ok(Some(if file.starts_with(npy::MAGIC) {
        (FileFormat::Npy, Content::dense([(String::new(), npy::read_array(file)?)]))
    } else if pytorch::is_older_form(file) {
        (FileFormat::PyTorch, pytorch::read_older_form(file)?)
    } else if safetensors::is_safetensors(file) {
        return Ok(None);
    } else if file.starts_with(b"PK\x03\x04") || file.starts_with(END_MARK) {
        let archive = Archive::open(file)?;
        match pytorch::folder_in(&archive) {
            Some(folder) => (FileFormat::PyTorch, pytorch::read_archive(archive, &folder)?),
            None if archive.names().next().is_none()
                || archive.names().any(|name| name.ends_with(".npy")) =>
            {
                (FileFormat::Npz, Content::dense(npy::read_archive(archive)?))
            }
            None => {
                return Err(damaged("this zip archive holds neither .npy arrays nor a PyTorch checkpoint"));
            }
        }
    } else {
        return Err(unknown(file));
    }))
}

/// Says what else the file seems to be.
fn unknown(file: &[u8]) -> Error {
    match file {
        _ if file.get(257..262) == Some(b"ustar") => {
            unsupported("a tar archive, such as PyTorch wrote until 2017,")
        }
        [0x80, 2..=5, .., b'.'] => unsupported("a plain pickle, which `torch.save` didn't write,"),
        [0x1f, 0x8b, ..] => damaged("the file is compressed with gzip; unpack it first"),
        [0x89, b'H', b'D', b'F', ..] => unsupported("HDF5"),
        [b'l' | b'f' | b't', b'm' | b'j', b'g', b'g', ..] => unsupported("GGML, the format before GGUF,"),
        [0, 0, 0, 0, 0, 0, 0, 0, ..] => damaged("the file starts with zeros; did its download finish?"),
        _ if file.len() < 24 => damaged("too short to be a weight file; was it cut off?"),
        _ => damaged("not a weight file: the formats to read are safetensors, GGUF, npy, npz and PyTorch's"),
    }
}
