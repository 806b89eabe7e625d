//! Feeding a chain's program from arrays of any layout and dtype.

use std::cell::RefCell;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;
use tallow_kernels::chain::{Input, MAX_OPERANDS};
use tallow_kernels::pool::{self, MAX_SLICES, for_each_piece};

use super::super::TASK_ELEMENTS;
use super::super::lanes::{BLOCK, Reader, store};
use super::super::reduce::{Blocks, reduce_blocks};
use super::Chain;
use crate::array::{Array, Layout};
use crate::backend::Inputs;
use crate::per_axis::PerAxis;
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
    feeds: SmallVec<[Feed<'a>; MAX_OPERANDS]>,
}

/// The first input that has every element, whose order in memory the others follow.
fn leader(inputs: &[Array]) -> &Layout {
    let is_whole = |x: &&Array| x.shape().iter().eq(inputs[0].shape()) && !x.layout.is_broadcast();
    &inputs.iter().find(is_whole).unwrap_or(&inputs[0]).layout
}

impl Chain {
    /// Appends the results to `outputs`. Each takes over an input's buffer if it can.
    ///
    /// The first input has the shape that is computed over. Each of the others has that too, or one element.
    pub fn run(&self, inputs: &mut Inputs, outputs: &mut Inputs) -> Result<()> {
        if let Some(reduce) = &self.reduction {
            let (inputs, fed) = (&*inputs, &mut Fed::new(self));
            let reduced = reduce_blocks(reduce, leader(inputs), move |order| {
                fed.feed(inputs, Some(order).filter(|order| !order.is_sorted()), &[]);
                fed
            });
            outputs.push(reduced?);
            return Ok(());
        }
        let leader = leader(inputs);
        let order = (!leader.is_broadcast() && leader.dense_range().is_none()).then(|| leader.memory_order());
        if let Some(order) = &order {
            let of_full_rank = inputs.iter_mut().filter(|x| x.layout.rank() == order.len());
            of_full_rank.for_each(|x| x.layout = x.layout.select(order.iter().copied()));
        }
        let (shape, count) = (PerAxis::from_slice(inputs[0].shape()), inputs[0].count());
        let mut overwritten = SmallVec::<[Option<usize>; MAX_SLICES]>::new();
        for (output, &(dtype, _)) in self.outputs.iter().enumerate() {
            let can_reuse = |&input: &usize| {
                let x = &inputs[input];
                (dtype, x.dtype) == (DType::F32, DType::F32)
                    && self.program.can_overwrite(input, output)
                    && x.shape().iter().eq(&shape)
                    && x.is_writable()
            };
            let reused = (0..inputs.len()).find(can_reuse);
            overwritten.push(reused);
            outputs.push(match reused {
                Some(input) => inputs[input].take(),
                None => Array::stale(dtype, &shape)?,
            });
        }
        if count > 0 {
            let mut fed = Fed::new(self);
            fed.feed(inputs, None, &overwritten);
            let mut targets: SmallVec<[&mut [u8]; MAX_SLICES]> =
                outputs.iter_mut().map(Array::elements_mut).collect();
            for_each_piece(&mut targets, count, self.piece(count), |start, targets| fed.fill(start, targets));
        }
        if let Some(order) = &order {
            outputs.iter_mut().for_each(|output| output.layout = output.layout.unselect(order));
        }
        Ok(())
    }

    /// How many of `count` elements one task computes.
    fn piece(&self, count: usize) -> usize {
        // A longer program is worth sharing sooner. Starting one takes a while, so a long run has long pieces.
        let least = 2 * TASK_ELEMENTS / self.names.len().clamp(1, 8);
        if count < 2 * least {
            count
        } else {
            least.max(count / (16 * pool::threads())).next_multiple_of(BLOCK)
        }
    }
}

impl<'a> Fed<'a> {
    /// It is large, so it is filled where it stands.
    #[inline]
    fn new(chain: &'a Chain) -> Self {
        Fed { chain, feeds: SmallVec::new() }
    }

