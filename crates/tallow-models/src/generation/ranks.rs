//! Keeping the ranks of a sharded model at the same token. They get the same logits, so only choices need sharing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};

use tallow_core::{Error, ErrorKind, Group, Result, Tensor};

use super::{GenerationOptions, Start};

/// The options with one seed for all ranks, who must have been asked for the same.
pub(super) fn shared_options(
    options: &GenerationOptions,
    prompts: &[Start],
    group: &Group,
) -> Result<GenerationOptions> {
    let GenerationOptions { sampling, seed, max_tokens, stops, constraint, .. } = options;
    let tokens: Vec<_> = prompts.iter().map(|prompt| &prompt.tokens).collect();
    let request = (tokens, format!("{sampling:?}"), max_tokens, stops, constraint.is_some());
    let request = BuildHasherDefault::<DefaultHasher>::new().hash_one(request);
    let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
    let all = group.all_gather(&Tensor::new([seed, request]), 0).to_vec::<u64>()?;
    match all.chunks(2).position(|other| other[1] != all[1]) {
        Some(rank) => {
            let cause =
                format!("the ranks disagree: rank {rank} has another prompt or other options than rank 0");
            Err(Error::new(ErrorKind::Distributed, cause))
        }
        None => Ok(options.clone().seed(all[0])),
    }
}

/// For each flag, whether any rank has set it.
pub(super) fn on_any_rank(flags: Vec<bool>, group: &Group) -> Result<Vec<bool>> {
    if group.size() == 1 { Ok(flags) } else { group.all_max(&Tensor::new(&flags[..])).to_vec() }
}
