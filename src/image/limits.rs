//! The limits that pulls, snapshots and builds share. docs/images.md lists them.

pub(crate) const MAX_GIB: u64 = 32;
pub(crate) const MAX_ENTRIES: usize = 2_000_000;
/// Of a path.
pub(crate) const MAX_DEPTH: usize = 256;
/// Real layers grow about threefold, and a small one may be mostly padding.
const MAX_GROWTH: u64 = 200;
const GROWTH_FREE_MIB: u64 = 256;

/// How many bytes a compressed tar may unpack to.
pub(crate) fn grown(compressed: u64) -> u64 {
    compressed.saturating_mul(MAX_GROWTH).saturating_add(GROWTH_FREE_MIB << 20)
}

/// [`grown`] in words.
pub(crate) fn growth() -> String {
    format!("{GROWTH_FREE_MIB} MiB plus {MAX_GROWTH} times its compressed size")
}
