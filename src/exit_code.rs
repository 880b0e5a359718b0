//! The exit codes that Coldroom gives a meaning. Any other is the command's own.

pub(crate) const SUCCESS: u8 = 0;
/// Coldroom did its work, and the answer is no: not accepted, not intact, or not the same.
pub(crate) const NEGATIVE: u8 = 1;
/// The command passed, but it passes without the change too.
pub(crate) const NOT_PROVEN: u8 = 121;
/// The command succeeded, but was denied something.
pub(crate) const VIOLATION: u8 = 122;
/// The candidate changed while it was tested.
pub(crate) const VOID: u8 = 123;
pub(crate) const TIMEOUT: u8 = 124;
/// Coldroom itself refused or failed.
pub(crate) const FAILURE: u8 = 125;
pub(crate) const NOT_EXECUTABLE: u8 = 126;
pub(crate) const NOT_FOUND: u8 = 127;

/// What a shell shows for a command that `signal` ended.
pub(crate) fn of_signal(signal: i32) -> u8 {
    128 | signal as u8
}

/// The code of a command that answers a question.
pub(crate) fn success_if(condition: bool) -> u8 {
    if condition { SUCCESS } else { NEGATIVE }
}
