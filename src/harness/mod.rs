//! How to call an agent CLI, and how to read its answer.
