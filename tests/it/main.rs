//! Black-box tests of the built binary and the public library, on the real kernel.
//!
//! They are one program, so that they are linked once. docs/testing.md says how to run them, and
//! how a test declares what it needs from the machine.

mod world;

mod agents;
mod api;
mod audit;
mod containment;
mod daily;
mod demo;
mod docker;
mod doctor;
mod embedding;
mod errands;
mod eval;
mod everyday;
mod evidence;
mod generated;
mod git;
mod git_as_outside;
mod guard_views;
mod guards;
mod hard_links;
mod hoh;
mod host_paths;
mod images;
mod init;
mod library;
mod limits;
mod machines;
mod manual;
mod needs_acl;
mod network;
mod page;
mod policy;
mod probe;
mod projects;
mod proof;
mod providers;
mod python;
mod qa;
mod receipts;
mod released;
mod roles;
mod started;
mod store;
mod terminal;
mod transfers;
mod verdicts;
