//! A conformer with a CTC head, as Parakeet CTC is.

use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};
use tallow_core::{Error, ErrorKind, Group, QType, Result, Tensor, Tree};
use tallow_io::{ModelFiles, ModelSource};
use tallow_nn::{Context, Module, Weights, has_sharded_layers};

use super::config::Form;
use super::convolution::Pointwise;
use super::fields::Fields;
use super::{Conformer, ConformerConfig};
use crate::checkpoint::load_weights;
use crate::errors::{damaged, invalid, unsupported};
use crate::json;
use crate::save::{write_folder, write_json, write_weights};

/// What a saved tokenizer calls the blank, as Parakeet's does.
const BLANK: &str = "<pad>";

/// A [`Conformer`] that scores each token, and a blank, at each of its frames. Train it with
/// [`Tensor::ctc_loss`].
///
/// Its tensors have the names of transformers' `ParakeetForCTC`.
#[derive(Tree, Clone)]
pub struct ConformerCtc {
    encoder: Conformer,
    ctc_head: Pointwise,
    #[tree(static)]
    classes: usize,
    #[tree(static)]
    blank: usize,
}

/// A token that [`ConformerCtc::decode`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CtcToken {
    /// Its id.
    pub id: u32,
    /// The output frames at which it scores highest.
    pub frames: Range<usize>,
}

