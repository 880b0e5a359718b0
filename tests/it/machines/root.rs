//! An image as a writable root.
