//! Guards for the languages in which indentation makes a block.

use tree_sitter::Node;

use super::syntax::{Edit, File, insert};

/// Puts `line` before `statement`, which is in the body of `function`.
pub(super) fn insert_line(file: &File, function: Node, statement: Node, line: &str) -> Edit {
    let before = file.before(statement);
    if before.trim().is_empty() {
        return insert(statement.start_byte(), format!("{line}\n{before}"));
    }
    // The body is on the line of the signature, and gets lines of its own.
    let outer = file.before(function);
    let outer = &outer[..outer.len() - outer.trim_start().len()];
    let uses_tabs = memchr::memmem::find(file.bytes, b"\n\t").is_some();
    let indent = format!("{outer}{}", if uses_tabs { "\t" } else { "    " });
    insert(statement.start_byte(), format!("\n{indent}{line}\n{indent}"))
}
