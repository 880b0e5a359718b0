//! Hash, test, hash.
