//! Long-lived sandboxes.
