//! The settings in one of a conformer's JSON files.

use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tallow_core::Result;
use tallow_nn::Activation;

use crate::activation::Activation as NamedActivation;
use crate::errors::{damaged, unsupported};

/// A JSON object, whose missing and null fields have transformers' defaults.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub(super) struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn get<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        match self.0.get(name) {
            None | Some(Value::Null) => Ok(default),
            Some(value) => T::deserialize(value).map_err(|cause| damaged(name, cause)),
        }
    }

    /// Refuses a setting that would make the model compute something else.
    pub fn expect<T: DeserializeOwned + Copy + Display + PartialEq>(
        &self,
        name: &str,
        supported: T,
    ) -> Result<()> {
        match self.get(name, supported)? {
            found if found == supported => Ok(()),
            found => Err(unsupported(name, format!("{found} isn't supported, only {supported}"))),
        }
    }

    pub fn activation(&self, name: &str, default: NamedActivation) -> Result<Activation> {
        Ok(match self.get(name, default)? {
            NamedActivation::Identity => Activation::Identity,
            NamedActivation::Gelu => Activation::Gelu,
            NamedActivation::GeluTanh => Activation::GeluTanh,
            NamedActivation::Relu => Activation::Relu,
            NamedActivation::Sigmoid => Activation::Sigmoid,
            NamedActivation::Silu => Activation::Silu,
            NamedActivation::Tanh => Activation::Tanh,
        })
    }
}
