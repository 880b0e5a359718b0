//! Every grammar, on samples.
