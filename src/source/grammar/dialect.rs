//! What the parser must know of a language.

use tree_sitter::{Language, Node};

use super::syntax::{Edit, File};
use crate::source::protocol::Style;

pub(super) trait Dialect {
    fn grammar(&self) -> Language;

    fn part(&self, file: &File, node: Node) -> Part;

    /// The edits that make a function end at once if `condition` holds.
    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>>;

    /// What the guards of a file need, once.
    fn prelude(&self, _file: &File, _style: Style) -> Vec<Edit> {
        Vec::new()
    }

    /// How many of a file's last statements count as its main function.
    fn main_statements(&self, _file: &File) -> usize {
        0
    }
}

pub(super) enum Part {
    Function(String),
    /// A function that only a trap disables, and without which no other can be called.
    Constructor(String),
    /// A function without a name. Within another, it is part of that one.
    Closure(String),
    /// A class or a module, whose `body` has items of its own.
    Scope(String),
    /// It stays as it is, and no change to it counts: an inline test, or documentation.
    Ignored,
    /// An import or a type, which does nothing until other code uses it.
    Declaration,
    /// Its children are items of their own, as those of `#ifdef` are.
    Group,
    Code,
}

pub(super) struct Condition<'a> {
    /// A comparison that reads the same in every language but shell. No compiler treats it as it
    /// would `true` or `false`.
    pub test: &'a str,
    /// A path to create first. It is absent in the plain style.
    pub mark: Option<&'a String>,
}
