//! The start of a `.npy` file: a magic string, a version, a length, and a Python dictionary as text.

use tallow_core::{DType, Error, ErrorKind, Result};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Written headers are a multiple of this, so a matrix's is as long whatever its sizes.
const ALIGNMENT: usize = 128;

const CODES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
];

pub(super) struct Header {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub is_big_endian: bool,
    pub is_column_major: bool,
}

impl Header {
    pub fn new(dtype: DType, shape: Vec<usize>) -> Header {
        Header { dtype, shape, is_big_endian: false, is_column_major: false }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let unsupported = || Error::new(ErrorKind::Unsupported, format!("NumPy has no dtype {}", self.dtype));
        let code = CODES.iter().find(|pair| pair.1 == self.dtype).ok_or_else(unsupported)?.0;
        let sizes = self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let comma = if self.shape.len() == 1 { "," } else { "" };
        let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
        let prefix = MAGIC.len() + 4;
        let length = (prefix + fields.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
        let text = format!("{fields:<0$}\n", length - 1);
        Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
    }

    /// The header, and where the elements start.
    pub fn parse(file: &[u8]) -> Result<(Header, usize), String> {
        let (length, start) = match file.strip_prefix(MAGIC) {
            Some(&[1, _, a, b, ..]) => (usize::from(u16::from_le_bytes([a, b])), 10),
            Some(&[2 | 3, _, a, b, c, d, ..]) => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
            Some(_) => return Err("the .npy header is cut off, or of an unknown version".into()),
            None if file.starts_with(b"PK") => {
                return Err("this is an archive such as .npz, not one .npy array".into());
            }
            None => return Err("not a .npy file".into()),
        };
        let text = file[start..].get(..length).ok_or("the file ends inside its header; was it cut off?")?;
        let text: String = String::from_utf8_lossy(text).replace('"', "'").split_whitespace().collect();
        let field = |key: &str, open: &str, close: char| {
            let value =
                text.split_once(&format!("'{key}':{open}")).and_then(|(_, rest)| rest.split(close).next());
            value.ok_or_else(|| format!("the .npy header has no plain `{key}`"))
        };
        let descr = field("descr", "'", '\'')?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let dtype = CODES
            .iter()
            .find(|pair| pair.0 == code)
            .ok_or_else(|| format!("dtype {descr:.20} isn't supported"))?
            .1;
        let sizes = field("shape", "(", ')')?.split(',').filter(|size| !size.is_empty());
        // Python 2 wrote long integers with a suffix.
        let shape = sizes.map(|size| size.trim_end_matches('L').parse()).collect::<Result<_, _>>();
        let shape = shape.map_err(|_| "the .npy header's shape isn't a list of sizes")?;
        let is_column_major = field("fortran_order", "", ',')?.starts_with("True");
        Ok((Header { dtype, shape, is_big_endian: descr.starts_with('>'), is_column_major }, start + length))
    }
}
