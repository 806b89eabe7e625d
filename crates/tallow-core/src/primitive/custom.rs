//! Primitives whose rules are supplied from outside: users' ops, and functions with a derivative of their own.

use std::fmt;
use std::sync::Arc;

use super::{Batch, MultiRules, Pullback, Tangents};
use crate::error::{bail, ensure};
use crate::shape::{Shape, Spec};
use crate::transform::{CustomOp, flat};
use crate::{Dim, ErrorKind, Result, Tensor};

/// A rule from a function's inputs, its outputs, and the tangents of the former or cotangents of the latter.
/// The flags say which inputs are being differentiated.
type Rule = dyn Fn(&[Tensor], &[Tensor], &[Tensor], &[bool]) -> Result<Vec<Tensor>> + Send + Sync;

/// A function's derivative in either mode or both. A mode that is missing is derived from the other.
#[derive(Clone)]
pub(crate) struct Derivative {
    pub jvp: Option<Arc<Rule>>,
    pub vjp: Option<Arc<Rule>>,
}

/// A rule's results, checked against the tensors that they are the derivatives of.
fn checked(results: Vec<Tensor>, like: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    ensure!(
        results.len() == like.len(),
        Transform,
        "the rule gives {} tensors, not {}",
        results.len(),
        like.len()
    );
    results.iter().zip(like).map(|(result, like)| flat::derivative_for(like, result)).collect()
}

fn or_zeros(derivatives: &[Option<Tensor>], like: &[Tensor]) -> Vec<Tensor> {
    derivatives
        .iter()
        .zip(like)
        .map(|(given, like)| given.clone().unwrap_or_else(|| like.zeros_like()))
        .collect()
}

impl Derivative {
    fn apply(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        let wanted = at.wanted();
        match (&self.jvp, self.vjp.clone()) {
            (_, Some(vjp)) if at.is_reverse() => {
                let (inputs, outputs) = (at.inputs.to_vec(), at.outputs.to_vec());
                Pullback::tangents(at, move |cotangents| {
                    checked(vjp(&inputs, &outputs, &or_zeros(cotangents, &outputs), &wanted)?, &inputs)
                })
            }
            (Some(jvp), _) => {
                checked(jvp(at.inputs, at.outputs, &or_zeros(at.tangents, at.inputs), &wanted)?, at.outputs)
            }
            // The backward rule is linear in the cotangents, so reverse mode over it is forward mode.
            (None, Some(vjp)) => {
                let zeros: Vec<_> = at.outputs.iter().map(Tensor::zeros_like).collect();
                let backward = |cotangents: &[Tensor]| {
                    Ok(or_zeros(
                        &checked(vjp(at.inputs, at.outputs, cotangents, &wanted)?, at.inputs)?,
                        at.inputs,
                    ))
                };
                flat::vjp(backward, &zeros, &vec![true; zeros.len()], at.tangents)
            }
            (None, None) => bail!(Transform, "it has no derivative"),
        }
    }

    /// The derivative of the function mapped over the first axis of its outputs and its batched inputs.
    fn batched(&self, is_batched: &[bool], size: Dim) -> Derivative {
        let lift = |rule: &Arc<Rule>, is_forward: bool| -> Arc<Rule> {
            let (rule, is_batched) = (rule.clone(), is_batched.to_vec());
            Arc::new(move |inputs, outputs, given, wanted| {
                let outputs_batched = vec![true; outputs.len()];
                let given_batched = if is_forward { &is_batched } else { &outputs_batched };
                let flags = [&is_batched[..], &outputs_batched, given_batched].concat();
                let per_example = |all: &[Tensor]| {
                    let (inputs, rest) = all.split_at(inputs.len());
                    let (outputs, given) = rest.split_at(outputs.len());
                    let like = if is_forward { outputs } else { inputs };
                    Ok(or_zeros(&checked(rule(inputs, outputs, given, wanted)?, like)?, like))
                };
                let results = flat::vmap(
                    per_example,
                    &Batch { inputs: &[inputs, outputs, given].concat(), is_batched: &flags, size },
                )?;
                // An input that all examples share gets the sum of their cotangents.
                let is_shared = |index: usize| !is_forward && !is_batched[index];
                Ok(results
                    .into_iter()
                    .enumerate()
                    .map(|(index, all)| if is_shared(index) { all.sum(0) } else { all })
                    .collect())
            })
        };
        Derivative {
            jvp: self.jvp.as_ref().map(|rule| lift(rule, true)),
            vjp: self.vjp.as_ref().map(|rule| lift(rule, false)),
        }
    }
}

