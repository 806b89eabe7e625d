//! From an image to the pixels that a model was trained on.

mod resize;
mod timm;
mod transformers;

use tallow_core::{Result, Tensor};
use tallow_io::{Image, ModelFiles, ModelSource};

use resize::{Filter, Window, resize};

use super::config::{Architecture, Summary};
use crate::errors::damaged;
use crate::stage;

/// The longest side that settings may ask for.
const SIDE_LIMIT: usize = 4096;

/// Resizes, crops and normalises images as a checkpoint's own settings say.
///
/// ```
/// # use tallow_io::Image;
/// # use tallow_models::ImageProcessor;
/// let processor = ImageProcessor::load("timm/resnet18.a1_in1k")?;
/// let image = Image::from_rgb(640, 480, vec![128; 640 * 480 * 3])?;
/// assert_eq!(processor.process(&image).shape()?, [3, 224, 224]);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct ImageProcessor {
    resized: Resized,
    filter: Filter,
    /// The height and width of the middle that is kept.
    size: [usize; 2],
    margin: Margin,
    /// A byte becomes `(byte * scale - mean) / std`.
    scale: f64,
    mean: [f64; 3],
    std: [f64; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Resized {
    /// To this height and width, whatever the image's proportions.
    Exactly([usize; 2]),
    ShortestEdge(usize),
}

/// How half of an odd number of spare pixels is rounded.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Margin {
    Down,
    ToEven,
}

impl ImageProcessor {
    /// Reads transformers' `preprocessor_config.json`, or the `pretrained_cfg` in timm's `config.json`.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::from_files(&source.into().open()?)
    }

    pub(crate) fn from_files(files: &ModelFiles) -> Result<Self> {
        let config = files.get("config.json")?;
        let (processor, file) = match Summary::parse(&config)?.architecture {
            Architecture::Timm(_) => (timm::parse(&config)?, config),
            Architecture::Transformers(model_type) => {
                let file = files.get("preprocessor_config.json")?;
                (transformers::parse(&file, &model_type)?, file)
            }
        };
        processor.fault().map_or(Ok(processor), |cause| Err(damaged(file.name(), cause)))
    }

    /// The height and width of every result.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The image as `f32`, `[3, height, width]`.
    pub fn process(&self, image: &Image) -> Tensor {
        let _span = stage!("preprocess");
        let sides = [image.height(), image.width()];
        let lengths = match self.resized {
            Resized::Exactly(lengths) => lengths,
            Resized::ShortestEdge(edge) => sides.map(|side| side * edge / sides[0].min(sides[1])),
        };
        let windows = [0, 1].map(|axis| {
            let spare = lengths[axis] - self.size[axis];
            let start = spare / 2 + usize::from(self.margin == Margin::ToEven && spare % 4 == 3);
            Window { length: lengths[axis], kept: start..start + self.size[axis] }
        });
        let pixels = resize(image, windows, self.filter);
        let plane = |channel: usize| {
            let (mean, std) = (self.mean[channel], self.std[channel]);
            pixels.iter().map(move |pixel| ((f64::from(pixel[channel]) * self.scale - mean) / std) as f32)
        };
        Tensor::from_vec((0..3).flat_map(plane).collect(), [3, self.size[0], self.size[1]])
    }

    fn fault(&self) -> Option<String> {
        let least = match self.resized {
            Resized::Exactly(lengths) => lengths,
            Resized::ShortestEdge(edge) => [edge; 2],
        };
        if self.size.contains(&0) || least.iter().any(|&side| side > SIDE_LIMIT) {
            Some(format!("an image's sides must be resized to between 1 and {SIDE_LIMIT} pixels"))
        } else if self.size[0] > least[0] || self.size[1] > least[1] {
            Some(format!("the crop of {:?} is larger than the resized image of {least:?}", self.size))
        } else {
            self.std.contains(&0.0).then(|| "a standard deviation is 0".into())
        }
    }
}
