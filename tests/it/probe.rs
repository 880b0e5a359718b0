//! Each layer, checked from inside.
