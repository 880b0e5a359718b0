//! What a blueprint allows, by which rule, and what would allow the rest.

pub(crate) mod advice;
mod grant;
mod op;
pub(crate) mod question;

pub(crate) use grant::Grant;
pub use op::Op;
