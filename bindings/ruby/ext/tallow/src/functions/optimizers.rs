//! The optimizers. As with the layers, Ruby keeps the tensors and what stays here is hollow.

use std::sync::Arc;

use magnus::prelude::*;
use magnus::{RArray, Value};
use tallow::nn::optim::{self, Accumulated, Clipped, Optimizer, Schedule};
use tallow::{Tensor, Tree};

use super::layers::filled;
use crate::convert::{FromRuby, Name, Named};
use crate::failure::{Failure, Result};
use crate::offload::offload_unless_small;
use crate::table::{Call, table};

/// From an optimizer's state, the weights and their gradients to the next weights and state.
type Hollow =
    Box<dyn Fn(Vec<Tensor>, Named<Tensor>, &Named<Tensor>) -> (Named<Tensor>, Vec<Tensor>) + Send + Sync>;

/// A hollow optimizer, and its state by name in the order in which it takes it.
type Built = (Arc<Hollow>, Vec<(String, Tensor)>);

/// Defines `Rule`, which is any of the optimizers with its settings.
macro_rules! rules {
    ($($rule:ident: $($setting:ident)+;)*) => {
        #[derive(Tree, Clone)]
        enum Rule {
            $($rule(optim::$rule),)*
        }

        impl Rule {
            fn new(name: &str, rate: Schedule, weights: &Named<Tensor>) -> Result<Rule> {
                match name {
                    $(stringify!($rule) => Ok(Rule::$rule(optim::$rule::new(rate, weights))),)*
                    _ => Err(Failure::Argument(format!("{name} isn't an optimizer"))),
                }
            }

            fn set(self, name: &str, value: Value, call: &Call) -> Result<Rule> {
                match self {
                    $(Rule::$rule(rule) => match name {
                        $(stringify!($setting) => {
                            Ok(Rule::$rule(rule.$setting(FromRuby::from_ruby(value, call)?)))
                        })+
                        _ => {
                            let known = [$(stringify!($setting)),+].join(", ");
                            Err(Failure::Argument(format!("unknown setting; there are {known}")))
                        }
                    },)*
                }
            }
        }

        impl Optimizer for Rule {
            fn update<M: Tree + Clone>(self, model: M, gradients: &M) -> (M, Self) {
                match self {
                    $(Rule::$rule(rule) => {
                        let (model, rule) = rule.update(model, gradients);
                        (model, Rule::$rule(rule))
                    })*
                }
            }
        }
    };
}

rules! {
    Sgd: momentum dampening nesterov weight_decay;
    Adam: beta1 beta2 eps amsgrad weight_decay;
    AdamW: beta1 beta2 eps amsgrad weight_decay;
    Adamax: beta1 beta2 eps weight_decay;
    RmsProp: alpha eps momentum centered weight_decay;
    Adagrad: eps weight_decay;
    Adadelta: rho eps weight_decay;
    Adafactor: beta2_decay min_scale clip_threshold weight_decay;
    Lion: beta1 beta2 weight_decay;
    Muon: momentum nesterov iterations weight_decay;
}

table! { NATIVE for ["Native."] with call {
    [optimizer] (weights: Named<Tensor>, name: Name, lr: Rate, settings: Value, max_norm: Option<f64>,
        accumulate: Option<u32>) -> Built => {
        let mut rule = Rule::new(&name.0, lr.0, &weights)?;
        for setting in RArray::try_convert(settings)? {
            let (Name(name), value) = FromRuby::from_ruby(setting, call)?;
            rule = rule.set(&name, value, call).map_err(|failure| failure.about(&name))?;
        }
        match max_norm {
            Some(max_norm) => accumulating(Clipped::new(rule, max_norm), accumulate, &weights),
            None => accumulating(rule, accumulate, &weights),
        }
    };
    [update] (optimizer: Arc<Hollow>, state: Vec<Tensor>, weights: Named<Tensor>,
        gradients: Named<Tensor>) -> (Named<Tensor>, Vec<Tensor>) => {
        let gradient =
            |name: &String| (name.clone(), gradients.get(name).cloned().unwrap_or_else(Tensor::absent));
        let gradients = weights.keys().map(gradient).collect();
        offload_unless_small(call, move || Ok(optimizer(state, weights, &gradients)))?
    };
    [rate_at] (rate: Rate, step: Tensor) => rate.0.at(&step);
    [clip_grad_norm] (gradients: Vec<Tensor>, max_norm: f64) -> (Vec<Tensor>, Tensor)
        => optim::clip_grad_norm(&gradients, max_norm);
    [clip_grad_value] (gradients: Vec<Tensor>, limit: f64) -> Vec<Tensor>
        => optim::clip_grad_value(&gradients, limit);
}}

fn accumulating<O: Optimizer + Send + Sync + 'static>(
    inner: O,
    count: Option<u32>,
    weights: &Named<Tensor>,
) -> Built {
    match count {
        Some(count) => hollowed(Accumulated::new(inner, count, weights)),
        None => hollowed(inner),
    }
}

fn hollowed<O: Optimizer + Send + Sync + 'static>(optimizer: O) -> Built {
    let state = optimizer.named_tensors().into_iter().map(|(name, tensor)| (name, tensor.clone())).collect();
    let hollow = optimizer.map_tensors(|_| Tensor::absent());
    let update: Hollow = Box::new(move |state, weights, gradients| {
        let (weights, optimizer) = filled(&hollow, state).update(weights, gradients);
        (weights, optimizer.tensors().into_iter().cloned().collect())
    });
    (Arc::new(update), state)
}

/// A number, or a schedule as its kind and three arguments.
struct Rate(Schedule);

impl FromRuby for Rate {
    fn signature() -> String {
        "untyped".into()
    }

    fn from_ruby(value: Value, call: &Call) -> Result<Self> {
        if RArray::from_value(value).is_none() {
            return Ok(Rate(f64::from_ruby(value, call)?.into()));
        }
        let (Name(kind), first, second, steps): (_, Value, Value, u64) = FromRuby::from_ruby(value, call)?;
        if kind == "followed_by" {
            return Ok(Rate(Rate::from_ruby(first, call)?.0.then(steps, Rate::from_ruby(second, call)?.0)));
        }
        let (start, second) = (f64::from_ruby(first, call)?, f64::from_ruby(second, call)?);
        Ok(Rate(match kind.as_str() {
            "linear" => Schedule::linear(start, second, steps),
            "cosine_decay" => Schedule::cosine_decay(start, second, steps),
            "step_decay" => Schedule::step_decay(start, second, steps),
            "exponential_decay" => Schedule::exponential_decay(start, second),
            _ => return Err(Failure::Argument(format!("{kind} isn't a schedule"))),
        }))
    }
}
