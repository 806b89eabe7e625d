//! A label for a whole image.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use tallow_core::{Compiled, Error, ErrorKind, Result, Tensor, compile};
use tallow_io::{Image, ModelSource};
use tallow_nn::{Context, Module};

use super::labels::{Scoring, best};
use crate::checkpoint::load_weights;
use crate::errors::unsupported;
use crate::vision::{Architecture, Summary, labels};
use crate::{ImageProcessor, Label, ResNet, ResNetConfig, VisionTransformer, VisionTransformerConfig, stage};

/// How many images run together. More would only push each layer's output out of the cache.
const BATCH: usize = 4;

/// Labels images, as transformers' `image-classification` pipeline does.
///
/// ```
/// # use tallow_io::Image;
/// # use tallow_models::ImageClassifier;
/// let classifier = ImageClassifier::load("timm/resnet18.a1_in1k")?;
/// let image = Image::from_rgb(64, 48, vec![128; 64 * 48 * 3])?;
/// let labels = &classifier.classify(&[image], 5)?[0];
/// assert!(labels.len() == 5 && labels[0].score >= labels[1].score);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone)]
pub struct ImageClassifier {
    forward: Arc<Compiled<'static, Tensor, Tensor>>,
    processor: ImageProcessor,
    labels: Vec<String>,
    scoring: Scoring,
}

impl ImageClassifier {
    /// About 80% right on ImageNet, as ViT-Base is, for a quarter of its arithmetic and under a third of its size.
    pub const DEFAULT_MODEL: &str = "microsoft/resnet-50";

    /// Loads a ResNet that transformers or timm saved, or transformers' ViT.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let file = files.get("config.json")?;
        let Summary { architecture, classes, class_name, problem_type } = Summary::parse(&file)?;
        let is_vit = match &architecture {
            Architecture::Transformers(kind) if kind != "vit" && kind != "resnet" => {
                return Err(
                    architecture.refused(&file, "an image classifier that Tallow runs: resnet or vit")
                );
            }
            Architecture::Transformers(kind) => kind == "vit",
            Architecture::Timm(_) => false,
        };
        if let Some(name) = class_name.filter(|name| !name.ends_with("ForImageClassification")) {
            return Err(unsupported(
                files,
                format!("the model is a {name:?}, which has no head for classes"),
            ));
        }
        // The weights are the last file to arrive, so a cache that has them is complete.
        let processor = ImageProcessor::from_files(&files)?;
        let model: Result<Box<dyn Module>> = if is_vit {
            let config = VisionTransformerConfig::load(&files)?;
            VisionTransformer::new(&config, &load_weights(&files, "")?).map(|model| Box::new(model) as _)
        } else {
            let config = ResNetConfig::load(&files)?;
            ResNet::new(&config, &load_weights(&files, "")?).map(|model| Box::new(model) as _)
        };
        let model = model.map_err(|error| error.context(files))?;
        let classifier = Self::new(model, processor, labels(&file, classes)?);
        Ok(Self { scoring: Scoring::of(problem_type.as_deref(), classifier.labels.len()), ..classifier })
    }

    /// Serves any model from `[batch, 3, height, width]` to a logit for each label, such as one just trained.
    pub fn new(model: impl Module + 'static, processor: ImageProcessor, labels: Vec<String>) -> Self {
        let forward = compile(move |pixels: Tensor| model.forward(&pixels, &mut Context::inference()));
        let scoring = Scoring::of(None, labels.len());
        Self { forward: Arc::new(forward.dynamic_axis("", 0, "batch")), processor, labels, scoring }
    }

    /// The `top` labels of each image, best first, or all of them if the model has fewer.
    pub fn classify(&self, images: &[impl Borrow<Image>], top: usize) -> Result<Vec<Vec<Label>>> {
        let mut answers = Vec::with_capacity(images.len());
        for images in images.chunks(BATCH) {
            let pixels: Vec<_> = images.iter().map(|image| self.processor.process(image.borrow())).collect();
            let scores = self.scores(&Tensor::stack(&pixels, 0))?;
            answers.extend(scores.chunks(self.labels.len()).map(|scores| best(&self.labels, scores, top)));
        }
        Ok(answers)
    }

    /// The logits `[batch, classes]` of pixels `[batch, 3, height, width]` that are already processed.
    pub fn logits(&self, pixels: &Tensor) -> Result<Tensor> {
        let _span = stage!("forward");
        self.forward.call(pixels.clone())
    }

    /// The labels that the model knows, in the order of its logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// What prepares images for the model.
    pub fn processor(&self) -> &ImageProcessor {
        &self.processor
    }

    fn scores(&self, pixels: &Tensor) -> Result<Vec<f32>> {
        let (logits, classes) = (self.logits(pixels)?, self.labels.len());
        let shape = logits.shape()?;
        if classes == 0 || shape != [pixels.shape()?[0], classes] {
            let cause = format!("the model gives logits of shape {shape:?} for {classes} labels");
            return Err(Error::new(ErrorKind::Shape, cause));
        }
        super::finite_values(&self.scoring.apply(logits))
    }
}

impl fmt::Debug for ImageClassifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImageClassifier")
            .field("classes", &self.labels.len())
            .field("size", &self.processor.size())
            .finish_non_exhaustive()
    }
}
