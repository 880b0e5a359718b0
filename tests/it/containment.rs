//! What a hostile command cannot do.
