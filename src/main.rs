//! The `coldroom` command.

fn main() {}
