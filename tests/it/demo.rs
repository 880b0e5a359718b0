//! `coldroom demo`.
