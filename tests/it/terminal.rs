//! Interactive commands.
