//! Batches without padding: sequences lie end to end, and attention stays within each.

use std::iter;

use tallow_core::{DType, Dim, Result, Tensor, Tree};

use super::Encoder;
use crate::Tokens;
use crate::errors::invalid;

/// The most tokens that run together, so that activations stay in cache and memory stays flat.
const TOKEN_BUDGET: usize = 1024;

/// Sequences laid end to end as the input of [`Encoder::forward`]. Made by [`Encoder::batch`].
///
/// It holds only tensors, so one shapeless trace serves every batch. Their names are `tokens.*`, with an
/// element for each token, and `boundaries`, with one more than there are sequences.
#[derive(Tree, Clone)]
pub struct TokenBatch {
    #[tree(rename = "tokens.ids")]
    pub(super) ids: Tensor,
    #[tree(rename = "tokens.type_ids")]
    pub(super) type_ids: Tensor,
    #[tree(rename = "tokens.positions")]
    pub(super) positions: Tensor,
    pub(super) boundaries: Tensor,
    /// How many tokens at the start of each sequence are a prompt's.
    pub(crate) prompt_tokens: Tensor,
}

impl TokenBatch {
    /// For each sequence, the row of the encoder's output at which it starts, and the row after its last.
    pub fn spans(&self) -> (Tensor, Tensor) {
        let (boundaries, sequences) = (self.boundaries.cast(DType::I64), self.boundaries.dim(0) - 1);
        (boundaries.narrow(0, 0, sequences), boundaries.narrow(0, 1, sequences))
    }

    pub(crate) fn after_prompt(self, prompt_tokens: usize) -> Self {
        Self { prompt_tokens: Tensor::new(prompt_tokens as i64), ..self }
    }
}

impl Encoder {
    /// Lays `sequences` end to end for [`forward`](Self::forward).
    pub fn batch(&self, sequences: &[Tokens]) -> Result<TokenBatch> {
        if sequences.is_empty() {
            return Err(invalid("a batch needs at least one sequence"));
        }
        let (mut ids, mut type_ids, mut positions, mut offsets) = (vec![], vec![], vec![], vec![0]);
        for sequence in sequences {
            self.check(sequence)?;
            ids.extend(&sequence.ids);
            if self.config.token_types() > 1 {
                type_ids.extend(&sequence.type_ids);
            }
            type_ids.resize(ids.len(), 0);
            positions.extend(number_positions(&sequence.ids, self.config.position_origin()));
            offsets.push(ids.len());
        }
        Ok(TokenBatch {
            ids: vector(ids),
            type_ids: vector(type_ids),
            positions: vector(positions),
            boundaries: vector(offsets.iter().map(|&offset| offset as u32).collect()),
            prompt_tokens: Tensor::new(0i64),
        })
    }

    fn check(&self, Tokens { ids, type_ids, .. }: &Tokens) -> Result<()> {
        let (length, limit, vocabulary) = (ids.len(), self.max_length(), self.config.fields.vocab_size);
        let cause = if !(1..=limit).contains(&length) {
            format!("a sequence has {length} tokens, and the model takes 1 to {limit}")
        } else if type_ids.len() != length {
            format!("a sequence has {length} tokens but {} type ids", type_ids.len())
        } else if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
            format!("token id {id} is outside the model's vocabulary of {vocabulary}")
        } else {
            return Ok(());
        };
        Err(invalid(cause))
    }
}

/// Groups consecutive sequences within the token budget, drawing them only as they are needed.
pub(crate) fn sub_batches(
    sequences: impl Iterator<Item = Result<Tokens>>,
) -> impl Iterator<Item = Result<Vec<Tokens>>> {
    let mut sequences = sequences.peekable();
    iter::from_fn(move || {
        let mut tokens = 0;
        let mut fits = |next: &Result<Tokens>| {
            let is_first = tokens == 0;
            tokens += next.as_ref().map_or(0, |sequence| sequence.ids.len());
            is_first || tokens <= TOKEN_BUDGET
        };
        sequences.peek()?;
        Some(iter::from_fn(|| sequences.next_if(&mut fits)).collect())
    })
}

fn vector(values: Vec<u32>) -> Tensor {
    let len = values.len();
    Tensor::from_vec(values, [len])
}

/// BERT counts from 0. RoBERTa counts on from the id of its padding token, which it doesn't count.
fn number_positions(ids: &[u32], origin: Option<u32>) -> impl Iterator<Item = u32> {
    ids.iter().scan(origin.map_or(0, |padding| padding + 1), move |next, &id| {
        if Some(id) == origin {
            return Some(id);
        }
        *next += 1;
        Some(*next - 1)
    })
}

/// MPNet's bucket for each distance from `1 - tokens` to `tokens - 1`.
pub(super) fn distance_buckets(tokens: Dim) -> Tensor {
    let near = vector((-FARTHEST..=FARTHEST).map(distance_bucket).collect());
    near.take(&(Tensor::range(1 - tokens, tokens, 1).clip(-FARTHEST, FARTHEST) + FARTHEST), 0)
}

/// All greater distances share this one's bucket.
const FARTHEST: i64 = 128;

/// MPNet's bucket for a key `distance` places after its query. Each direction has 16: eight for exact
/// distances, then two for each doubling.
fn distance_bucket(distance: i64) -> u32 {
    let size = distance.unsigned_abs() as u32;
    let bucket = if size < 8 { size } else { (2 + (size * size).ilog2()).min(15) };
    if distance > 0 { 16 + bucket } else { bucket }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sub_batches_keep_the_order_and_the_budget() {
        let half = TOKEN_BUDGET / 2;
        let lengths = [half, half, 1, TOKEN_BUDGET + 1, 2, 3];
        let sequences = lengths.into_iter().map(|length| Ok(Tokens::from(vec![0; length])));
        let lengths_of = |batch: Result<Vec<Tokens>>| batch.unwrap().iter().map(|s| s.ids.len()).collect();
        let batches: Vec<Vec<usize>> = sub_batches(sequences).map(lengths_of).collect();
        assert_eq!(batches, [vec![half, half], vec![1], vec![TOKEN_BUDGET + 1], vec![2, 3]]);
    }
}
