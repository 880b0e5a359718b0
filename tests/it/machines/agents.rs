//! The host's agent CLI in any image.
