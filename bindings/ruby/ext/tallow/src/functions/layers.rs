//! The layers that have weights or use a context.
//!
//! Ruby keeps a layer's tensors, which makes it a tree like any other. What stays here is a hollow layer,
//! which is filled for each call.

use std::sync::Arc;

use magnus::Value;
use tallow::nn::{
    Activation, AttentionMask, BatchNorm, Bilinear, Context, Conv, DropoutNd, Embedding, GroupNorm, Gru,
    InstanceNorm, LayerNorm, Linear, Lstm, Module, MultiHeadAttention, Prelu, RecurrentOptions, RmsNorm, Rnn,
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
    TransformerOptions, Weights,
};
use tallow::{DType, Device, Error, ErrorKind, Key, Tensor, Tree, Weight};

use super::Maybe;
use crate::convert::{Extents, FromRuby, Named, Padding, from_ruby};
use crate::failure::Result;
use crate::offload::{offload, offload_unless, offload_unless_small};
use crate::table::{Call, table};

/// A layer with more may make a graph so large that it computes itself at once.
const FEW_WEIGHTS: usize = 128;

/// The stored tensors or else a seed, and where they go.
type Origin = (Option<Named<Weight>>, u64, Option<DType>, Device);

/// A hollow layer, and its tensors by name in the order in which it takes them.
type Built = (Arc<Hollow>, Vec<(String, Weight)>);

/// Whether attention is causal, the keys that are seen, and the pairs that are.
type Mask = (bool, Option<Tensor>, Option<Tensor>);

struct Inputs {
    tensors: Vec<Tensor>,
    masks: Vec<AttentionMask>,
    context: Context,
}

/// From a layer's tensors, its inputs and a key if it is training, to its outputs and its tensors afterwards.
type Hollow = Box<dyn Fn(Vec<Tensor>, Vec<Tensor>, Vec<Mask>, Option<Key>) -> [Vec<Tensor>; 2] + Send + Sync>;

/// The forward pass of a recurrent layer whose state is one tensor.
macro_rules! recur {
    () => {
        |layer, x| <[_; 2]>::from(layer.forward_from(&x.tensors[0], x.tensors.get(1))).into()
    };
}

/// The forward pass of an encoder or of one of its layers.
macro_rules! encode {
    () => {
        |layer, x| vec![layer.encode(&x.tensors[0], &x.masks[0], &mut x.context)]
    };
}

/// The forward pass of a decoder or of one of its layers.
macro_rules! decode {
    () => {
        |layer, x| vec![layer.decode(&x.tensors[0], &x.masks[0], &x.tensors[1], &x.masks[1], &mut x.context)]
    };
}

