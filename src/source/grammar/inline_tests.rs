//! The tests that a Rust file holds beside its code.

use std::collections::BTreeMap;
use std::ops::Range;

use tree_sitter::Node;

use super::syntax::{Edit, File, insert, is_comment, items};

/// Modules that are nested deeper keep their own tests.
const MAX_DEPTH: usize = 32;

/// Whether an attribute makes this item a test, or compiles it only for tests.
pub(super) fn is_test(file: &File, item: Node) -> bool {
    item.kind() != "attribute_item"
        && preamble(item).filter(|it| it.kind() == "attribute_item").any(|attribute| {
            let text: String = file.text(attribute).split_whitespace().collect();
            let name = text.trim_start_matches("#[").split(['(', ']']).next().unwrap_or_default();
            text.starts_with("#[cfg(test)")
                || text.starts_with("#[cfg(all(")
                    && (text.contains("all(test") || text.contains(",test"))
                || ["test", "rstest", "bench"]
                    .contains(&name.rsplit("::").next().unwrap_or_default())
        })
}

/// The attributes and comments before an item, the nearest first.
fn preamble(item: Node) -> impl Iterator<Item = Node> {
    let earlier = std::iter::successors(item.prev_named_sibling(), Node::prev_named_sibling);
    earlier.take_while(|node| {
        let is_inner = node.child_by_field_name("inner").is_some();
        node.kind() == "attribute_item" || is_comment(*node) && !is_inner
    })
}

struct Module {
    tests: Vec<Range<usize>>,
    /// Where more items can go.
    end: usize,
}

/// The text of `file`, with the tests of `other` in place of its own.
pub(super) fn take(file: &File, other: &File) -> Vec<u8> {
    let theirs = modules(other);
    let mut edits = Vec::new();
    for (path, own) in modules(file) {
        let wanted = theirs.get(&path).map_or(&[][..], |module| &module.tests);
        let mut wanted: Vec<&[u8]> = wanted.iter().map(|test| &other.bytes[test.clone()]).collect();
        for test in own.tests {
            // One that is the same stays where it is, since the order of macros matters.
            match wanted.iter().position(|text| *text == &file.bytes[test.clone()]) {
                Some(same) => _ = wanted.remove(same),
                None => edits.push(Edit { range: test, text: Vec::new() }),
            }
        }
        edits.extend(wanted.iter().map(|text| insert(own.end, [b"\n", *text, b"\n"].concat())));
    }
    file.edited(edits)
}

/// By their paths within the file.
fn modules(file: &File) -> BTreeMap<Vec<String>, Module> {
    let mut modules = BTreeMap::new();
    let mut pending = vec![(Vec::new(), file.root(), file.bytes.len())];
    while let Some((path, body, end)) = pending.pop() {
        let mut tests = Vec::new();
        for item in items(body) {
            if is_test(file, item) {
                tests.push(preamble(item).last().unwrap_or(item).start_byte()..item.end_byte());
            } else if item.kind() == "mod_item"
                && path.len() < MAX_DEPTH
                && let Some(inner) = item.child_by_field_name("body")
            {
                let mut path = path.clone();
                path.extend(file.field(item, "name"));
                pending.push((path, inner, inner.end_byte() - 1));
            }
        }
        modules.insert(path, Module { tests, end });
    }
    modules
}
