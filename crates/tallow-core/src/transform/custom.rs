//! Users' own derivatives and ops.

use std::sync::Arc;

use super::leaves::{leaves, refilled, refilled_or_failed};
use crate::error::bail;
use crate::primitive::{Custom, Derivative, Overridden};
use crate::tensor::within;
use crate::{DType, Dim, Result, Tensor, Tree};

/// Calls `function`, with `rule(input, output, tangent)` as its derivative in both modes.
///
/// The rule must be linear in the tangent. Neither closure may capture a tensor that is being differentiated.
///
/// ```
/// # use tallow_core::*;
/// // Rounds, but lets gradients pass straight through.
/// let quantize = |x: &Tensor| custom_jvp(|x| x.round(), |_, _, tangent| tangent.clone(), x);
/// assert_eq!(grad(quantize, &Tensor::new(0.3f32)).item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn custom_jvp<X, Y>(
    function: impl FnOnce(&X) -> Y,
    rule: impl Fn(&X, &Y, &X) -> Y + Send + Sync + 'static,
    input: &X,
) -> Y
where
    X: Tree + Clone + Send + Sync + 'static,
    Y: Tree + Clone + Send + Sync + 'static,
{
    overridden("custom_jvp", function, input, |x, y| Derivative {
        jvp: Some(Arc::new(move |inputs, outputs, tangents, _| {
            Ok(leaves(&rule(&like(&x, inputs), &like(&y, outputs), &like(&x, tangents))))
        })),
        vjp: None,
    })
}

/// Calls `function`, with `rule(input, output, cotangent)` as its backward pass.
///
/// Forward mode transposes the rule. Neither closure may capture a tensor that is being differentiated.
///
/// ```
/// # use tallow_core::*;
/// let clip_gradient = |x: &Tensor| custom_vjp(Tensor::clone, |_, _, cotangent| cotangent.clip(-1, 1), x);
/// assert_eq!(grad(|x| clip_gradient(x) * 50, &Tensor::new(2.0f32)).item::<f32>()?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn custom_vjp<X, Y>(
    function: impl FnOnce(&X) -> Y,
    rule: impl Fn(&X, &Y, &Y) -> X + Send + Sync + 'static,
    input: &X,
) -> Y
where
    X: Tree + Clone + Send + Sync + 'static,
    Y: Tree + Clone + Send + Sync + 'static,
{
    overridden("custom_vjp", function, input, |x, y| Derivative {
        jvp: None,
        vjp: Some(Arc::new(move |inputs, outputs, cotangents, _| {
            Ok(leaves(&rule(&like(&x, inputs), &like(&y, outputs), &like(&y, cotangents))))
        })),
    })
}

/// `structure` with its tensors replaced, apart from the absent ones.
fn like<T: Tree + Clone>(structure: &T, tensors: &[Tensor]) -> T {
    let pairs = structure.tensors().into_iter().zip(tensors);
    refilled(structure.clone(), pairs.map(|(old, new)| if old.is_absent() { old } else { new }).cloned())
}

/// `derivative` is given the input's and the output's structure, emptied so that it keeps no values alive.
#[track_caller]
fn overridden<X: Tree + Clone, Y: Tree + Clone>(
    name: &'static str,
    function: impl FnOnce(&X) -> Y,
    input: &X,
    derivative: impl FnOnce(X, Y) -> Derivative,
) -> Y {
    let output = function(&input.map_tensors(Tensor::stop_gradient));
    let (inputs, nothing) = (input.tensors(), Tensor::new(false));
    let emptied = |tensor: &Tensor| if tensor.is_absent() { tensor.clone() } else { nothing.clone() };
    let derivative = Arc::new(derivative(input.map_tensors(emptied), output.map_tensors(emptied)));
    let primitive = Overridden { input_count: inputs.len(), derivative };
    // One absent operand would make every result absent.
    let all = inputs.into_iter().chain(output.tensors());
    let operands: Vec<_> = all.map(|tensor| if tensor.is_absent() { &nothing } else { tensor }).collect();
    match within(name, || Tensor::apply_several(primitive, &operands)) {
        Ok(outputs) => like(&output, &outputs),
        Err(error) => refilled_or_failed(output, Err(error)),
    }
}

/// An op computed by your own code, which the transforms treat as a primitive.
///
/// Give it `jvp`, `vjp` or both to differentiate it; each mode can be derived from the other.
///
/// ```
/// # use tallow_core::*;
/// struct Cbrt;
///
/// impl CustomOp for Cbrt {
///     fn name(&self) -> &'static str {
///         "cbrt"
///     }
///
///     fn output_types(&self, inputs: &[(Vec<Dim>, DType)]) -> Result<Vec<(Vec<Dim>, DType)>> {
///         Ok(vec![(inputs[0].0.clone(), DType::F32)])
///     }
///
///     fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
///         let roots = inputs[0].to_vec()?.into_iter().map(f32::cbrt).collect();
///         Ok(vec![Tensor::from_vec(roots, inputs[0].shape()?)])
///     }
///
///     fn jvp(&self, inputs: &[Tensor], outputs: &[Tensor], tangents: &[Tensor]) -> Result<Vec<Tensor>> {
///         Ok(vec![&tangents[0] * (&outputs[0] / (3 * &inputs[0]))])
///     }
/// }
///
/// let cbrt = |x: &Tensor| Cbrt.apply(&[x]).map(|mut outputs| outputs.remove(0));
/// assert_eq!(grad(cbrt, &Tensor::new(8.0f32)).item::<f32>()?, 1.0 / 12.0);
/// # Ok::<(), Error>(())
/// ```
pub trait CustomOp: Send + Sync + 'static {
    /// The name in errors and spans.
    fn name(&self) -> &'static str;

    /// The shape and dtype of each output, from those of the inputs.
    fn output_types(&self, inputs: &[(Vec<Dim>, DType)]) -> Result<Vec<(Vec<Dim>, DType)>>;

    /// Computes the outputs. It runs when one of them is needed, and can always read its inputs. Any other
    /// tensor that it reads must have been computed already.
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The outputs' tangents, as tensor ops that are linear in the inputs' tangents.
    fn jvp(&self, _inputs: &[Tensor], _outputs: &[Tensor], _tangents: &[Tensor]) -> Result<Vec<Tensor>> {
        bail!(Unsupported, "it has no jvp")
    }

    /// The inputs' cotangents, as tensor ops.
    fn vjp(&self, _inputs: &[Tensor], _outputs: &[Tensor], _cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        bail!(Unsupported, "it has no vjp")
    }

    /// Whether an extra first axis on every input gives the same on every output, example by example. If
    /// not, `vmap` calls the op once for each example.
    fn takes_batches(&self) -> bool {
        false
    }

    /// Applies the op, lazily like any other.
    #[track_caller]
    fn apply(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>>
    where
        Self: Sized,
    {
        within(self.name(), || Tensor::apply_several(Custom(Arc::new(self)), inputs))
    }
}