table! { NATIVE for ["Native."] with call {
    [forward] (layer: Arc<Hollow>, weights: Vec<Tensor>, inputs: Vec<Tensor>, masks: Vec<Mask>,
        key: Option<Key>) -> Vec<Tensor> => {
        // A layer has about an op for each of its tensors.
        call.backlog.set(call.backlog.get().deeper(weights.len()));
        let is_short = weights.len() <= FEW_WEIGHTS || call.backlog.get().is_short();
        let [outputs, _] = offload_unless(is_short, call, move || Ok(layer(weights, inputs, masks, key)))?;
        outputs
    };
    // There are ops for each position, and so many compute themselves as they are built.
    [forward_recurrent] (layer: Arc<Hollow>, weights: Vec<Tensor>, inputs: Vec<Tensor>) -> Vec<Tensor> => {
        let [outputs, _] = offload_unless_small(call, move || Ok(layer(weights, inputs, vec![], None)))?;
        outputs
    };
    [forward_with_statistics] (layer: Arc<Hollow>, weights: Vec<Tensor>, x: Tensor,
        key: Key) -> (Vec<Tensor>, Vec<Tensor>) => layer(weights, vec![x], vec![], Some(key)).into();

    [linear] (origin: Origin, inputs: usize, outputs: usize, bias: bool) -> Built => {
        let new = if bias { Linear::new } else { Linear::without_bias };
        module(call, origin, move |w| new(inputs, outputs, w))?
    };
    [bilinear] (origin: Origin, first: usize, second: usize, outputs: usize, bias: bool) -> Built => {
        let new = if bias { Bilinear::new } else { Bilinear::without_bias };
        build(call, origin, move |w| new(first, second, outputs, w), |layer, x| {
            vec![layer.forward(&x.tensors[0], &x.tensors[1])]
        })?
    };
    [embedding] (origin: Origin, count: usize, width: usize, padding_index: Option<usize>) -> Built
        => module(call, origin, move |w| match padding_index {
            Some(index) => Embedding::with_padding(count, width, index, w),
            None => Embedding::new(count, width, w),
        })?;
    [prelu] (origin: Origin, slopes: usize) -> Built => module(call, origin, move |w| Prelu::new(slopes, w))?;
    [dropout] (origin: Origin, axes: usize, probability: f64) -> Built => {
        module(call, origin, move |_| {
            Ok(match axes {
                0 => Box::new(DropoutNd::<0>::new(probability)) as Box<dyn Module>,
                1 => Box::new(DropoutNd::<1>::new(probability)),
                2 => Box::new(DropoutNd::<2>::new(probability)),
                _ => Box::new(DropoutNd::<3>::new(probability)),
            })
        })?
    };
    [convolution] (origin: Origin, axes: usize, channels: (usize, usize, usize), kernel: Extents,
        stride: Extents, padding: Padding, dilation: Extents, output_padding: Option<Extents>,
        bias: bool) -> Built => {
        let options = Convolution { channels, kernel, stride, padding, dilation, output_padding, bias };
        module(call, origin, move |w| match axes {
            1 => options.layer::<1>(w),
            2 => options.layer::<2>(w),
            _ => options.layer::<3>(w),
        })?
    };

    [layer_norm] (origin: Origin, width: usize, eps: f64, bias: bool) -> Built => {
        let new = if bias { LayerNorm::new } else { LayerNorm::without_bias };
        module(call, origin, move |w| new(width, eps, w))?
    };
    [rms_norm] (origin: Origin, width: usize, eps: f64) -> Built
        => module(call, origin, move |w| RmsNorm::new(width, eps, w))?;
    [group_norm] (origin: Origin, groups: usize, channels: usize, eps: f64, affine: bool) -> Built => {
        let new = if affine { GroupNorm::new } else { GroupNorm::without_affine };
        module(call, origin, move |w| new(groups, channels, eps, w))?
    };
    [instance_norm] (origin: Origin, channels: usize, eps: f64, affine: bool) -> Built => {
        let new = if affine { InstanceNorm::new } else { InstanceNorm::without_affine };
        module(call, origin, move |w| new(channels, eps, w))?
    };
    [batch_norm] (origin: Origin, channels: usize, eps: f64, momentum: f64, affine: bool) -> Built => {
        let new = if affine { BatchNorm::new } else { BatchNorm::without_affine };
        module(call, origin, move |w| Ok(new(channels, w)?.eps(eps).momentum(momentum)))?
    };

    // Their inputs are a sequence and any state, and their outputs a sequence and the next state.
    [rnn] (origin: Origin, options: RecurrentOptions, activation: Activation) -> Built
        => build(call, origin, move |w| Ok(Rnn::new(&options, w)?.activation(activation)), recur!())?;
    [gru] (origin: Origin, options: RecurrentOptions) -> Built
        => build(call, origin, move |w| Gru::new(&options, w), recur!())?;
    [lstm] (origin: Origin, options: RecurrentOptions) -> Built => {
        build(call, origin, move |w| Lstm::new(&options, w), |layer, Inputs { tensors, .. }| {
            let state = tensors.get(1).cloned().zip(tensors.get(2).cloned());
            let (output, (hidden, cell)) = layer.forward_from(&tensors[0], state.as_ref());
            vec![output, hidden, cell]
        })?
    };

    [multi_head_attention] (origin: Origin, widths: (usize, usize, usize), heads: usize, dropout: f64,
        bias: bool) -> Built => {
        let new = move |w: &Weights| match bias {
            true => MultiHeadAttention::with_widths(widths.into(), heads, w),
            false => MultiHeadAttention::without_bias(widths.0, heads, w),
        };
        build(call, origin, move |w| Ok(new(w)?.dropout(dropout)), |layer, x| match &x.tensors[..] {
            [queries, keys, values] => vec![layer.attend(queries, keys, values, &x.masks[0], &mut x.context)],
            alone => vec![layer.attend_to_self(&alone[0], &x.masks[0], &mut x.context)],
        })?
    };
    [encoder_layer] (origin: Origin, options: TransformerOptions) -> Built
        => build(call, origin, move |w| TransformerEncoderLayer::new(&options, w), encode!())?;
    [decoder_layer] (origin: Origin, options: TransformerOptions) -> Built
        => build(call, origin, move |w| TransformerDecoderLayer::new(&options, w), decode!())?;
    [encoder] (origin: Origin, options: TransformerOptions, layers: usize, norm: bool) -> Built => {
        let new = if norm { TransformerEncoder::with_norm } else { TransformerEncoder::new };
        build(call, origin, move |w| new(layers, &options, w), encode!())?
    };
    [decoder] (origin: Origin, options: TransformerOptions, layers: usize, norm: bool) -> Built => {
        let new = if norm { TransformerDecoder::with_norm } else { TransformerDecoder::new };
        build(call, origin, move |w| new(layers, &options, w), decode!())?
    };
    [transformer] (origin: Origin, options: TransformerOptions, encoder_layers: usize,
        decoder_layers: usize) -> Built => {
        let new = move |w: &Weights| Transformer::new(encoder_layers, decoder_layers, &options, w);
        build(call, origin, new, |layer, x| {
            vec![layer.forward(&x.tensors[0], &x.masks[0], &x.tensors[1], &x.masks[1], &mut x.context)]
        })?
    };
}}

