//! The convolutional front end of speech encoders, as NeMo defines it.

use std::str::FromStr;

use tallow_core::__macros::{Key, Leaf, Visitor};
use tallow_core::internal::op;
use tallow_core::{DType, Dim, Error, ErrorKind, LayerPath, Result, Tensor, Tree, layer_span};

use crate::checks::{are_equal, ensure, sizes};
use crate::module::stateless_modules;
use crate::{Activation, Conv2d, Linear, Weights};

/// The zeros before and after each axis of a strided convolution's input.
const CENTRED: (usize, usize) = (1, 1);
const CAUSAL: (usize, usize) = (2, 1);

/// What the convolutions and the linear layer are called.
const NEMO_NAMES: [&str; 2] = ["conv", "out"];
const PARAKEET_NAMES: [&str; 2] = ["layers", "linear"];

/// How a [`ConvSubsampling`] halves its input after the first time. It parses from NeMo's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubsamplingKind {
    /// `dw_striding`: a depthwise 3×3 convolution, then a pointwise one.
    #[default]
    DwStriding,
    /// `striding`: a full 3×3 convolution.
    Striding,
}

impl FromStr for SubsamplingKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "dw_striding" => Ok(Self::DwStriding),
            "striding" => Ok(Self::Striding),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the subsampling kind `{name}` isn't `dw_striding` or `striding`"),
            )),
        }
    }
}

/// The sizes and settings of a [`ConvSubsampling`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct SubsamplingOptions {
    inputs: usize,
    outputs: usize,
    channels: usize,
    factor: usize,
    activation: Activation,
    kind: SubsamplingKind,
    padding: (usize, usize),
    names: [&'static str; 2],
}

impl SubsamplingOptions {
    /// From frames of `inputs` features to `factor` times fewer frames of `outputs`, through convolutions
    /// with `channels`. The factor is 2, 4, 8 or a higher power of two.
    pub fn new(inputs: usize, outputs: usize, channels: usize, factor: usize) -> Self {
        let (activation, kind) = (Activation::Relu, SubsamplingKind::default());
        Self { inputs, outputs, channels, factor, activation, kind, padding: CENTRED, names: NEMO_NAMES }
    }

    /// Ends each stage with this function, in place of ReLU.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Builds the stages of this kind, in place of `dw_striding`.
    pub fn kind(self, kind: SubsamplingKind) -> Self {
        Self { kind, ..self }
    }

    /// Pads both axes by 2 before and 1 after, so that no output waits for later frames.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { padding: if is_causal { CAUSAL } else { CENTRED }, ..self }
    }

    /// Names even fresh tensors as transformers' Parakeet does. Stored ones load under either naming.
    #[doc(hidden)]
    pub fn parakeet_names(self) -> Self {
        Self { names: PARAKEET_NAMES, ..self }
    }

    /// What a stage adds to a length before it halves it, rounding down.
    fn growth(&self) -> usize {
        self.padding.0 + self.padding.1 - 1
    }

    fn halved(&self, length: Dim) -> Dim {
        (length + self.growth()) / 2
    }

    fn shortened(&self, length: Dim) -> Dim {
        (0..self.factor.ilog2()).fold(length, |length, _| self.halved(length))
    }
}

/// Shortens `[batch, time, inputs]` to `[batch, time / factor, outputs]`, by strided convolutions over time
/// and frequency and then a linear layer.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let front_end = ConvSubsampling::new(&SubsamplingOptions::new(80, 32, 16, 8), &Weights::random(0))?;
/// let features = Tensor::ones([2, 30, 80], DType::F32);
/// let is_speech = Tensor::arange(30).lt(Tensor::new([[30], [9]]));
/// let (frames, mask) = front_end.forward_masked(&features, &is_speech);
/// assert_eq!((frames.shape()?, mask.shape()?), (vec![2, 4, 32], vec![2, 1, 4]));
/// assert_eq!(mask.sum(-1).to_vec::<i64>()?, [4, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvSubsampling {
    stages: Vec<Stage>,
    linear: Linear,
    options: SubsamplingOptions,
    path: LayerPath,
}

/// One halving. Files number convolutions and activations alike, and `place` is the number of the first.
#[derive(Clone, Debug)]
struct Stage {
    place: usize,
    strided: Conv2d,
    pointwise: Option<Conv2d>,
}

/// The frames that each stage of a causal [`ConvSubsampling`] still needs from earlier chunks.
/// The default is the start of a recording.
#[derive(Tree, Clone, Debug, Default)]
pub struct SubsamplingCache {
    pending: Vec<Tensor>,
}

