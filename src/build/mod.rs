//! Builds an image from a Dockerfile.
