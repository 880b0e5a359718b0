//! Records that cannot be changed unseen.
