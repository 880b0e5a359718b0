//! The user's ssh-agent, and the settings that ssh and git need to use it.

use super::draft::Draft;
use crate::Result;

/// Comes after every other mount and variable.
pub(super) fn add(_: &mut Draft) -> Result<()> {
    Ok(())
}
