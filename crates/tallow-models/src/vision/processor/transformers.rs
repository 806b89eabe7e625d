//! transformers' `preprocessor_config.json`, for ConvNeXt's processor, which ResNet shares, and ViT's.

use serde::Deserialize;
use tallow_core::Result;
use tallow_io::FileBytes;

use super::{Filter, ImageProcessor, Margin, Resized};
use crate::errors::unsupported;
use crate::json;

/// From this size on, ConvNeXt's processor squashes an image and doesn't crop it.
const UNCROPPED: usize = 384;

#[derive(Deserialize)]
struct Fields {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<Size>,
    /// Pillow's number for a filter.
    resample: Option<u8>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<PerChannel>,
    image_std: Option<PerChannel>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a size must be a number, a height and a width, or a shortest_edge")]
enum Size {
    Number(usize),
    Pair([usize; 2]),
    Sides { height: usize, width: usize },
    Edge { shortest_edge: usize },
}

impl Size {
    fn resized(self) -> Resized {
        match self {
            Self::Number(side) => Resized::Exactly([side; 2]),
            Self::Pair([height, width]) | Self::Sides { height, width } => Resized::Exactly([height, width]),
            Self::Edge { shortest_edge } => Resized::ShortestEdge(shortest_edge),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a mean or a deviation must be one number, or three")]
enum PerChannel {
    All(f64),
    Each([f64; 3]),
}

pub(super) fn parse(file: &FileBytes, model_type: &str) -> Result<ImageProcessor> {
    let fields: Fields = json::parse(file)?;
    let refused = |what: &str| unsupported(file.name(), format!("{what} isn't supported"));
    let class = fields.image_processor_type.as_deref().or(fields.feature_extractor_type.as_deref());
    let class = class.unwrap_or(model_type);
    let is_convnext =
        match class.split("ImageProcessor").flat_map(|name| name.split("FeatureExtractor")).next() {
            Some("ConvNext" | "resnet") => true,
            Some("ViT" | "vit") => false,
            _ => return Err(refused(&format!("the image processor of {class:?}"))),
        };
    let resized = if is_convnext { fields.convnext_sizes() } else { fields.vit_sizes() };
    let (resized, size) = resized.ok_or_else(|| refused("this combination of `size` and `crop_size`"))?;
    if fields.do_resize == Some(false) {
        return Err(refused("turning off do_resize"));
    }
    let statistic = |values, neutral| match values {
        _ if fields.do_normalize == Some(false) => [neutral; 3],
        Some(PerChannel::Each(values)) => values,
        Some(PerChannel::All(value)) => [value; 3],
        None => [0.5; 3],
    };
    Ok(ImageProcessor {
        resized,
        filter: match fields.resample.unwrap_or(if is_convnext { 3 } else { 2 }) {
            2 => Filter::Bilinear,
            3 => Filter::Bicubic,
            other => return Err(refused(&format!("resample {other}, which isn't bilinear or bicubic,"))),
        },
        size,
        margin: Margin::Down,
        scale: if fields.do_rescale == Some(false) {
            1.0
        } else {
            fields.rescale_factor.unwrap_or(1.0 / 255.0)
        },
        mean: statistic(fields.image_mean, 0.0),
        std: statistic(fields.image_std, 1.0),
    })
}

impl Fields {
    /// How an image is resized, and the size of the part that is kept.
    fn convnext_sizes(&self) -> Option<(Resized, [usize; 2])> {
        let side = match self.size.unwrap_or(Size::Number(UNCROPPED)) {
            _ if self.do_center_crop == Some(true) => return None,
            Size::Number(side) | Size::Edge { shortest_edge: side } => side,
            Size::Pair(_) | Size::Sides { .. } => return None,
        };
        let edge = (side as f64 / self.crop_pct.unwrap_or(0.875)) as usize;
        Some((
            if side < UNCROPPED { Resized::ShortestEdge(edge) } else { Resized::Exactly([side; 2]) },
            [side; 2],
        ))
    }

    fn vit_sizes(&self) -> Option<(Resized, [usize; 2])> {
        let resized = self.size.unwrap_or(Size::Number(224)).resized();
        let kept = if self.do_center_crop == Some(true) { self.crop_size?.resized() } else { resized };
        let Resized::Exactly(size) = kept else { return None };
        Some((resized, size))
    }
}
