//! Reverse mode: each entry's forward rule, transposed.

use std::marker::PhantomData;

use super::flat::watch;
use super::leaves::{derivatives_for, leaves, refilled, refilled_or_failed, returned_error};
use crate::error::{bail, ensure};
use crate::primitive::Transposition;
use crate::tensor::within;
use crate::trace::{Entry, Kind, Outputs, TensorMap, Tracing};
use crate::{Result, Tensor, Tree};

/// The gradient of `function` at `input`, with the structure of `input`. See [`value_and_grad`].
///
/// ```
/// # use tallow_core::*;
/// let slope = |x: &Tensor| grad(|x| x.sin(), x);
/// assert_eq!(slope(&Tensor::new(0.0f32)).item::<f32>()?, 1.0);
/// assert_eq!(grad(slope, &Tensor::new(0.0f32)).item::<f32>()?, 0.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn grad<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> X {
    gradient_of("grad", function, input).1
}

/// What `function` returns at `input`, and the gradient of its loss.
///
/// The loss is the first tensor returned, and has one element. Anything after it is passed through, so a
/// function can return `(loss, logits)`, or a `Result`. An error in the loss is carried by every gradient.
/// Integer and [`frozen`](Tensor::frozen) tensors get an [`absent`](Tensor::absent) gradient.
///
/// ```
/// # use tallow_core::*;
/// let (w, b) = (Tensor::new([1.0f32, 2.0]), Tensor::new(3.0f32));
/// let (loss, (dw, db)) = value_and_grad(|(w, b)| (w * w).sum(..) * b, &(w, b));
/// assert_eq!((loss.item::<f32>()?, db.item::<f32>()?), (15.0, 5.0));
/// assert_eq!(dw.to_vec::<f32>()?, [6.0, 12.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn value_and_grad<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> (Y, X) {
    gradient_of("value_and_grad", function, input)
}

#[track_caller]
fn gradient_of<X: Tree + Clone, Y: Tree>(
    name: &'static str,
    function: impl FnOnce(&X) -> Y,
    input: &X,
) -> (Y, X) {
    let (output, pullback) = vjp(function, input);
    let seeds = within(name, || {
        let outputs = &pullback.recording.as_ref().map_err(Clone::clone)?.outputs;
        let Some(loss) = outputs.first() else { bail!(Transform, "the function returns no tensor") };
        let (shape, dtype) = (loss.sizes()?, loss.dtype());
        ensure!(shape.count().get()? == 1, Shape, "the loss must have one element, but its shape is {shape}");
        ensure!(dtype.is_float(), DType, "the loss must be a float, not {dtype}");
        Ok([Some(loss.ones_like())])
    });
    (output, pullback.pull_back(seeds.map(Vec::from)))
}

/// What `function` returns at `input`, and a function from cotangents of that to cotangents of `input`.
///
/// ```
/// # use tallow_core::*;
/// let (_, pullback) = vjp(|x| x * 3, &Tensor::new([1.0f32, 2.0]));
/// assert_eq!(pullback.call(&Tensor::new([1.0f32, 10.0])).to_vec::<f32>()?, [3.0, 30.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn vjp<X: Tree + Clone, Y: Tree>(function: impl FnOnce(&X) -> Y, input: &X) -> (Y, Pullback<X, Y>) {
    let (inputs, trace) = (leaves(input), Tracing::start(Kind::Derivative));
    let tracers = watch(&trace, &inputs, inputs.iter().map(|input| !input.is_frozen()));
    let output = function(&refilled(input.clone(), tracers.iter().cloned()));
    let recording = returned_error(&output).map(|()| Recording::new(trace, tracers, leaves(&output)));
    (output, Pullback { input: input.clone(), recording, output: PhantomData })
}

/// The backward pass of one call, which can be run many times. It keeps that call's intermediate values.
pub struct Pullback<X, Y> {
    input: X,
    recording: Result<Recording>,
    output: PhantomData<fn(&Y)>,
}

impl<X: Tree + Clone, Y: Tree> Pullback<X, Y> {
    /// The input's cotangent. Any of the output's may be [`absent`](Tensor::absent), for zero.
    #[track_caller]
    pub fn call(&self, cotangent: &Y) -> X {
        let recording = self.recording.as_ref().map_err(Clone::clone);
        self.pull_back(within("vjp", || derivatives_for(&recording?.outputs, cotangent)))
    }

    pub(super) fn pull_back(&self, cotangents: Result<Vec<Option<Tensor>>>) -> X {
        let or_default = |(cotangent, input): (Option<Tensor>, &Tensor)| match cotangent {
            Some(cotangent) => cotangent,
            None if input.is_frozen() || !input.dtype().is_differentiable() => Tensor::absent(),
            None => input.zeros_like(),
        };
        let cotangents = cotangents.and_then(|cotangents| {
            let cotangents = self.recording.as_ref().map_err(Clone::clone)?.pull_back(&cotangents);
            Ok(cotangents.into_iter().zip(self.input.tensors()).map(or_default).collect())
        });
        refilled_or_failed(self.input.clone(), cotangents)
    }
}

