//! One way in and out for every format that holds tensors.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Tree, Weight};

use crate::archive::{Archive, END_MARK};
use crate::content::Content;
use crate::elements::by_name;
use crate::parse::{damaged, unsupported};
use crate::{AtomicFile, FileBytes, Gguf, GgufValue, gguf, npy, pytorch, safetensors};

/// A format that holds tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileFormat {
    /// Hugging Face's format.
    Safetensors,
    /// llama.cpp's format, the only one that holds quantized tensors.
    Gguf,
    /// One NumPy array.
    Npy,
    /// An archive of NumPy arrays.
    Npz,
    /// What `torch.save` writes. It can only be read.
    PyTorch,
}

impl FileFormat {
    /// The format that saving to `path` writes, which its extension names.
    pub fn for_saving(path: impl AsRef<Path>) -> Result<Self> {
        let extension = path.as_ref().extension().unwrap_or_default();
        let writable = [Self::Safetensors, Self::Gguf, Self::Npy, Self::Npz];
        writable.into_iter().find(|format| extension.eq_ignore_ascii_case(format.name())).ok_or_else(|| {
            let cause =
                "the name must end in .safetensors, .gguf, .npy or .npz, which are the formats to write";
            Error::new(ErrorKind::InvalidInput, cause).context(path.as_ref().display())
        })
    }

    /// `safetensors`, `gguf`, `npy`, `npz` or `pytorch`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Gguf => "gguf",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::PyTorch => "pytorch",
        }
    }

    /// Whether the format has this dtype. One that it lacks is saved as a wider one, if there is any.
    pub fn holds(self, dtype: DType) -> bool {
        match self {
            Self::Gguf => gguf::DTYPES.iter().any(|pair| pair.1 == dtype),
            Self::Npy | Self::Npz => dtype != DType::BF16,
            Self::Safetensors | Self::PyTorch => true,
        }
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The content of a file of any [`FileFormat`]. Where the format allows, its tensors share the file's bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WeightFile {
    /// The format that it was read from.
    pub format: FileFormat,
    /// GGUF's values, the strings of safetensors, or the numbers and strings in a PyTorch checkpoint.
    pub metadata: BTreeMap<String, GgufValue>,
    /// The tensors by name, with nested names joined by dots. One with no name takes the file's stem.
    pub tensors: BTreeMap<String, Weight>,
}

/// Maps the file at `path`, whose content tells its format. The parts of a split GGUF file are all read.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use tallow_core::*;
/// # use tallow_io as io;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("arrays.npz");
/// io::save(&path, &BTreeMap::from([("w".to_string(), Tensor::arange(3))]))?;
/// let file = io::load(&path)?;
/// assert_eq!(file.format, io::FileFormat::Npz);
/// assert_eq!(file.tensors["w"].to_tensor().to_vec::<i64>()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<WeightFile> {
    WeightFile::read_with(&FileBytes::open(&path)?, || Gguf::open(&path))
}

/// Saves a model, a map of tensors or any other tree in the format that the extension of `path` names.
///
/// Absent gradients are left out. [`WeightFile::save`] says what becomes of the types that a format lacks.
pub fn save(path: impl AsRef<Path>, tensors: &(impl Tree + ?Sized)) -> Result<()> {
    let (path, mut named) = (path.as_ref(), Weight::named_in(tensors));
    named.retain(|(_, weight)| !weight.as_dense().is_some_and(Tensor::is_absent));
    let tensors = by_name(named).map_err(|error| error.context(path.display()))?;
    WeightFile { format: FileFormat::for_saving(path)?, metadata: BTreeMap::new(), tensors }.save(path)
}

impl WeightFile {
    /// Like [`load`], for a file that may be in memory and isn't split.
    pub fn read(file: &FileBytes) -> Result<Self> {
        Self::read_with(file, || Gguf::read(file))
    }

    /// `read_gguf` knows where the other parts of a split file are.
    pub(crate) fn read_with(file: &FileBytes, read_gguf: impl FnOnce() -> Result<Gguf>) -> Result<Self> {
        let (format, content) = content(file, || read_gguf().map(Content::from))?;
        let Gguf { metadata, tensors } = content.loaded(file)?;
        Ok(Self { format, metadata, tensors })
    }

    /// Writes the format that the extension of `path` names, a tensor at a time. The file is replaced in one
    /// step, so it may be the one that was read.
    ///
    /// Outside GGUF, quantized tensors become `f32`. Safetensors holds metadata as strings, with JSON for
    /// other values, and NumPy's formats hold none. A `.npy` file takes exactly one tensor.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let (path, format) = (path.as_ref(), FileFormat::for_saving(&path)?);
        if format == FileFormat::Gguf {
            return Gguf::new(self.metadata, self.tensors).save(path);
        }
        let mut tensors: BTreeMap<_, _> =
            self.tensors.into_iter().map(|(name, weight)| (name, weight.to_tensor())).collect();
        let mut file = AtomicFile::create(path)?;
        let written = match (format, tensors.len()) {
            (FileFormat::Npy, 1) if let Some((_, only)) = tensors.pop_first() => {
                npy::write_array(only, &mut file)
            }
            (FileFormat::Npy, count) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("a .npy file holds one tensor, not {count}; use .npz"),
            )),
            (FileFormat::Npz, _) => npy::write_archive(tensors, &mut file),
            _ => {
                let mut strings: BTreeMap<_, _> =
                    self.metadata.into_iter().map(|(key, value)| (key, as_text(value))).collect();
                if self.format == FileFormat::PyTorch {
                    // transformers looks for this mark.
                    strings.entry("format".into()).or_insert("pt".into());
                }
                safetensors::write(tensors, &strings, &mut file)
            }
        };
        written.map_err(|error| error.context(path.display()))?;
        file.commit()
    }
}

fn as_text(value: GgufValue) -> String {
    if let GgufValue::String(text) = value { text } else { serde_json::to_string(&value).unwrap_or_default() }
}

/// Tells the format from the first bytes. `read_gguf` knows where the other parts of a split file are.
pub(crate) fn content(
    file: &FileBytes,
    read_gguf: impl FnOnce() -> Result<Content>,
) -> Result<(FileFormat, Content)> {
    file.refuse_stand_in()?;
    if file.starts_with(gguf::MAGIC) {
        return Ok((FileFormat::Gguf, read_gguf()?));
    }
    let Some((format, mut content)) = read_dense(file).map_err(|error| error.context(file.name()))? else {
        let strings = safetensors::read_safetensors_metadata(file)?;
        let metadata = strings.into_iter().map(|(key, text)| (key, text.into())).collect();
        return Ok((
            FileFormat::Safetensors,
            Content { metadata, ..Content::dense(safetensors::find_tensors(file)?) },
        ));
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
