//! What may leave a sandbox: the proxy, the port bridges and the model gateway.

pub(crate) mod gateway;
pub(crate) mod http;
mod runtime;

pub(crate) use runtime::Guard;
