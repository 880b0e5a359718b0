//! Makes an image of what a writable root has changed.
