//! Pairs of texts from a tab-separated file, as editors and spreadsheets save one.

use std::fs;
use std::path::Path;

use tallow::{Error, Result};

use crate::invalid;

pub type Pair = [String; 2];

/// The names that data sets give the column of first texts, and that of second ones.
const COLUMNS: [&[&str]; 2] = [
    &["anchor", "query", "question", "sentence1", "text1"],
    &["positive", "answer", "passage", "document", "response", "sentence2", "text2"],
];
/// With one of these columns, some rows may be of texts that don't belong together.
const GRADES: [&str; 2] = ["label", "score"];

/// Remarks of a theatre's crew, each with its meaning in plain words.
pub fn built_in() -> Result<Vec<Pair>> {
    parse(include_str!("pairs.tsv"))
}

pub fn read(path: &Path) -> Result<Vec<Pair>> {
    let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
    decode(bytes).and_then(|text| parse(&text)).map_err(|error| error.context(path.display()))
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())
            .ok()
            .filter(|_| rest.is_empty())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| invalid("this isn't Unicode text; save it as UTF-8"))
}

fn parse(text: &str) -> Result<Vec<Pair>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
    let mut rows =
        lines.map(|(number, line)| (number, line.split('\t').map(unquoted).collect::<Vec<_>>())).peekable();
    let header = rows.peek().map(|(_, cells)| Header::find(cells)).transpose()?.flatten();
    let pair = |(number, mut cells): (usize, Vec<String>)| {
        if let Some(Header { places, width }) = header
            && cells.iter().skip(width).all(String::is_empty)
        {
            cells = places.iter().filter_map(|&place| cells.get(place).cloned()).collect();
        }
        cells.retain(|cell| !cell.is_empty());
        let found = cells.len();
        Pair::try_from(cells).map_err(|_| {
            invalid(format!("line {number} needs 2 texts with a tab between them, and has {found}"))
        })
    };
    let pairs: Vec<_> = rows.skip(header.iter().len()).map(pair).collect::<Result<_>>()?;
    if pairs.len() < 2 {
        return Err(invalid("training needs at least 2 pairs, to tell them apart"));
    }
    Ok(pairs)
}

/// A spreadsheet wraps some cells in quotes, and doubles the quotes inside them.
fn unquoted(cell: &str) -> String {
    match cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.replace("\"\"", "").contains('"') => inner.trim().replace("\"\"", "\""),
        _ => cell.trim().into(),
    }
}

/// A first line that names the columns.
#[derive(Clone, Copy)]
struct Header {
    places: [usize; 2],
    width: usize,
}

impl Header {
    fn find(cells: &[String]) -> Result<Option<Header>> {
        let place = |names: &[&str]| {
            cells.iter().position(|cell| names.contains(&&*cell.to_lowercase().replace(['_', ' '], "")))
        };
        let [Some(first), Some(second)] = COLUMNS.map(place) else { return Ok(None) };
        if let Some(grade) = place(&GRADES) {
            return Err(invalid(format!(
                "keep only the pairs that belong together, and remove the column {:?}",
                cells[grade]
            )));
        }
        Ok(Some(Header { places: [first, second], width: cells.len() }))
    }
}