/// Takes a function's inputs and then its outputs, and gives the outputs back with another derivative.
///
/// The function itself runs as ordinary nodes, on inputs whose gradients are stopped.
#[derive(Clone)]
pub(crate) struct Overridden {
    pub input_count: usize,
    pub derivative: Arc<Derivative>,
}

impl MultiRules for Overridden {
    fn name(&self) -> &'static str {
        "custom_derivative"
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>> {
        Ok(inputs[self.input_count..].iter().map(|&spec| spec.clone()).collect())
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs[self.input_count..].to_vec())
    }

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        let (tangents, by_other_routes) = at.tangents.split_at(self.input_count);
        let captures_nothing = by_other_routes.iter().all(Option::is_none);
        ensure!(
            captures_nothing,
            Transform,
            "the function captures a tensor that is being differentiated; pass it as an argument"
        );
        self.derivative.apply(&Tangents {
            inputs: &at.inputs[..self.input_count],
            outputs: at.outputs,
            tangents,
        })
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>> {
        let derivative = Arc::new(self.derivative.batched(&batch.is_batched[..self.input_count], batch.size));
        let outputs: Vec<_> =
            (self.input_count..batch.inputs.len()).map(|output| batch.spread(output)).collect();
        let inputs: Vec<_> = batch.inputs[..self.input_count].iter().chain(&outputs).collect();
        Tensor::apply_several(Overridden { derivative, ..*self }, &inputs)
    }
}

/// A user's op.
#[derive(Clone)]
pub(crate) struct Custom(pub Arc<dyn CustomOp>);

fn is_unimplemented<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported)
}

impl MultiRules for Custom {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn infer(&self, inputs: &[&Spec]) -> Result<Vec<Spec>> {
        let inputs: Vec<_> = inputs.iter().map(|spec| (spec.shape.to_vec(), spec.dtype)).collect();
        let checked = |(sizes, dtype): (Vec<Dim>, _)| {
            let shape = Shape::from(&sizes[..]);
            shape.validate().map(|()| Spec { shape, dtype })
        };
        self.0.output_types(&inputs)?.into_iter().map(checked).collect()
    }

    fn define(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let outputs = self.0.forward(inputs)?;
        let declared = self.infer(&inputs.iter().map(Tensor::spec).collect::<Result<Vec<_>>>()?)?;
        let found = outputs.iter().map(|output| output.spec().cloned()).collect::<Result<Vec<_>>>()?;
        ensure!(found == declared, Shape, "it gives {found:?}, but declares {declared:?}");
        Ok(outputs)
    }

    fn jvp(&self, at: &Tangents) -> Result<Vec<Option<Tensor>>> {
        let (forward, backward) = (self.0.clone(), self.0.clone());
        let jvp: Arc<Rule> =
            Arc::new(move |inputs, outputs, tangents, _| forward.jvp(inputs, outputs, tangents));
        let vjp: Arc<Rule> =
            Arc::new(move |inputs, outputs, cotangents, _| backward.vjp(inputs, outputs, cotangents));
        // Rules only build nodes, so trying one is the cheap way to learn whether the op has it.
        let zeros = |like: &[Tensor]| like.iter().map(Tensor::zeros_like).collect::<Vec<_>>();
        let has = |rule: Arc<Rule>, like| {
            (!is_unimplemented(&rule(at.inputs, at.outputs, &zeros(like), &[]))).then_some(rule)
        };
        Derivative { jvp: has(jvp, at.inputs), vjp: has(vjp, at.outputs) }.apply(at)
    }

    fn batch(&self, batch: &Batch) -> Result<Vec<Tensor>> {
        if self.0.takes_batches() {
            return batch.through_several(self.clone());
        }
        let inputs = batch.spread_all();
        let example = |index| {
            let inputs: Vec<_> = inputs.iter().map(|input| input.get(0, index)).collect();
            Tensor::apply_several(self.clone(), &inputs.iter().collect::<Vec<_>>())
        };
        let examples = (0..batch.size.size()?).map(example).collect::<Result<Vec<_>>>()?;
        ensure!(
            !examples.is_empty(),
            Shape,
            "an op that doesn't take batches can't be mapped over no examples"
        );
        let stacked = |output| {
            Tensor::stack(
                &examples.iter().map(|outputs: &Vec<_>| &outputs[output]).collect::<Vec<&Tensor>>(),
                0,
            )
        };
        Ok((0..examples[0].len()).map(stacked).collect())
    }
}

impl fmt::Debug for Overridden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Overridden")
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Custom({})", self.0.name())
    }
}
