//! `coldroom qa`.
