//! Keeps `schemas/` equal to what the types say.

use std::path::Path;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use crate::audit::receipt::Statement;
use crate::audit::{Envelope, QaPredicate};
use crate::{Policy, Report};

/// For a document that Coldroom writes, in which a field that may be null is still required.
fn written() -> SchemaSettings {
    SchemaSettings::draft2020_12().for_serialize()
}

fn read() -> SchemaSettings {
    SchemaSettings::draft2020_12().for_deserialize()
}

/// `stored` is compiled in, because another user may be unable to read the checkout.
fn check<T: JsonSchema>(name: &str, stored: &str, settings: SchemaSettings) {
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), format!("Coldroom {name}").into());
    let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{name}.json"));
        return std::fs::write(path, generated).unwrap();
    }
    assert!(
        stored == generated,
        "schemas/{name}.json is stale: run `UPDATE_SCHEMAS=1 cargo test --lib schemas`"
    );
}

macro_rules! schemas {
    ($($name:literal: $type:ty, $settings:ident;)+) => {
        #[test]
        fn each_schema_is_what_its_type_generates() {
            $(check::<$type>($name, include_str!(concat!("../schemas/", $name, ".json")), $settings());)+
        }
    };
}

schemas! {
    "report": Report, written;
    "receipt": Envelope, written;
    "qa-statement": Statement<QaPredicate<Report>>, written;
    "timeline": crate::audit::timeline::Line, written;
    "policy": Policy, read;
    "coldroom": crate::hoh::config::File, read;
}
