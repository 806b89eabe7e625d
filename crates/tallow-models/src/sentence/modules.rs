//! `modules.json`, and the modules that it lists after the transformer.

use serde::Deserialize;
use tallow_core::{LayerPath, Result, Tensor, Tree, layer_span};
use tallow_io::ModelFiles;
use tallow_nn::Linear;

use super::pooling::Pooling;
use crate::activation::Activation;
use crate::checkpoint::load_weights;
use crate::errors::{damaged, unsupported};
use crate::{TokenBatch, json};

const FILE: &str = "modules.json";

#[derive(Deserialize)]
pub(crate) struct ModuleList(Vec<Entry>);

#[derive(Deserialize)]
struct Entry {
    path: String,
    r#type: String,
}

impl Entry {
    /// The class's name alone, because its Python module changes between versions.
    fn kind(&self) -> &str {
        let class =
            self.r#type.strip_prefix("sentence_transformers.").and_then(|path| path.rsplit('.').next());
        class.unwrap_or(&self.r#type)
    }

    fn config_name(&self) -> String {
        format!("{}/config.json", self.path)
    }
}

impl ModuleList {
    /// The list, or `None` for a plain transformers model.
    pub fn load(files: &ModelFiles) -> Result<Option<Self>> {
        files.find(FILE)?.map(|file| json::parse(&file)).transpose()
    }

    pub(super) fn fetch(&self, files: &ModelFiles) -> Result<()> {
        for entry in self.0.iter().filter(|entry| matches!(entry.kind(), "Pooling" | "Dense")) {
            files.get(&entry.config_name())?;
            if entry.kind() == "Dense" {
                files.tensors(&entry.path)?;
            }
        }
        Ok(())
    }

    /// Refuses a model with more to it than the transformer.
    pub fn expect_transformer_alone(&self, files: &ModelFiles) -> Result<()> {
        self.after_transformer(files)?.first().map_or(Ok(()), |entry| Err(unexpected(files, entry)))
    }

    fn after_transformer(&self, files: &ModelFiles) -> Result<&[Entry]> {
        match self.0.as_slice() {
            [first, rest @ ..] if first.kind() == "Transformer" && first.path.is_empty() => Ok(rest),
            [first, ..] => Err(unexpected(files, first)),
            [] => Err(damaged(files, format!("{FILE} lists no modules"))),
        }
    }
}

fn unexpected(files: &ModelFiles, entry: &Entry) -> tallow_core::Error {
    unsupported(files, format!("{FILE}: the module `{}` at {:?} isn't supported", entry.kind(), entry.path))
}

/// Everything between the encoder's hidden states and the embeddings.
#[derive(Tree, Clone)]
pub(crate) struct Head {
    #[tree(static)]
    pooling: Pooling,
    steps: Vec<Step>,
    #[tree(static)]
    dimension: usize,
    path: LayerPath,
}

#[derive(Tree, Clone)]
enum Step {
    Dense(Box<Dense>),
    Normalize,
}

impl Head {
    /// Without a list, the head is mean pooling. Embeddings keep only their first `truncate_to` values.
    pub fn load(
        files: &ModelFiles,
        modules: Option<&ModuleList>,
        hidden: usize,
        truncate_to: Option<usize>,
    ) -> Result<Self> {
        let (pooling, rest) = match modules.map(|modules| modules.after_transformer(files)).transpose()? {
            None => (Pooling::default(), [].as_slice()),
            Some([first, rest @ ..]) if first.kind() == "Pooling" => {
                (json::parse(&files.get(&first.config_name())?)?, rest)
            }
            Some([first, ..]) => return Err(unexpected(files, first)),
            Some([]) => {
                return Err(unsupported(files, format!("{FILE} has no Pooling: not an embedding model")));
            }
        };
        let mut width = pooling.width(hidden);
        let load_step = |entry: &Entry| match entry.kind() {
            "Normalize" => Ok(Step::Normalize),
            "Dense" => {
                let dense = Dense::load(files, entry, width)?;
                width = dense.outputs;
                Ok(Step::Dense(Box::new(dense)))
            }
            _ => Err(unexpected(files, entry)),
        };
        let steps = rest.iter().map(load_step).collect::<Result<_>>()?;
        let dimension = truncate_to.map_or(width, |limit| limit.min(width));
        if dimension == 0 {
            return Err(damaged(files, "the model's embeddings have no values"));
        }
        Ok(Self { pooling, steps, dimension, path: "pooling".into() })
    }

    pub fn dimension(&self) -> usize {
        self.dimension
    }

    /// The tensors of each module that has some, with its folder.
    pub(super) fn tensors_by_folder(&self) -> impl Iterator<Item = (&str, Vec<(String, &Tensor)>)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Dense(dense) => Some((dense.folder.as_str(), dense.named_tensors())),
            Step::Normalize => None,
        })
    }

    pub(super) fn forward(&self, hidden: &Tensor, batch: &TokenBatch) -> Tensor {
        let _span = layer_span!("pooling", &self.path);
        let pooled = self.pooling.forward(hidden, batch);
        let output = self.steps.iter().fold(pooled, |x, step| match step {
            Step::Dense(dense) => dense.forward(&x),
            Step::Normalize => x.normalize(-1),
        });
        output.narrow(1, 0, self.dimension)
    }
}

#[derive(Tree, Clone)]
struct Dense {
    linear: Linear,
    #[tree(static)]
    activation: Activation,
    #[tree(static)]
    adds_input: bool,
    /// Brings the input to the output's width, so that it can be added.
    residual: Option<Linear>,
    #[tree(static)]
    outputs: usize,
    #[tree(static)]
    folder: String,
}

impl Dense {
    fn load(files: &ModelFiles, entry: &Entry, inputs: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            out_features: usize,
            bias: Option<bool>,
            activation_function: Option<Activation>,
            use_residual: Option<bool>,
            module_input_name: Option<String>,
            module_output_name: Option<String>,
        }

        let config: Config = json::parse(&files.get(&entry.config_name())?)?;
        let names = [&config.module_input_name, &config.module_output_name];
        if names.into_iter().flatten().any(|name| name != "sentence_embedding") {
            return Err(unexpected(files, entry));
        }
        let (outputs, adds_input) = (config.out_features, config.use_residual.unwrap_or(false));
        let weights = load_weights(files, &entry.path)?;
        let linear = |name, bias| {
            let new = if bias { Linear::new } else { Linear::without_bias };
            new(inputs, outputs, &weights.at(name)).map_err(|error| error.context(&entry.path).context(files))
        };
        Ok(Self {
            linear: linear("linear", config.bias.unwrap_or(true))?,
            activation: config.activation_function.unwrap_or(Activation::Tanh),
            adds_input,
            residual: (adds_input && inputs != outputs).then(|| linear("residual", false)).transpose()?,
            outputs,
            folder: entry.path.clone(),
        })
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let output = self.activation.apply(&self.linear.forward(x));
        match &self.residual {
            Some(residual) => output + residual.forward(x),
            None if self.adds_input => output + x,
            None => output,
        }
    }
}
