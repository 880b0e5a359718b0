//! Limits on memory, processes, time and output.
