//! Activation functions.

use super::math::unary_ops;

unary_ops! {
    /// `max(x, 0)`.
    relu: Relu,
    /// `1 / (1 + exp(-x))`.
    sigmoid: Sigmoid,
    /// `x * sigmoid(x)`, also known as swish.
    silu: Silu,
    /// `x` times the normal distribution's cumulative probability at `x`.
    gelu: Gelu,
    /// The approximation of [`gelu`](crate::Tensor::gelu) by `tanh`, which GPT-2 and Gemma were trained with.
    gelu_tanh: GeluTanh,
}
