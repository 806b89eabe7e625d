//! timm's `pretrained_cfg`, read as its transform for evaluation reads it.

use serde::Deserialize;
use tallow_core::Result;
use tallow_io::FileBytes;

use super::{Filter, ImageProcessor, Margin, Resized};
use crate::errors::unsupported;
use crate::json;

#[derive(Deserialize)]
struct Config {
    pretrained_cfg: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    input_size: Option<[usize; 3]>,
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Option<[f64; 3]>,
    std: Option<[f64; 3]>,
}

pub(super) fn parse(file: &FileBytes) -> Result<ImageProcessor> {
    // Older files have the fields at the top.
    let fields = json::parse::<Config>(file)?.pretrained_cfg.map_or_else(|| json::parse(file), Ok)?;
    let refused = |what: String| unsupported(file.name(), format!("{what} isn't supported"));
    let [_, size @ ..] = fields.input_size.unwrap_or([3, 224, 224]);
    let lengths = size.map(|side| (side as f64 / fields.crop_pct.unwrap_or(0.875)) as usize);
    Ok(ImageProcessor {
        resized: match fields.crop_mode.as_deref().unwrap_or("center") {
            "center" if lengths[0] == lengths[1] => Resized::ShortestEdge(lengths[0]),
            "squash" => Resized::Exactly(lengths),
            other => return Err(refused(format!("crop_mode {other:?} at a size of {size:?}"))),
        },
        filter: match fields.interpolation.as_deref().unwrap_or("bicubic") {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            other => return Err(refused(format!("interpolation {other:?}"))),
        },
        size,
        margin: Margin::ToEven,
        scale: 1.0 / 255.0,
        mean: fields.mean.unwrap_or([0.485, 0.456, 0.406]),
        std: fields.std.unwrap_or([0.229, 0.224, 0.225]),
    })
}
