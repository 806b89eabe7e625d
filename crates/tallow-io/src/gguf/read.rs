//! Reading one GGUF file.

use std::collections::BTreeMap;

use tallow_core::{DType, QTensor, QType, Result, Weight};

use super::value::Field;
use super::{ALIGNMENT_KEY, DEFAULT_ALIGNMENT, DTYPES, GgufValue, MAGIC};
use crate::FileBytes;
use crate::content::{Content, Found, Unreadable};
use crate::parse::{AXES_LIMIT, Cursor, bytes_of, damaged, in_tensor, past_the_end, quoted, unsupported};

/// GGML's other types: those for activations, those too new to check against a reference, and retired ones.
const REFUSED_TYPES: &[(u32, &str)] = &[
    (4, "Q4_2"),
    (5, "Q4_3"),
    (9, "Q8_1"),
    (15, "Q8_K"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (36, "IQ4_NL_4_4"),
    (37, "IQ4_NL_4_8"),
    (38, "IQ4_NL_8_8"),
    (41, "Q1_0"),
    (42, "Q2_0"),
];

/// What the header says of a tensor.
struct Entry {
    name: String,
    shape: Vec<usize>,
    type_id: u32,
    offset: u64,
}

pub(super) fn read(file: &FileBytes) -> Result<Content> {
    file.refuse_stand_in()?;
    parse(file).map_err(|error| error.context(file.name()))
}

fn parse(file: &FileBytes) -> Result<Content> {
    let cursor = &mut Cursor::new(file);
    if cursor.take(4)? != MAGIC {
        return Err(damaged("not a GGUF file"));
    }
    match u32::read(cursor, 0)? {
        2 | 3 => {}
        swapped if (1..=3).contains(&swapped.swap_bytes()) => return Err(unsupported("big-endian GGUF")),
        version => return Err(unsupported(format_args!("GGUF version {version}"))),
    }
    let (tensor_count, value_count) = (cursor.unsigned(8)?, cursor.unsigned(8)?);

    let mut metadata = BTreeMap::new();
    for _ in 0..cursor.expect(value_count, String::LEAST_BYTES + GgufValue::LEAST_BYTES)? {
        let key = String::read(cursor, 0)?;
        let value = GgufValue::read(cursor, 0).map_err(|error| error.context(quoted(&key)))?;
        if metadata.contains_key(&key) {
            return Err(damaged(format!("the key {} appears twice", quoted(&key))));
        }
        metadata.insert(key, value);
    }
    let mut entries = BTreeMap::new();
    for _ in 0..cursor.expect(tensor_count, 24)? {
        let entry = Entry::read(cursor)?;
        if let Some(twin) = entries.insert(entry.name.clone(), entry) {
            return Err(in_tensor(&twin.name)(damaged("the name appears twice")));
        }
    }

    let alignment = match metadata.get(ALIGNMENT_KEY).map(GgufValue::as_u64) {
        None => DEFAULT_ALIGNMENT as u64,
        Some(Some(alignment @ 1..=0xffff_ffff)) => alignment,
        Some(_) => return Err(damaged(format!("`{ALIGNMENT_KEY}` isn't a positive 32-bit integer"))),
    };
    let data = (cursor.position() as u64).next_multiple_of(alignment);
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_by_key(|entry| entry.offset);
    let (mut tensors, mut taken) = (BTreeMap::new(), 0);
    for entry in entries {
        let weight = entry.map(file, data, &mut taken).map_err(in_tensor(&entry.name))?;
        tensors.insert(entry.name, weight);
    }
    Ok(Content { metadata, tensors })
}

impl Entry {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        let (name, rank) = (String::read(cursor, 0)?, cursor.unsigned(4)?);
        if rank > AXES_LIMIT as u64 {
            return Err(in_tensor(&name)(damaged(format!(
                "{rank} axes are more than the limit of {AXES_LIMIT}"
            ))));
        }
        let size = |_| Ok(usize::try_from(cursor.unsigned(8)?).unwrap_or(usize::MAX));
        let mut shape = (0..rank).map(size).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok(Self { name, shape, type_id: u32::read(cursor, 0)?, offset: cursor.unsigned(8)? })
    }

    /// `data` is where offsets count from, and `taken` is where the tensor before this one ends.
    fn map(&self, file: &FileBytes, data: u64, taken: &mut usize) -> Result<Found<Weight>> {
        let mut mapped = |dtype: DType, shape: &[usize]| {
            let start = usize::try_from(data.saturating_add(self.offset)).unwrap_or(usize::MAX);
            let range = match bytes_of(shape, dtype.size()).and_then(|length| start.checked_add(length)) {
                Some(end) if end == start => 0..0,
                Some(end) if end <= file.len() && start >= *taken => start..end,
                Some(end) if end <= file.len() => return Err(damaged("its bytes overlap another tensor's")),
                _ => return Err(past_the_end()),
            };
            *taken = range.end.max(*taken);
            file.part(range).tensor(dtype, shape)
        };
        if let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == self.type_id) {
            return Ok(Ok(mapped(dtype, &self.shape)?.into()));
        }
        let Some(qtype) = QType::from_ggml_id(self.type_id) else {
            let name = REFUSED_TYPES.iter().find(|pair| pair.0 == self.type_id).map(|pair| pair.1.to_owned());
            let (type_name, shape) = (name.unwrap_or(self.type_id.to_string()), self.shape.clone());
            return Ok(Err(Unreadable { described: format!("GGML's type {type_name}"), type_name, shape }));
        };
        let mut stored = self.shape.clone();
        match stored.last_mut() {
            Some(row) if row.is_multiple_of(qtype.block_len()) => {
                *row = (*row / qtype.block_len()).saturating_mul(qtype.block_bytes());
            }
            _ => return Err(damaged(format!("the rows of {:?} aren't whole {qtype} blocks", self.shape))),
        }
        Ok(Ok(QTensor::from_blocks(mapped(DType::U8, &stored)?, qtype, &self.shape)?.into()))
    }
}
