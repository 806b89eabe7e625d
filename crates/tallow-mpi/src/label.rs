//! What a rank says that it is doing, and how two such statements differ.

use crate::Result;

/// What all the ranks in a collective must agree on.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The ranks in the world that take part, in rising order. This one is among them.
    pub members: &'a [usize],
    /// The operation with its attributes, in one line.
    pub operation: &'a str,
    /// The name of the elements' type.
    pub dtype: &'a str,
    /// The size of each axis.
    pub shape: &'a [usize],
}

/// A line for each field of a [`Call`], and then the sender's failure if it has one.
#[derive(PartialEq)]
pub(crate) struct Label(String);

const FIELDS: [&str; 4] = ["the operation", "the group", "the dtype", "the shape"];

impl Label {
    pub fn new(Call { members, operation, dtype, shape }: Call, world_size: usize) -> Label {
        let group =
            if members.len() == world_size { "all ranks".into() } else { format!("ranks {members:?}") };
        Label(format!("{operation}\n{group}\n{dtype}\n{shape:?}"))
    }

    pub fn with_failure(&self, cause: &str) -> Label {
        Label(format!("{}\n{cause}", self.0))
    }

    /// The bytes of a letter with this label.
    pub fn seal(&self, data: &[u8]) -> Vec<u8> {
        [&(self.0.len() as u64).to_le_bytes(), self.0.as_bytes(), data].concat()
    }

    /// A letter's label and data.
    pub fn open(letter: &[u8]) -> (Label, &[u8]) {
        let (length, rest) = letter.split_first_chunk().expect("every letter was sealed");
        let (label, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        (Label(String::from_utf8_lossy(label).into_owned()), data)
    }

    fn field(&self, index: usize) -> Option<&str> {
        self.0.splitn(FIELDS.len() + 1, '\n').nth(index)
    }

    /// Whether both are for the same operation among the same ranks, whatever their data.
    pub fn is_step_of(&self, other: &Label) -> bool {
        (0..2).all(|index| self.field(index) == other.field(index))
    }

    fn describe(&self) -> String {
        let [operation, group, dtype, shape] =
            [0, 1, 2, 3].map(|index| self.field(index).unwrap_or_default());
        let data = if dtype.is_empty() { String::new() } else { format!(" of {dtype}{shape}") };
        format!("{operation}{data} on {group}")
    }

    /// Passes if `theirs`, from the rank `peer`, says the same as this label of `rank`.
    pub fn check(&self, rank: usize, theirs: &Label, peer: usize) -> Result<()> {
        if let Some(cause) = theirs.field(FIELDS.len()) {
            return Err(format!("rank {peer} failed: {cause}"));
        }
        let Some(field) = (0..FIELDS.len()).find(|&index| self.field(index) != theirs.field(index)) else {
            return Ok(());
        };
        let mut sides = [(rank, self.describe()), (peer, theirs.describe())];
        sides.sort();
        let [(first, one), (second, other)] = sides;
        Err(format!(
            "the ranks disagree on {}: rank {first} is at {one}, but rank {second} at {other}",
            FIELDS[field]
        ))
    }
}
