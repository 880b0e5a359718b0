//! A JSON object that can be edited while the rest of it stays as it was written.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// A tool's schema and a model's own earlier output keep their order and their numbers.
#[derive(Serialize, Deserialize)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub(super) fn parse(body: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(body)
            .map_err(|cause| format!("the request is not a JSON object: {cause}"))
    }

    /// `None` if the field is absent or of another type.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Servers differ in what they take for true, so all but false and null is.
    pub(super) fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !["false", "null"].contains(&value.get()))
    }

    pub(super) fn set(&mut self, name: &str, value: impl Serialize) {
        self.0.insert(name.into(), to_raw_value(&value).expect("the value is JSON"));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Edits a field, if it is an object.
    pub(super) fn edit(&mut self, name: &str, edit: impl Fn(&mut Self)) {
        if let Some(mut inner) = self.get(name) {
            edit(&mut inner);
            self.set(name, inner);
        }
    }

    /// Edits each item of a field, if it is a list of objects.
    pub(super) fn edit_each(&mut self, name: &str, edit: impl Fn(&mut Self)) {
        let Some(mut items) = self.get::<Vec<Box<RawValue>>>(name) else { return };
        for item in &mut items {
            let Ok(mut inner) = serde_json::from_str::<Self>(item.get()) else { continue };
            edit(&mut inner);
            *item = to_raw_value(&inner).expect("it was JSON");
        }
        self.set(name, items);
    }

    pub(super) fn to_bytes(&self) -> bytes::Bytes {
        serde_json::to_vec(self).expect("it was JSON").into()
    }
}
