//! Why a sandbox is being prepared.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run,
    /// The same blueprint, but nothing that a later run depends on is made or settled.
    Explain,
}
