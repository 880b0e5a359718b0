//! What each role may read and write.