impl ConvSubsampling {
    /// Takes `conv.0`, `conv.2`, `conv.3`, `conv.5`, … and `out` from `weights`, as NeMo and Phi-4 name them,
    /// or `layers.0`, … and `linear`, as Parakeet does.
    pub fn new(options: &SubsamplingOptions, weights: &Weights) -> Result<Self> {
        let SubsamplingOptions { inputs, outputs, channels, factor, padding: (before, after), .. } = *options;
        ensure!(
            factor >= 2 && factor.is_power_of_two(),
            InvalidInput,
            "the subsampling factor {factor} isn't one of 2, 4, 8, 16, ..."
        );
        ensure!(inputs > 0 && channels > 0, InvalidInput, "subsampling needs input features and channels");
        let is_stored = |[convs, _]: &[&str; 2]| weights.at(convs).contains("0.weight");
        let names = [NEMO_NAMES, PARAKEET_NAMES].into_iter().find(is_stored).unwrap_or(options.names);

        let (convs, mut stages, mut place) = (weights.at(names[0]), Vec::new(), 0);
        for _ in 0..factor.ilog2() {
            let is_separable = place > 0 && options.kind == SubsamplingKind::DwStriding;
            let (taken, groups) =
                (if place > 0 { channels } else { 1 }, if is_separable { channels } else { 1 });
            let strided = Conv2d::grouped(taken, channels, [3, 3], groups, true, &convs.at(place))?;
            let pointwise =
                is_separable.then(|| Conv2d::new(channels, channels, [1, 1], &convs.at(place + 1)));
            let strided = strided.stride(2).uneven_padding(before, after);
            stages.push(Stage { place, strided, pointwise: pointwise.transpose()? });
            place += 2 + usize::from(is_separable);
        }
        let flattened = (options.shortened(inputs.into()) * channels).size()?;
        let linear = Linear::new(flattened, outputs, &weights.at(names[1]))?;
        Ok(Self { stages, linear, options: SubsamplingOptions { names, ..*options }, path: weights.path() })
    }

    /// How many frames `length` frames become.
    pub fn output_length(&self, length: impl Into<Dim>) -> Dim {
        self.options.shortened(length.into())
    }

