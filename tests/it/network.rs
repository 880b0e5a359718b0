//! The proxy, the port bridges and the model gateway.
