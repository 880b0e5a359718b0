//! The handlers, by the object that they are about.

pub(super) mod archive;
pub(super) mod build;
pub(super) mod containers;
pub(super) mod create;
mod describe;
pub(super) mod exec;
pub(super) mod images;
pub(super) mod list;
pub(super) mod networks;
pub(super) mod output;
pub(super) mod system;
pub(super) mod transfer;
pub(super) mod volumes;

use oci_spec::image::Arch;

use super::http::Call;
use super::refusal::{Answer, Refusal};

/// Refuses a `platform` other than this machine's.
fn check_platform(call: &Call) -> Answer<()> {
    let own = Arch::default().to_string();
    let Some(asked) = call.text("platform") else { return Ok(()) };
    let parts: Vec<&str> = asked.split('/').collect();
    let is_own = |architecture: &str| architecture == own || architecture == std::env::consts::ARCH;
    match parts[..] {
        ["linux"] => Ok(()),
        ["linux", architecture, ..] | [architecture] if is_own(architecture) => Ok(()),
        _ => Err(Refusal::invalid(format!(
            "the platform {asked} is not supported: this host runs linux/{own}"
        ))),
    }
}

pub(super) const NO_BUILDKIT: &str = "BuildKit: set DOCKER_BUILDKIT=0";
