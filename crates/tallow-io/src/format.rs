//! The formats that hold tensors.

use std::fmt;
use std::path::Path;

use tallow_core::{DType, Error, ErrorKind, Result};

use crate::gguf;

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