    /// Maps `[batch, time, inputs]` to `[batch, output_length(time), outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let _span = layer_span!("subsampling", &self.path);
        op("subsampling", || {
            let run = |x, stage: &Stage| self.after_stride(stage, stage.strided.forward(&x));
            Ok(self.project(&self.stages.iter().fold(self.as_images(x)?, run)))
        })
    }

    /// Like [`forward`](Self::forward), for clips that are padded at their ends: `mask` is `[batch, time]`,
    /// and false or 0 there. Each clip gives the frames that it gives alone, and the `[batch, 1, time']` mask
    /// that comes back is true for them.
    #[track_caller]
    pub fn forward_masked(&self, x: &Tensor, mask: &Tensor) -> (Tensor, Tensor) {
        let _span = layer_span!("subsampling", &self.path);
        let is_within = |lengths: &Tensor, time: Dim| Tensor::arange(time).lt(lengths).unsqueeze(1);
        let mut lengths = Tensor::new(0);
        let frames = op("subsampling", || {
            let (images, given) = (self.as_images(x)?, sizes(mask)?);
            let needed = [x.dim(0), x.dim(1)];
            ensure!(are_equal(&given, &needed)?, Shape, "the mask {given:?} isn't [batch, time]: {needed:?}");
            lengths = mask.count_nonzero(1).unsqueeze(1);
            // Padding may hold anything, even NaN, which a product with zero would keep.
            let mut images = is_within(&lengths, x.dim(1)).unsqueeze(3).select(images, 0);
            for stage in &self.stages {
                images = self.after_stride(stage, stage.strided.forward(&images));
                lengths = (&lengths + self.options.growth()).floor_divide(2);
                images = &images * is_within(&lengths, images.dim(2)).unsqueeze(3).cast(images.dtype());
            }
            Ok(self.project(&images))
        });
        let mask = is_within(&lengths, frames.dim(1));
        (frames, mask)
    }

    /// Takes the next `[batch, time, inputs]` of a recording, of any length, and gives the frames that it
    /// completes. Together with those of [`finish`](Self::finish) they are what [`forward`](Self::forward)
    /// gives for the whole. Only a causal layer takes chunks.
    ///
    /// ```
    /// # use tallow_core::*;
    /// # use tallow_nn::*;
    /// let options = SubsamplingOptions::new(80, 32, 16, 4).causal(true);
    /// let front_end = ConvSubsampling::new(&options, &Weights::random(0))?;
    /// let chunk = Tensor::ones([1, 8, 80], DType::F32);
    /// let (first, cache) = front_end.forward_chunk(&chunk, SubsamplingCache::default());
    /// let (second, cache) = front_end.forward_chunk(&chunk, cache);
    /// let all = Tensor::concat(&[first, second, front_end.finish(cache)], 1);
    /// assert_eq!(all.dim(1), front_end.output_length(16));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn forward_chunk(&self, x: &Tensor, mut cache: SubsamplingCache) -> (Tensor, SubsamplingCache) {
        let _span = layer_span!("subsampling", &self.path);
        let frames = op("subsampling", || self.advance(self.as_images(x)?, &mut cache, 0));
        if frames.check().is_err() {
            // Frames are missing from here on, so later chunks must fail too.
            cache.pending = vec![frames.clone()];
        }
        (frames, cache)
    }

    /// The last frames of a recording that came in chunks, which waited for its end.
    #[track_caller]
    pub fn finish(&self, mut cache: SubsamplingCache) -> Tensor {
        let _span = layer_span!("subsampling", &self.path);
        op("subsampling", || {
            ensure!(!cache.pending.is_empty(), InvalidInput, "no chunk has come to finish");
            self.advance(cache.pending[0].narrow(2, 0, 0), &mut cache, CAUSAL.1)
        })
    }

    /// Runs each stage on its pending frames, the new ones and `closing` zeros.
    fn advance(&self, mut images: Tensor, cache: &mut SubsamplingCache, closing: usize) -> Result<Tensor> {
        let SubsamplingOptions { padding: (before, after), channels, .. } = self.options;
        ensure!((before, after) == CAUSAL, InvalidInput, "only causal subsampling takes chunks");
        let mut earlier = std::mem::take(&mut cache.pending).into_iter();
        for stage in &self.stages {
            let joined = match earlier.next() {
                Some(pending) => Tensor::concat(&[pending, images], 2),
                None => images.pad(&[(before, 0), (0, 0)], 0),
            };
            let joined = joined.pad(&[(0, closing), (0, 0)], 0);
            let [batch, _, time, bands] = joined.dims();
            let windows = (time - 1) / 2;
            cache.pending.push(joined.narrow(2, 2 * windows, time - 2 * windows));
            images = if windows.min(1).get()? == 0 {
                Tensor::zeros((batch, channels, 0, self.options.halved(bands)), self.dtype())
            } else {
                let strided = stage.strided.clone().uneven_padding([0, before], [0, after]);
                self.after_stride(stage, strided.forward(&joined))
            };
        }
        Ok(self.project(&images))
    }

    fn dtype(&self) -> DType {
        self.stages[0].strided.weight().dtype()
    }

    /// `[batch, 1, time, inputs]`.
    fn as_images(&self, x: &Tensor) -> Result<Tensor> {
        let (shape, inputs) = (sizes(x)?, self.options.inputs);
        let fits = shape.len() == 3 && are_equal(&shape[2..], &[inputs.into()])?;
        ensure!(fits, Shape, "the input {shape:?} isn't [batch, time, {inputs}]");
        Ok(x.unsqueeze(1))
    }

    fn after_stride(&self, stage: &Stage, strided: Tensor) -> Tensor {
        self.options.activation.forward(&stage.pointwise.iter().fold(strided, |x, conv| conv.forward(&x)))
    }

    fn project(&self, images: &Tensor) -> Tensor {
        self.linear.forward(&images.transpose(1, 2).flatten(2..))
    }
}

impl Tree for ConvSubsampling {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        let [convs, linear] = self.options.names;
        visitor.setting(&self.options);
        visitor.enter(Key::Name(convs));
        for Stage { place, strided, pointwise } in &self.stages {
            visitor.child(Key::Index(*place), strided);
            visitor.child(Key::Index(place + 1), pointwise);
        }
        visitor.leave();
        visitor.child(Key::Name(linear), &self.linear);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        for Stage { strided, pointwise, .. } in &mut self.stages {
            strided.walk_mut(visit);
            pointwise.walk_mut(visit);
        }
        self.linear.walk_mut(visit);
    }
}

stateless_modules!(ConvSubsampling);
