//! Freezing candidates, and the store's commands.