/// A finished trace of a function.
pub(super) struct Recording {
    tape: Vec<Entry>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The tensors that vary smoothly with the tracers. Only they get cotangents.
    active: TensorMap<()>,
}

impl Recording {
    pub fn new(trace: Tracing, inputs: Vec<Tensor>, outputs: Vec<Tensor>) -> Recording {
        let mut active = TensorMap::default();
        inputs.iter().filter(|input| trace.reaches(input)).for_each(|tracer| active.insert(tracer, ()));
        let tape = trace.finish();
        for entry in tape.iter().filter(|entry| !entry.stops_gradients()) {
            if entry.inputs().iter().any(|input| active.contains(input)) {
                let smooth = entry.outputs.iter().filter(|output| output.dtype().is_differentiable());
                smooth.for_each(|output| active.insert(output, ()));
            }
        }
        Recording { tape, inputs, outputs, active }
    }

    /// The inputs' cotangents, from those of the first outputs.
    pub fn pull_back(&self, seeds: &[Option<Tensor>]) -> Vec<Option<Tensor>> {
        let mut cotangents = TensorMap::default();
        for (output, seed) in
            self.outputs.iter().zip(seeds).filter(|(output, _)| self.active.contains(output))
        {
            seed.iter().for_each(|seed| cotangents.accumulate(output, seed.clone()));
        }
        for entry in self.tape.iter().rev() {
            let mut given: Outputs<_> =
                entry.outputs.iter().map(|output| cotangents.remove(output)).collect();
            if entry.transpose_has_effect() && self.active.contains(&entry.outputs[0]) {
                given[0] = Some(alike_on_all_ranks(given[0].take(), &entry.outputs[0]));
            }
            if given.iter().any(Option::is_some)
                && let Err(error) =
                    entry.recipe.origin.serve(|| self.pull_through(entry, given, &mut cotangents))
            {
                let active = entry.inputs().iter().filter(|input| self.active.contains(input));
                active.for_each(|input| cotangents.insert(input, error.clone().into()));
            }
        }
        self.inputs.iter().map(|input| cotangents.remove(input)).collect()
    }

    /// Linearises one entry and transposes the result. Doing so an entry at a time makes each residual's
    /// nodes just before they are needed, and nodes run in the order they were made.
    fn pull_through(
        &self,
        entry: &Entry,
        given: Outputs<Option<Tensor>>,
        cotangents: &mut TensorMap<Tensor>,
    ) -> Result<()> {
        let trace = Tracing::start(Kind::Linear);
        let placeholder = |input: &Tensor| {
            self.active.contains(input).then(|| Ok(trace.placeholder(input.spec()?.clone(), input)))
        };
        let tangents =
            entry.inputs().iter().map(|input| placeholder(input).transpose()).collect::<Result<Vec<_>>>()?;
        let results = entry.jvp(&tangents)?;
        let tape = trace.take_tape();

        let mut local = TensorMap::default();
        let pairs = || {
            entry
                .inputs()
                .iter()
                .zip(&tangents)
                .filter_map(|(input, tangent)| Some((input, tangent.as_ref()?)))
        };
        for (input, tangent) in pairs() {
            cotangents.remove(input).into_iter().for_each(|so_far| local.insert(tangent, so_far));
        }
        for (result, cotangent) in results.iter().zip(given) {
            if let (Some(result), Some(cotangent)) = (result, cotangent) {
                result.check()?;
                local.accumulate(result, cotangent);
            }
        }
        for linear in tape.iter().rev() {
            let given: Outputs<_> = linear.outputs.iter().map(|output| local.remove(output)).collect();
            if given.iter().any(Option::is_some) {
                linear.transpose(
                    &mut Transposition { inputs: linear.inputs(), trace: &trace, cotangents: &mut local },
                    &given,
                )?;
            }
        }
        for (input, tangent) in pairs() {
            local.remove(tangent).into_iter().for_each(|cotangent| cotangents.accumulate(input, cotangent));
        }
        Ok(())
    }
}

/// The cotangent of a collective's `output`, in a form that doesn't depend on what this rank did with that.
///
/// It is zero rather than missing, since another rank's loss may depend on the collective. And it seems to depend on
/// the output, so that the transforms outside this one treat it in the same way on every rank.
fn alike_on_all_ranks(cotangent: Option<Tensor>, output: &Tensor) -> Tensor {
    let cotangent = cotangent.unwrap_or_else(|| output.zeros_like());
    let is_traced = output.is_differentiated() || output.is_symbolic();
    if is_traced { Tensor::new(false).select(output, cotangent) } else { cotangent }
}
