//! Named settings, read with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::decoder::rotary::is_positive;

/// Far above any real size. Every position below it is exact in `f32`.
pub(super) const MAX_SIZE: usize = 1 << 24;

/// Far above any real number of layers, or width of a head.
const MAX_COUNT: usize = 1 << 14;

/// A setting that is `null` counts as unset.
#[derive(Clone, Default)]
pub(super) struct Settings(pub Map<String, Value>);

impl Settings {
    /// These settings, and the entries of `defaults` that they don't mention.
    pub fn or(mut self, defaults: Value) -> Self {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    pub fn find<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.0.get(key).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|cause| format!("`{key}`: {cause}"))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        required(key, self.find(key)?)
    }

    pub fn is_on(&self, key: &str) -> Result<bool, String> {
        Ok(self.find(key)? == Some(true))
    }

    pub fn find_group(&self, key: &str) -> Result<Option<Settings>, String> {
        Ok(self.find(key)?.map(Settings))
    }

    pub fn find_size(&self, key: &str) -> Result<Option<usize>, String> {
        self.find_up_to(key, MAX_SIZE)
    }

    pub fn size(&self, key: &str) -> Result<usize, String> {
        required(key, self.find_size(key)?)
    }

    /// A size that memory is spent on before any tensor has confirmed it.
    pub fn find_count(&self, key: &str) -> Result<Option<usize>, String> {
        self.find_up_to(key, MAX_COUNT)
    }

    pub fn count(&self, key: &str) -> Result<usize, String> {
        required(key, self.find_count(key)?)
    }

    pub fn find_positive(&self, key: &str) -> Result<Option<f64>, String> {
        match self.find(key)? {
            Some(number) if !is_positive(number) => Err(format!("`{key}` must be positive, not {number}")),
            found => Ok(found),
        }
    }

    /// For a setting that files turn off with a 0.
    pub fn find_nonzero(&self, key: &str) -> Result<Option<f64>, String> {
        if self.find(key)? == Some(0.0) { Ok(None) } else { self.find_positive(key) }
    }

    pub fn positive(&self, key: &str) -> Result<f64, String> {
        required(key, self.find_positive(key)?)
    }

    fn find_up_to(&self, key: &str, limit: usize) -> Result<Option<usize>, String> {
        match self.find(key)? {
            Some(size) if size == 0 || size > limit => {
                Err(format!("`{key}` must be 1 to {limit}, not {size}"))
            }
            found => Ok(found),
        }
    }
}

fn required<T>(key: &str, found: Option<T>) -> Result<T, String> {
    found.ok_or_else(|| format!("`{key}` is missing"))
}