impl ConformerCtc {
    /// Loads a Parakeet CTC model in transformers' layout, without its tokenizer.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::read(&source.into().open()?, None)
    }

    /// Like [`load`](Self::load), spread over the ranks of `group`, who must then make the same calls.
    pub fn load_sharded(source: impl Into<ModelSource>, group: &Group) -> Result<Self> {
        Self::read_as(&source.into().open()?, |weights| weights.with_group(group))
    }

    pub(super) fn read(files: &ModelFiles, qtype: Option<QType>) -> Result<Self> {
        Self::read_as(files, |weights| qtype.into_iter().fold(weights, Weights::quantized))
    }

    fn read_as(files: &ModelFiles, view: impl FnOnce(Weights) -> Weights) -> Result<Self> {
        let file = files.get("config.json")?;
        let (classes, blank) =
            head_sizes(&json::parse(&file)?).map_err(|error| error.context(file.name()))?;
        let (config, weights) = (ConformerConfig::load(files)?, view(load_weights(files, "")?));
        let model = Self::new(&config, classes - 1, &weights).map_err(|error| error.context(files))?;
        Ok(Self { blank, ..model })
    }

    /// Builds a model for this many `tokens`, whose ids start at 0. The blank comes after them.
    pub fn new(config: &ConformerConfig, tokens: usize, weights: &Weights) -> Result<Self> {
        let classes = tokens.saturating_add(1);
        Ok(Self {
            encoder: Conformer::new(config, &weights.at("encoder"))?,
            ctc_head: Pointwise::new(config.width, classes, true, &weights.at("ctc_head"))?,
            classes,
            blank: tokens,
        })
    }

    /// The encoder under the head.
    pub fn encoder(&self) -> &Conformer {
        &self.encoder
    }

    /// The id that stands for no token.
    pub fn blank(&self) -> usize {
        self.blank
    }

    /// The `[batch, time', tokens + 1]` logits of padded clips, and their `[batch, time']` mask.
    /// See [`Conformer::forward_masked`].
    #[track_caller]
    pub fn forward_masked(
        &self,
        features: &Tensor,
        mask: &Tensor,
        context: &mut Context,
    ) -> (Tensor, Tensor) {
        let (frames, is_speech) = self.encoder.forward_masked(features, mask, context);
        (self.ctc_head.forward(&frames), is_speech)
    }

    /// The tokens in one clip's `[time', tokens + 1]` logits: each frame's best, without repeats and blanks.
    pub fn decode(&self, logits: &Tensor) -> Result<Vec<CtcToken>> {
        let shape = logits.shape()?;
        if shape.len() != 2 || shape[1] != self.classes {
            let cause = format!("the logits {shape:?} aren't [time, {}]", self.classes);
            return Err(Error::new(ErrorKind::Shape, cause));
        }
        let (mut tokens, mut end) = (Vec::new(), 0);
        for run in logits.argmax(1).to_vec::<i64>()?.chunk_by(PartialEq::eq) {
            end += run.len();
            if run[0] as usize != self.blank {
                tokens.push(CtcToken { id: run[0] as u32, frames: end - run.len()..end });
            }
        }
        Ok(tokens)
    }

    /// Writes a FastConformer as a new folder that `tallow transcribe` and transformers load.
    ///
    /// `pieces` has the text of each token but the blank, with `▁` in front where it starts a word. The folder
    /// says that the features are NeMo's log-mel bands at 16 kHz.
    pub fn save(&self, folder: impl AsRef<Path>, pieces: &[impl AsRef<str>]) -> Result<()> {
        let (folder, config) = (folder.as_ref(), self.encoder.config());
        if !matches!(config.form, Form::Fast(_)) {
            return Err(unsupported(folder.display(), "Parakeet's layout holds only a FastConformer"));
        }
        if has_sharded_layers(self) {
            return Err(unsupported(folder.display(), "this rank holds only a part of the model"));
        }
        if pieces.len() + 1 != self.classes {
            let cause = format!("there are {} pieces for {} tokens", pieces.len(), self.classes - 1);
            return Err(invalid(cause));
        }
        let model = json!({
            "architectures": ["ParakeetForCTC"],
            "model_type": "parakeet_ctc",
            "vocab_size": self.classes,
            "pad_token_id": self.blank,
            "encoder_config": config.to_parakeet_json(),
        });
        let features = json!({
            "feature_extractor_type": "ParakeetFeatureExtractor",
            "processor_class": "ParakeetProcessor",
            "feature_size": config.bands,
            "sampling_rate": 16_000,
        });
        let settings = [
            ("config.json", model),
            ("preprocessor_config.json", features),
            ("tokenizer.json", self.tokenizer_json(pieces)),
            ("tokenizer_config.json", json!({"tokenizer_class": "ParakeetTokenizer", "pad_token": BLANK})),
        ];
        let tensors = self.named_tensors().into_iter().map(|(name, tensor)| (name, tensor.clone())).collect();
        write_folder(folder, |draft| {
            settings.iter().try_for_each(|(name, value)| write_json(&draft.join(name), value))?;
            write_weights(&draft.join("model.safetensors"), &tensors)
        })
    }

    /// A tokenizer that splits a text into as few of the pieces as it can.
    fn tokenizer_json(&self, pieces: &[impl AsRef<str>]) -> Value {
        let mut vocabulary: Vec<_> = pieces.iter().map(|piece| (piece.as_ref(), -1.0)).collect();
        vocabulary.insert(self.blank, (BLANK, -1.0));
        let spaces =
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
        json!({
            "version": "1.0",
            "added_tokens": [{
                "id": self.blank, "content": BLANK, "special": true,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            }],
            "pre_tokenizer": spaces,
            "decoder": spaces,
            "model": {"type": "Unigram", "vocab": vocabulary},
        })
    }
}

impl Module for ConformerCtc {
    fn forward(&self, features: &Tensor, context: &mut Context) -> Tensor {
        self.ctc_head.forward(&self.encoder.forward(features, context))
    }
}

/// The number of classes, and which is the blank.
fn head_sizes(fields: &Fields) -> Result<(usize, usize)> {
    let kind = fields.get("model_type", String::new())?;
    if kind != "parakeet_ctc" {
        return Err(unsupported("model_type", format!("`{kind}` isn't parakeet_ctc")));
    }
    let (classes, blank) = (fields.get("vocab_size", 1025)?, fields.get("pad_token_id", 1024)?);
    if blank >= classes {
        return Err(damaged("pad_token_id", format!("the blank {blank} isn't one of {classes} classes")));
    }
    Ok((classes, blank))
}
