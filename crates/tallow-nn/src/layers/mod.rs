//! Layers, with PyTorch's parameter names and layouts.

mod activation;
mod attention;
mod batch_norm;
mod conv;
mod dropout;
mod embedding;
mod kv_cache;
mod linear;
mod norm;
mod position;
mod recurrent;
mod resize;
pub(crate) mod sharding;
mod subsampling;
mod transformer;

pub(crate) use activation::softplus;
pub use activation::{Activation, Prelu};
pub use attention::{AttentionMask, MultiHeadAttention};
pub use batch_norm::BatchNorm;
pub use conv::{Conv, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use dropout::{Dropout, Dropout1d, Dropout2d, Dropout3d, DropoutNd};
pub use embedding::Embedding;
pub use kv_cache::KvCache;
pub use linear::{Bilinear, Linear};
pub use norm::{GroupNorm, InstanceNorm, LayerNorm, RmsNorm};
pub use position::{Alibi, Rope, Rotation, SinusoidalPositionalEncoding};
pub use recurrent::{Gru, Lstm, RecurrentOptions, Rnn};
pub use resize::{AvgPool1d, AvgPool2d, AvgPool3d, Flatten, MaxPool1d, MaxPool2d, MaxPool3d, Upsample};
pub use subsampling::{ConvSubsampling, SubsamplingCache, SubsamplingKind, SubsamplingOptions};
pub use transformer::{
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer,
    TransformerOptions,
};
