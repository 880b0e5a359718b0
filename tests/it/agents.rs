//! The agent CLIs, against a scripted model.
