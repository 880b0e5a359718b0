//! Images as root file systems.
