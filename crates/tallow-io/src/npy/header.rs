//! The start of a `.npy` file: a magic string, a version, a length, and a Python dictionary as text.

use tallow_core::{DType, Result};

use crate::content::{Found, Unreadable};
use crate::parse::{AXES_LIMIT, Cursor, damaged, quoted, unsupported};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// Written headers are a multiple of this, so a matrix's is as long whatever its sizes.
const ALIGNMENT: usize = 128;

/// NumPy itself reads 10,000 bytes.
const LENGTH_LIMIT: usize = 1 << 20;

/// Stands for the list of fields that describes a record.
const STRUCTURED: &str = "structured";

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
        let unsupported = || unsupported(format_args!("dtype {} in NumPy", self.dtype));
        let code = CODES.iter().find(|pair| pair.1 == self.dtype).ok_or_else(unsupported)?.0;
        let sizes = self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let comma = if self.shape.len() == 1 { "," } else { "" };
        let order = if self.dtype.size() == 1 { '|' } else { '<' };
        let fields =
            format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
        let prefix = MAGIC.len() + 4;
        let length = (prefix + fields.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
        let text = format!("{fields:<0$}\n", length - 1);
        Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
    }

    /// The header, and where the elements start.
    pub fn parse(file: &[u8]) -> Result<Found<(Header, usize)>> {
        if file.starts_with(b"PK") {
            return Err(damaged("this is an archive such as .npz, not one .npy array"));
        }
        let mut cursor = Cursor::new(file);
        let text = match (cursor.take(MAGIC.len() as u64)?, cursor.array()?) {
            (MAGIC, [1, _]) => cursor.counted(2)?,
            (MAGIC, [2 | 3, _]) => cursor.counted(4)?,
            (MAGIC, [version, _]) => return Err(unsupported(format_args!(".npy version {version}"))),
            _ => return Err(damaged("not a .npy file")),
        };
        if text.len() > LENGTH_LIMIT {
            return Err(damaged("the .npy header is over the limit of 1 MiB"));
        }
        let text: String = String::from_utf8_lossy(text).replace('"', "'").split_whitespace().collect();
        let field = |key: &str, open: &str, close: &[char]| {
            let value =
                text.split_once(&format!("'{key}':{open}")).and_then(|(_, rest)| rest.split_once(close));
            value.map(|pair| pair.0).ok_or_else(|| damaged(format!("the .npy header has no plain `{key}`")))
        };
        let sizes = field("shape", "(", &[')'])?.split_terminator(',');
        // Python 2 wrote long integers with a suffix.
        let shape = sizes.map(|size| size.trim_end_matches('L').parse()).collect::<Result<Vec<_>, _>>().ok();
        let shape = shape.filter(|shape| shape.len() <= AXES_LIMIT);
        let shape = shape
            .ok_or_else(|| damaged(format!("the .npy header's shape isn't up to {AXES_LIMIT} sizes")))?;
        let is_column_major = match field("fortran_order", "", &[',', '}'])? {
            order @ ("True" | "False") => order == "True",
            _ => return Err(damaged("the .npy header's order is neither True nor False")),
        };
        let descr = if text.contains("'descr':[") { STRUCTURED } else { field("descr", "'", &['\''])? };
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let Some(&(_, dtype)) = CODES.iter().find(|pair| pair.0 == code) else {
            let described = match code {
                STRUCTURED => "a structured dtype".into(),
                "O" => "an array of pickled Python objects".into(),
                _ => format!("dtype {}", quoted(descr)),
            };
            return Ok(Err(Unreadable { type_name: descr.into(), shape, described }));
        };
        let header = Header { dtype, shape, is_big_endian: descr.starts_with('>'), is_column_major };
        Ok(Ok((header, cursor.position())))
    }
}
