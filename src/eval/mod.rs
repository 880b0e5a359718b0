//! Tasks, hidden graders and metrics.
