//! The rules of the loop, as pure functions of the state.

pub(super) mod decision;
pub(super) mod judge;
pub(super) mod next_step;
pub(super) mod suspect;
#[cfg(test)]
mod tests;
