//! Feeding a chain's program from arrays of any layout and dtype.

use std::cell::RefCell;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use tallow_kernels::chain::{Input, MAX_OPERANDS};
use tallow_kernels::pool::{MAX_SLICES, for_each_piece};

use super::super::TASK_ELEMENTS;
use super::super::lanes::{BLOCK, Reader, store};
use super::super::reduce::{Blocks, reduce_blocks};
use super::Chain;
use crate::array::{Array, Layout};
use crate::backend::Inputs;
use crate::shape::PerAxis;
use crate::{DType, Result};

thread_local! {
    /// A block for each input that has to be gathered and each output that has to be converted.
    static SCRATCH: RefCell<Vec<[f32; BLOCK]>> = const { RefCell::new(Vec::new()) };
}

/// How the program gets at one input.
enum Feed<'a> {
    Direct(Input<'a>),
    Gathered(Reader<'a>),
}

/// A chain with its inputs, all read in one order of their axes.
struct Fed<'a> {
    chain: &'a Chain,
    feeds: SmallVec<[Feed<'a>; 24]>,
}

/// The first input that has every element, whose order in memory the others follow.
fn leader(inputs: &[Array]) -> &Layout {
    &inputs.iter().find(|x| !x.layout.is_broadcast()).unwrap_or(&inputs[0]).layout
}

impl Chain {
    /// Appends the results to `outputs`. Each takes over an input's buffer if it can.
    pub fn run(&self, inputs: &mut Inputs, outputs: &mut Inputs) -> Result<()> {
        if let Some(reduce) = &self.reduction {
            outputs.push(reduce_blocks(reduce, leader(inputs), |order| self.fed(inputs, order, &[]))?);
            return Ok(());
        }
        let (rank, leader) = (inputs[0].layout.rank(), leader(inputs));
        let is_reordered = !leader.is_broadcast() && leader.dense_range().is_none();
        let order: PerAxis<usize> = if is_reordered { leader.memory_order() } else { (0..rank).collect() };
        if is_reordered {
            inputs.iter_mut().for_each(|x| x.layout = x.layout.select(order.iter().copied()));
        }
        let (shape, count) = (PerAxis::from_slice(inputs[0].shape()), inputs[0].count());
        let mut overwritten = SmallVec::<[Option<usize>; MAX_SLICES]>::new();
        for (output, &(dtype, _)) in self.outputs.iter().enumerate() {
            let can_reuse = |&input: &usize| {
                let x = &inputs[input];
                (dtype, x.dtype) == (DType::F32, DType::F32)
                    && x.is_writable()
                    && self.program.can_overwrite(input, output)
            };
            let reused = (0..inputs.len()).find(can_reuse);
            overwritten.push(reused);
            outputs.push(match reused {
                Some(input) => std::mem::replace(&mut inputs[input], Array::nothing()),
                None => Array::build(dtype, &shape, |_: &mut [u8]| ())?,
            });
        }
        if count > 0 {
            let fed = self.fed(inputs, &PerAxis::from_iter(0..rank), &overwritten);
            let mut targets: SmallVec<[&mut [u8]; MAX_SLICES]> =
                outputs.iter_mut().map(Array::elements_mut).collect();
            // A longer program is worth sharing sooner.
            let piece = (2 * TASK_ELEMENTS / self.names.len().clamp(1, 8)).next_multiple_of(BLOCK);
            for_each_piece(
                &mut targets,
                count,
                if count < 2 * piece { count } else { piece },
                |start, targets| fed.fill(start, targets),
            );
        }
        if is_reordered {
            let inverse = || (0..rank).filter_map(|axis| order.iter().position(|&at| at == axis));
            outputs.iter_mut().for_each(|output| output.layout = output.layout.select(inverse()));
        }
        Ok(())
    }

    /// `overwritten` has, for each output, the input whose buffer it took.
    fn fed<'a>(&'a self, inputs: &'a [Array], order: &[usize], overwritten: &[Option<usize>]) -> Fed<'a> {
        let feed = |(index, x): (usize, &'a Array)| {
            if let Some(output) = overwritten.iter().position(|&input| input == Some(index)) {
                return Feed::Direct(Input::Output(output));
            }
            match x.dtype {
                DType::F32 if x.layout.is_uniform() => Feed::Direct(Input::Splat(x.data()[x.layout.offset])),
                DType::F32 if order.is_sorted() && x.layout.dense_range().is_some() => {
                    Feed::Direct(Input::Slice(x.as_dense().unwrap_or_default()))
                }
                _ => Feed::Gathered(Reader::new(x, &x.layout.select(order.iter().copied()))),
            }
        };
        Fed { chain: self, feeds: inputs.iter().enumerate().map(feed).collect() }
    }
}

impl Fed<'_> {
    /// Computes the elements from `start` on.
    fn fill(&self, start: usize, targets: &mut [&mut [u8]]) {
        let dtypes = || self.chain.outputs.iter().map(|output| output.0);
        let length = targets[0].len() / self.chain.outputs[0].0.size();
        let gathered = self.feeds.iter().filter(|feed| matches!(feed, Feed::Gathered(_))).count();
        let converted = dtypes().filter(|&dtype| dtype != DType::F32).count();
        let block = if gathered + converted == 0 { length } else { BLOCK };
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.resize(scratch.len().max(gathered + converted), [0.0; BLOCK]);
            let (for_inputs, for_outputs) = scratch.split_at_mut(gathered);
            for done in (0..length).step_by(block) {
                let (count, mut spare) = (block.min(length - done), for_outputs.iter_mut());
                let mut results: SmallVec<[&mut [f32]; MAX_SLICES]> = SmallVec::new();
                for (target, dtype) in targets.iter_mut().zip(dtypes()) {
                    results.push(match (dtype != DType::F32).then(|| spare.next()).flatten() {
                        Some(spare) => &mut spare[..count],
                        None => &mut cast_slice_mut(target)[done..][..count],
                    });
                }
                self.chain.program.run(&self.inputs(start + done, count, for_inputs), &mut results);
                drop(results);
                let narrowed = targets.iter_mut().zip(dtypes()).filter(|(_, dtype)| *dtype != DType::F32);
                for ((target, dtype), result) in narrowed.zip(&*for_outputs) {
                    store(
                        &result[..count],
                        dtype,
                        &mut target[done * dtype.size()..][..count * dtype.size()],
                    );
                }
            }
        });
    }

    fn inputs<'b>(
        &'b self,
        start: usize,
        count: usize,
        scratch: &'b mut [[f32; BLOCK]],
    ) -> SmallVec<[Input<'b>; MAX_OPERANDS]> {
        let (mut inputs, mut scratch) = (SmallVec::new(), scratch.iter_mut());
        for feed in &self.feeds {
            inputs.push(match feed {
                Feed::Direct(Input::Slice(all)) => Input::Slice(&all[start..][..count]),
                Feed::Direct(input) => *input,
                Feed::Gathered(reader) => {
                    Input::Slice(scratch.next().map_or(&[], |block| reader.view(start, &mut block[..count])))
                }
            });
        }
        inputs.push(Input::Splat(0.0));
        inputs
    }
}

impl Blocks<f32> for Fed<'_> {
    fn block<'b>(&'b self, start: usize, scratch: &'b mut [f32]) -> &'b [f32] {
        self.fill(start, &mut [cast_slice_mut(scratch)]);
        scratch
    }
}
