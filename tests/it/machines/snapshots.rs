//! Snapshots, forks and `image save`.
