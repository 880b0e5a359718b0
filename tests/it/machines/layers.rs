//! Layers that images share.
