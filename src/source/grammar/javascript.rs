//! JavaScript and TypeScript. A disabled function returns `undefined`.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::syntax::{Edit, File, children, insert, inside, items};
use crate::source::protocol::Style;

#[derive(PartialEq)]
pub(super) enum Variety {
    JavaScript,
    TypeScript,
    Tsx,
}

impl Dialect for Variety {
    fn grammar(&self) -> Language {
        match self {
            Self::JavaScript => tree_sitter_javascript::LANGUAGE.into(),
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(),
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX.into(),
        }
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let name = || file.field(node, "name");
        match node.kind() {
            "method_definition" if only_initialises(file, node) => {
                Part::Constructor("constructor".into())
            }
            "function_declaration" | "generator_function_declaration" | "method_definition" => {
                Part::Function(name().unwrap_or_default())
            }
            "function_expression" | "generator_function" | "arrow_function" => {
                match name_given_to(file, node) {
                    _ if wraps_a_module(file, node) => Part::Code,
                    Some(given) => Part::Function(given),
                    None => Part::Closure(name().unwrap_or_else(|| callback_name(file, node))),
                }
            }
            "class_declaration" | "abstract_class_declaration" | "class" | "internal_module" => {
                Part::Scope(name().unwrap_or_else(|| "class".into()))
            }
            "call_expression" if is_test(file, node) => Part::Ignored,
            "export_statement" if node.child_by_field_name("declaration").is_some() => Part::Group,
            "export_statement" if node.child_by_field_name("value").is_none() => Part::Declaration,
            "lexical_declaration" | "variable_declaration" if is_require(file, node) => {
                Part::Declaration
            }
            "expression_statement" if is_directive(node) => Part::Declaration,
            "import_statement"
            | "hash_bang_line"
            | "interface_declaration"
            | "type_annotation"
            | "type_alias_declaration"
            | "ambient_declaration"
            | "function_signature"
            | "method_signature"
            | "abstract_method_signature" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let test = match condition.mark {
            // Type checkers and bundlers do not look into `eval`. In a browser it leaves no mark.
            Some(mark) => format!(
                "eval(\"try {{ const fs = (process.getBuiltinModule || require)('fs'); \
                 fs.existsSync('{mark}') || fs.mkdirSync('{mark}') }} catch (_) {{}}; {}\")",
                condition.test
            ),
            None => condition.test.into(),
        };
        // `never` fits every return type, and leaves an inferred one as it is.
        let nothing = if *self == Self::JavaScript { "void 0" } else { "void 0 as never" };
        let body = function.child_by_field_name("body")?;
        if body.kind() != "statement_block" {
            let start = insert(body.start_byte(), format!("{test} ? ({nothing}) : ("));
            return Some(vec![start, insert(body.end_byte(), ")")]);
        }
        let is_setter = children(function).iter().any(|child| child.kind() == "set");
        let statements = items(body);
        // Nothing may return before `super()`, or stand before "use strict".
        let directives = statements.iter().take_while(|statement| is_directive(**statement));
        let mut calls =
            statements.iter().filter(|statement| file.text(**statement).starts_with("super("));
        let at = calls.next().or(directives.last()).map_or(inside(body), Node::end_byte);
        let value = if is_setter { "" } else { nothing };
        let end = if only_initialises(file, function) {
            "throw Error()"
        } else {
            &format!("return {value}")
        };
        Some(vec![insert(at, format!(";if ({test}) {end};"))])
    }

    /// Test scripts often run the linter first.
    fn prelude(&self, file: &File, _style: Style) -> Vec<Edit> {
        let first = file.root().child(0).filter(|first| first.kind() == "hash_bang_line");
        let at = first.map_or(file.start(), |line| (line.end_byte() + 1).min(file.bytes.len()));
        vec![insert(at, "/* eslint-disable */")]
    }
}

/// The name of the variable, key or field whose value it is.
fn name_given_to(file: &File, function: Node) -> Option<String> {
    let parent = function.parent()?;
    let field = match parent.kind() {
        "variable_declarator" | "public_field_definition" => "name",
        "field_definition" => "property",
        "pair" => "key",
        "assignment_expression" => "left",
        _ => return None,
    };
    file.field(parent, field)
}

/// Such as `app.get('/sum') callback`.
fn callback_name(file: &File, function: Node) -> String {
    let describe = || {
        let arguments = function.parent().filter(|parent| parent.kind() == "arguments")?;
        let callee = file.field(arguments.parent()?, "function")?;
        let first = arguments.named_child(0).filter(|first| first.kind() == "string");
        let first = first.map(|first| file.text(first)).unwrap_or_default();
        (callee.len() + first.len() < 80).then(|| format!("{callee}({first}) callback"))
    };
    describe().unwrap_or_else(|| "(anonymous)".into())
}

/// Whether it is called where it stands, or is handed to such a function or to `define`.
fn wraps_a_module(file: &File, function: Node) -> bool {
    let is_literal = |callee: Node| {
        let callee = callee.child_by_field_name("object").unwrap_or(callee);
        matches!(callee.kind(), "parenthesized_expression" | "function_expression")
    };
    let mut ancestors = std::iter::successors(function.parent(), Node::parent);
    let between = ["parenthesized_expression", "member_expression", "arguments"];
    let call = ancestors.find(|up| !between.contains(&up.kind()));
    let callee = call.filter(|call| call.kind() == "call_expression");
    let callee = callee.and_then(|call| call.child_by_field_name("function"));
    callee.is_some_and(|callee| is_literal(callee) || file.text(callee) == "define")
}

/// A constructor whose work is done by `super()` or by its parameters.
fn only_initialises(file: &File, method: Node) -> bool {
    let statements = method.child_by_field_name("body").map(items).unwrap_or_default();
    file.field(method, "name").is_some_and(|name| name == "constructor")
        && statements.iter().all(|statement| file.text(*statement).starts_with("super("))
}

fn is_test(file: &File, call: Node) -> bool {
    let arguments = call.child_by_field_name("arguments").map(items).unwrap_or_default();
    let callee = call.child_by_field_name("function").filter(|it| it.kind() == "identifier");
    callee.is_some_and(|callee| ["test", "it", "describe"].contains(&&*file.text(callee)))
        && matches!(arguments[..], [first, .., last]
            if first.kind() == "string" && last.kind().contains("function"))
}

fn is_directive(statement: Node) -> bool {
    statement.kind() == "expression_statement"
        && statement.named_child(0).is_some_and(|only| only.kind() == "string")
}

fn is_require(file: &File, declaration: Node) -> bool {
    items(declaration).into_iter().all(|declarator| {
        let value = declarator.child_by_field_name("value");
        let callee = value.and_then(|value| value.child_by_field_name("function"));
        callee.is_some_and(|callee| file.text(callee) == "require")
    })
}
