//! A parsed file, and edits to its text.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use tree_sitter::{Language, Node, ParseOptions, ParseState, Parser, Tree};

const TIME_FOR_A_FILE: Duration = Duration::from_secs(10);
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct File<'a> {
    pub bytes: &'a [u8],
    tree: Tree,
}

/// Puts `text` in the place of `range`.
pub(super) struct Edit {
    pub range: Range<usize>,
    pub text: Vec<u8>,
}

pub(super) fn insert(at: usize, text: impl Into<Vec<u8>>) -> Edit {
    Edit { range: at..at, text: text.into() }
}

impl<'a> File<'a> {
    pub(super) fn parse(grammar: &Language, bytes: &'a [u8]) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(grammar).ok()?;
        let start = Instant::now();
        let mut go_on = |_: &ParseState| match start.elapsed() < TIME_FOR_A_FILE {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        let options = ParseOptions::new().progress_callback(&mut go_on);
        let mut read = |at: usize, _| bytes.get(at..).unwrap_or_default();
        Some(Self { bytes, tree: parser.parse_with_options(&mut read, None, Some(options))? })
    }

    pub(super) fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub(super) fn text(&self, node: Node) -> Cow<'a, str> {
        self.text_in(node.byte_range())
    }

    pub(super) fn text_in(&self, range: Range<usize>) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes.get(range).unwrap_or_default())
    }

    /// The text of one of a node's fields.
    pub(super) fn field(&self, node: Node, name: &str) -> Option<String> {
        Some(self.text(node.child_by_field_name(name)?).into_owned())
    }

    /// What stands before a node on its line.
    pub(super) fn before(&self, node: Node) -> Cow<'a, str> {
        let newline = memchr::memrchr(b'\n', &self.bytes[..node.start_byte()]);
        self.text_in(newline.map_or(self.start(), |at| at + 1)..node.start_byte())
    }

    /// Where the text begins, after a byte order mark.
    pub(super) fn start(&self) -> usize {
        if self.bytes.starts_with(BOM) { BOM.len() } else { 0 }
    }

    /// Edits at one place keep their order. None may overlap another.
    pub(super) fn edited(&self, mut edits: Vec<Edit>) -> Vec<u8> {
        edits.sort_by_key(|edit| edit.range.start);
        let mut text = Vec::new();
        let mut done = 0;
        for edit in edits {
            text.extend(self.bytes.get(done..edit.range.start).unwrap_or_default());
            text.extend(edit.text);
            done = done.max(edit.range.end);
        }
        text.extend(&self.bytes[done..]);
        text
    }
}

pub(super) fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

/// The children that are code: neither punctuation nor comments.
pub(super) fn items(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|child| !is_comment(*child)).collect()
}

pub(super) fn is_comment(node: Node) -> bool {
    node.kind().ends_with("comment")
}

/// Just inside the bracket that a body starts with.
pub(super) fn inside(body: Node) -> usize {
    body.start_byte() + 1
}
