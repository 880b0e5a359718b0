//! Roles, files and flags, resolved to one blueprint. This decides, and makes no change.

pub(crate) mod blueprint;
pub(crate) mod caches;
pub(crate) mod container;
mod current;
mod dotfiles;
mod draft;
pub(crate) mod engine;
pub(crate) mod explain;
mod grants;
pub(crate) mod guarded;
pub(crate) mod guards;
pub(crate) mod host;
pub(crate) mod hosts;
mod image_root;
pub(crate) mod late;
mod limits;
mod mount;
pub(crate) mod mounts;
mod offline;
pub(crate) mod patterns;
mod pnpm;
mod resolve;
mod role;
mod search_path;
pub(crate) mod secrets;
pub(crate) mod selection;
mod settings;
mod source;
mod spec;
mod ssh;
pub(crate) mod ssh_agent;
mod stand_ins;
mod system;
#[cfg(test)]
mod tests;
mod toolchains;
pub(crate) mod units;
pub(crate) mod unused;
pub(crate) mod variables;
mod wildcard;
mod words;

pub(crate) use blueprint::{Blueprint, HOME};
pub(crate) use current::Current;
pub(crate) use draft::Scope;
pub(crate) use image_root::ImageRoot;
pub(crate) use limits::{Limits, with_limits};
pub(crate) use mount::{Access, Kind, Mount, Origin, Upper};
pub(crate) use resolve::{Resources, check_breadth};
pub use role::Role;
pub(crate) use selection::Selection;
pub use settings::{Audit, Layer, Policy};
pub(crate) use settings::{Trace, Version};
pub(crate) use source::{Source, from_home_or};
pub(crate) use spec::{Project, RunSpec};
pub(crate) use system::DEFAULT_PATH;
pub(crate) use system::machine::ONE_ID;
pub(crate) use variables::Variables;
pub(crate) use words::words;

/// Reads one of the files in `policies/`.
pub(crate) fn built_in<T: serde::de::DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the tests load every built-in policy")
}

/// Makes a property test quick, and the same each time.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
