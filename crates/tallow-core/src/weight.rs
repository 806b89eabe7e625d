//! Weights, which may be plain or quantized.

use std::any::Any;

use crate::quantized::Encoding;
use crate::tree::{Setting, Visitor};
use crate::{QTensor, Result, Tensor, Tree};

/// A tensor as a file or a layer holds it: plain or quantized.
#[derive(Tree, Clone, Debug)]
#[non_exhaustive]
pub enum Weight {
    /// Elements of a [`DType`](crate::DType).
    Dense(#[tree(flatten)] Tensor),
    /// Blocks of a [`QType`](crate::QType).
    Quantized(#[tree(flatten)] QTensor),
}

impl Weight {
    /// Like [`Tree::named_tensors`], with each quantized tensor whole and not as its bytes.
    pub fn named_in(tree: &(impl Tree + ?Sized)) -> Vec<(String, Weight)> {
        let mut finder = WeightFinder::default();
        tree.walk(&mut finder);
        tree.named_tensors().into_iter().map(|(name, _)| name).zip(finder.found).collect()
    }

    /// The shape of the values.
    pub fn shape(&self) -> Result<Vec<usize>> {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Quantized(quantized) => Ok(quantized.shape().to_vec()),
        }
    }

    /// The values: a dense tensor as it is, and a quantized one as `f32`.
    #[track_caller]
    pub fn to_tensor(&self) -> Tensor {
        match self {
            Self::Dense(tensor) => tensor.clone(),
            Self::Quantized(quantized) => quantized.dequantize(),
        }
    }

    /// The tensor, unless it is quantized.
    pub fn as_dense(&self) -> Option<&Tensor> {
        if let Self::Dense(tensor) = self { Some(tensor) } else { None }
    }

    /// The quantized tensor, if it is one.
    pub fn as_quantized(&self) -> Option<&QTensor> {
        if let Self::Quantized(quantized) = self { Some(quantized) } else { None }
    }
}

impl From<Tensor> for Weight {
    fn from(tensor: Tensor) -> Weight {
        Weight::Dense(tensor)
    }
}

impl From<QTensor> for Weight {
    fn from(quantized: QTensor) -> Weight {
        Weight::Quantized(quantized)
    }
}

#[derive(Default)]
struct WeightFinder {
    encoding: Option<Encoding>,
    found: Vec<Weight>,
}

impl<'a> Visitor<'a> for WeightFinder {
    fn setting(&mut self, setting: &'a dyn Setting) {
        self.encoding = (setting as &dyn Any).downcast_ref().cloned();
    }

    fn tensor(&mut self, tensor: &'a Tensor) {
        self.found.push(match self.encoding.take() {
            Some(encoding) => QTensor { encoding, blocks: tensor.clone() }.into(),
            None => tensor.clone().into(),
        });
    }
}
