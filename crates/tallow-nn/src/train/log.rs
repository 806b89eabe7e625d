//! The CSV log: a row for each metric of each step.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use csv::{ByteRecord, ReaderBuilder, Writer};
use tallow_core::{Error, ErrorKind, Result};
use tallow_io::AtomicFile;

const HEADER: [&str; 5] = ["step", "epoch", "split", "metric", "value"];

/// A spreadsheet reads a cell that starts with one of these as a formula, unless an apostrophe comes first.
/// The apostrophe is among them so that adding one can be undone.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '\t', '\r', '\n', '\''];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Split {
    Train,
    Validation,
}

impl Split {
    pub const ALL: [Split; 2] = [Split::Train, Split::Validation];

    pub fn name(self) -> &'static str {
        match self {
            Split::Train => "train",
            Split::Validation => "validation",
        }
    }
}

/// One value. Steps and epochs count from 1.
pub(super) struct Row<'a> {
    pub step: u64,
    pub epoch: u64,
    pub split: Split,
    pub metric: &'a str,
    pub value: f32,
}

impl Row<'_> {
    fn parse(record: &ByteRecord) -> Option<Row<'_>> {
        let field = |index| str::from_utf8(record.get(index)?).ok();
        let metric = field(3)?;
        Some(Row {
            step: field(0)?.parse().ok()?,
            epoch: field(1)?.parse().ok()?,
            split: Split::ALL.into_iter().find(|split| field(2) == Some(split.name()))?,
            metric: metric.strip_prefix('\'').unwrap_or(metric),
            value: field(4)?.parse().ok()?,
        })
    }

    fn write(&self, csv: &mut Writer<impl Write>) -> io::Result<()> {
        let Row { step, epoch, split, metric, value } = self;
        let metric = format!("{}{metric}", if metric.starts_with(FORMULA_STARTS) { "'" } else { "" });
        Ok(csv.write_record([
            &step.to_string(),
            &epoch.to_string(),
            split.name(),
            &metric,
            &format!("{value:?}"),
        ])?)
    }
}

pub(super) struct Log {
    csv: Writer<File>,
    path: PathBuf,
}

impl Log {
    /// Opens the log to go on after `step`. Earlier rows are shown to `replay`; later ones are dropped.
    pub fn resume(path: &Path, step: u64, mut replay: impl FnMut(&Row)) -> Result<Log> {
        let failed = |cause| Error::io(path, cause);
        let mut kept = Writer::from_writer(AtomicFile::create(path)?);
        kept.write_record(HEADER).map_err(|cause| failed(cause.into()))?;
        if path.exists() {
            let keep = |row: &Row| {
                replay(row);
                row.write(&mut kept)
            };
            read_up_to(File::open(path).map_err(failed)?, step, keep)
                .map_err(|error| error.context(path.display()))?;
        }
        kept.into_inner().map_err(|cause| failed(cause.into_error()))?.commit()?;
        let file = File::options().append(true).open(path).map_err(failed)?;
        Ok(Log { csv: Writer::from_writer(file), path: path.to_owned() })
    }

    /// Adds rows, which other programs can then read.
    pub fn append(&mut self, rows: &[Row]) -> Result<()> {
        let written =
            rows.iter().try_for_each(|row| row.write(&mut self.csv)).and_then(|()| self.csv.flush());
        written.map_err(|cause| Error::io(&self.path, cause))
    }

    /// Waits until the rows are on the disk.
    pub fn sync(&self) -> Result<()> {
        self.csv.get_ref().sync_data().map_err(|cause| Error::io(&self.path, cause))
    }
}

fn read_up_to(file: File, step: u64, mut keep: impl FnMut(&Row) -> io::Result<()>) -> Result<()> {
    let refuse =
        |cause: String| Err(Error::new(ErrorKind::Format, format!("{cause}; move the file away to go on")));
    let mut records =
        ReaderBuilder::new().has_headers(false).flexible(true).from_reader(file).into_byte_records();
    if records.next().transpose().map_err(io::Error::from)?.is_some_and(|header| header != HEADER[..]) {
        return refuse(format!("a training log starts with `{}`, and this doesn't", HEADER.join(",")));
    }
    while let Some(record) = records.next().transpose().map_err(io::Error::from)? {
        match Row::parse(&record) {
            Some(row) if row.step <= step => keep(&row)?,
            Some(_) => break,
            // A kill may have cut the last row short.
            None if records.next().is_none() => break,
            None => {
                return refuse(format!("line {} is damaged", record.position().map_or(0, |at| at.line())));
            }
        }
    }
    Ok(())
}