from_ruby! {
    RecurrentOptions: "untyped" = |value, call| {
        let ((inputs, hidden, layers), bidirectional, bias) = FromRuby::from_ruby(value, call)?;
        Ok(RecurrentOptions::new(inputs, hidden).layers(layers).bidirectional(bidirectional).bias(bias))
    };
    TransformerOptions: "untyped" = |value, call| {
        let ((width, heads, hidden), (dropout, eps), activation, (norm_first, bias)) =
            FromRuby::from_ruby(value, call)?;
        let options = TransformerOptions::new(width, heads, hidden).activation(activation);
        Ok(options.dropout(dropout).eps(eps).norm_first(norm_first).bias(bias))
    };
}

fn module<L: Module + Clone + 'static>(
    call: &Call,
    origin: Origin,
    new: impl FnOnce(&Weights) -> tallow::Result<L> + Send + 'static,
) -> Result<Built> {
    let boxed = |w: &Weights| Ok(Box::new(new(w)?) as Box<dyn Module>);
    build(call, origin, boxed, |layer, x| vec![layer.forward(&x.tensors[0], &mut x.context)])
}

fn build<L: Tree + Clone + Send + Sync + 'static>(
    call: &Call,
    (stored, seed, dtype, device): Origin,
    new: impl FnOnce(&Weights) -> tallow::Result<L> + Send + 'static,
    forward: fn(&L, &mut Inputs) -> Vec<Tensor>,
) -> Result<Built> {
    let weights = stored.map_or_else(|| Weights::random(seed), Weights::new).with_device(device);
    let layer = offload(call, move || new(&weights.maybe(dtype, Weights::with_dtype)))?;
    let hollow = layer.map_tensors(|_| Tensor::absent());
    let run: Hollow = Box::new(move |weights, tensors, masks, key| {
        let mut layer = filled(&hollow, weights);
        let context = key.map_or_else(Context::inference, |key| Context::training(key, &layer));
        let mut inputs = Inputs { tensors, masks: masks.into_iter().map(mask).collect(), context };
        let outputs = forward(&layer, &mut inputs);
        inputs.context.store_statistics(&mut layer);
        [outputs, layer.tensors().into_iter().cloned().collect()]
    });
    Ok((Arc::new(run), Weight::named_in(&layer)))
}

/// `hollow` with `tensors` in its places.
pub fn filled<T: Tree + Clone>(hollow: &T, tensors: Vec<Tensor>) -> T {
    let mut tensors = tensors.into_iter();
    hollow.map_tensors(|absent| tensors.next().unwrap_or_else(|| absent.clone()))
}

fn mask((is_causal, keys, pairs): Mask) -> AttentionMask {
    let mask = if is_causal { AttentionMask::causal() } else { AttentionMask::none() };
    mask.maybe(keys.as_ref(), AttentionMask::keys).maybe(pairs.as_ref(), AttentionMask::pairs)
}

struct Convolution {
    /// Inputs, outputs and groups.
    channels: (usize, usize, usize),
    kernel: Extents,
    stride: Extents,
    padding: Padding,
    dilation: Extents,
    /// Only a transposed convolution has it.
    output_padding: Option<Extents>,
    bias: bool,
}

impl Convolution {
    fn layer<const N: usize>(&self, w: &Weights) -> tallow::Result<Box<dyn Module>> {
        Ok(match (&self.output_padding, &self.padding) {
            (None, Padding::Same) => Box::new(self.unpadded::<N, false>(w)?.same_padding()),
            (None, Padding::Each(sizes)) => Box::new(self.unpadded::<N, false>(w)?.padding(sizes)),
            (Some(extra), Padding::Each(sizes)) => {
                Box::new(self.unpadded::<N, true>(w)?.padding(sizes).output_padding(&extra.0))
            }
            (Some(_), Padding::Same) => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "a transposed convolution has no :same padding",
                ));
            }
        })
    }

    fn unpadded<const N: usize, const IS_TRANSPOSED: bool>(
        &self,
        w: &Weights,
    ) -> tallow::Result<Conv<N, IS_TRANSPOSED>> {
        let kernel = match self.kernel.0[..] {
            [size] => [size; N],
            ref sizes => sizes.try_into().map_err(|_| {
                Error::new(ErrorKind::Shape, format!("the kernel {sizes:?} doesn't have {N} axes"))
            })?,
        };
        let (inputs, outputs, groups) = self.channels;
        Ok(Conv::grouped(inputs, outputs, kernel, groups, self.bias, w)?
            .stride(&self.stride.0)
            .dilation(&self.dilation.0))
    }
}
