//! What may leave a sandbox: the proxy, the port bridges and the model gateway.

pub(crate) mod http;
