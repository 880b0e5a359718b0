//! `coldroom loop`, driven by scripted agents.
