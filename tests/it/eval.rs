//! `coldroom eval`.
