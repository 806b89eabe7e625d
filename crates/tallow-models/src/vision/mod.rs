//! Models that classify images, and what prepares an image for them.

mod config;
mod labels;
mod processor;
mod resnet;
mod vit;

pub(crate) use config::{Architecture, Summary};
pub(crate) use labels::labels;
pub use processor::ImageProcessor;
pub use resnet::{ResNet, ResNetConfig};
pub use vit::{VisionTransformer, VisionTransformerConfig};
