//! Git inside a sandbox, and the host's git afterwards.