    /// `order` is for the inputs' axes. `overwritten` has, for each output, the input whose buffer it took.
    fn feed(&mut self, inputs: &'a [Array], order: Option<&[usize]>, overwritten: &[Option<usize>]) {
        for (index, x) in inputs.iter().enumerate() {
            let output = overwritten.iter().position(|&input| input == Some(index));
            self.feeds.push(match (output, x.dtype, order) {
                (Some(output), ..) => Feed::Direct(Input::Output(output)),
                (_, DType::F32, _) if x.layout.is_uniform() => {
                    Feed::Direct(Input::Splat(x.data()[x.layout.offset]))
                }
                _ if x.layout.is_uniform() => {
                    let mut element = [0.0];
                    Reader::new(x, &x.layout).load(0, &mut element);
                    Feed::Direct(Input::Splat(element[0]))
                }
                (_, DType::F32, None) if let Some(all) = x.as_dense() => Feed::Direct(Input::Slice(all)),
                (.., None) => Feed::Gathered(Reader::new(x, &x.layout)),
                (.., Some(order)) => Feed::Gathered(Reader::new(x, &x.layout.select(order.iter().copied()))),
            });
        }
    }

    /// Computes the elements from `start` on.
    fn fill(&self, start: usize, targets: &mut [&mut [u8]]) {
        let dtypes = || self.chain.outputs.iter().map(|output| output.0);
        let length = targets[0].len() / self.chain.outputs[0].0.size();
        let gathered = self.feeds.iter().filter(|feed| matches!(feed, Feed::Gathered(_))).count();
        let converted = dtypes().filter(|&dtype| dtype != DType::F32).count();
        if gathered + converted == 0 {
            let mut results: SmallVec<[&mut [f32]; MAX_SLICES]> = SmallVec::new();
            targets.iter_mut().for_each(|target| results.push(cast_slice_mut(target)));
            return self.run_program(start, &mut [], &mut results);
        }
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.resize(scratch.len().max(gathered + converted), [0.0; BLOCK]);
            let (for_inputs, for_outputs) = scratch.split_at_mut(gathered);
            for done in (0..length).step_by(BLOCK) {
                let (count, mut spare) = (BLOCK.min(length - done), for_outputs.iter_mut());
                let mut results: SmallVec<[&mut [f32]; MAX_SLICES]> = SmallVec::new();
                for (target, dtype) in targets.iter_mut().zip(dtypes()) {
                    results.push(match (dtype != DType::F32).then(|| spare.next()).flatten() {
                        Some(spare) => &mut spare[..count],
                        None => &mut cast_slice_mut(target)[done..][..count],
                    });
                }
                self.run_program(start + done, for_inputs, &mut results);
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

    fn run_program(&self, start: usize, scratch: &mut [[f32; BLOCK]], results: &mut [&mut [f32]]) {
        let (count, mut scratch) = (results[0].len(), scratch.iter_mut());
        let mut inputs = SmallVec::<[Input; MAX_OPERANDS]>::new();
        for feed in &self.feeds {
            inputs.push(match feed {
                Feed::Direct(Input::Slice(all)) => Input::Slice(&all[start..][..count]),
                Feed::Direct(input) => *input,
                Feed::Gathered(reader) => {
                    Input::Slice(scratch.next().map_or(&[], |block| reader.view(start, &mut block[..count])))
                }
            });
        }
        inputs.extend(self.chain.numbers.iter().chain(&[0.0]).map(|&number| Input::Splat(number)));
        self.chain.program.run(&inputs, results);
    }
}

impl Blocks<f32> for &mut Fed<'_> {
    fn block<'b>(&'b self, start: usize, scratch: &'b mut [f32]) -> &'b [f32] {
        self.fill(start, &mut [cast_slice_mut(scratch)]);
        scratch
    }
}
