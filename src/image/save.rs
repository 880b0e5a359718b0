//! Writes an image as an OCI archive.
