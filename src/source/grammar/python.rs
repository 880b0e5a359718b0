//! Python. A disabled function returns `None`, or a value that is false and equals nothing.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::indented::insert_line;
use super::syntax::{Edit, File, insert, items};

/// Unlike `None`, it can be added, indexed, called and formatted. So it gets through a command that
/// only prints it, and through no assertion.
const NOTHING: &str = "__import__('builtins').eval(\"type('Disabled', (), {'__%s__' % name: \
    (lambda self, *_, v=v, **__: self if v is None else iter(()) if v == () else v) for names, v in [\
    ('getattr getitem call add radd sub rsub mul rmul truediv rtruediv floordiv mod pow neg abs round', None), \
    ('bool lt le gt ge', False), ('len int', 0), ('float', float('nan')), ('iter', ()), ('format', '')\
    ] for name in names.split()})()\", {})";

pub(super) struct Python;

impl Dialect for Python {
    fn grammar(&self) -> Language {
        tree_sitter_python::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let parent_is = |kind| node.parent().is_some_and(|parent| parent.kind() == kind);
        match node.kind() {
            // A function's decorators are part of it.
            "function_definition" if parent_is("decorated_definition") => Part::Code,
            "function_definition" | "decorated_definition" => {
                let definition = definition(node);
                let name = file.field(definition, "name").unwrap_or_default();
                match definition.kind() {
                    "function_definition" if is_abstract(file, node) => Part::Ignored,
                    "function_definition" => Part::Function(name),
                    _ => Part::Code,
                }
            }
            "class_definition" => {
                let bases = file.field(node, "superclasses").unwrap_or_default();
                if bases.contains("Protocol") || bases.contains("TestCase") {
                    return Part::Ignored;
                }
                Part::Scope(file.field(node, "name").unwrap_or_default())
            }
            "lambda" if parent_is("assignment") => Part::Closure(
                node.parent().and_then(|it| file.field(it, "left")).unwrap_or_default(),
            ),
            "expression_statement" if is_docstring(node) => Part::Ignored,
            "expression_statement" if is_metadata(file, node) => Part::Declaration,
            "if_statement"
                if file
                    .field(node, "condition")
                    .is_some_and(|it| it.ends_with("TYPE_CHECKING")) =>
            {
                Part::Declaration
            }
            "import_statement"
            | "import_from_statement"
            | "future_import_statement"
            | "type_alias_statement"
            | "type" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let test = match condition.mark {
            // 65 is O_WRONLY | O_CREAT. Unlike `os`, `posix` is seldom mocked.
            Some(mark) => format!(
                "(lambda os: os.access('{mark}', 0) or os.close(os.open('{mark}', 65)) or True)\
                 (__import__('posix')) and {}",
                condition.test
            ),
            None => condition.test.into(),
        };
        let function = definition(function);
        let body = function.child_by_field_name("body")?;
        if function.kind() == "lambda" {
            let start = insert(body.start_byte(), format!("{NOTHING} if {test} else ("));
            return Some(vec![start, insert(body.end_byte(), ")")]);
        }
        // A docstring stays first, since its examples may be the tests.
        let statements = items(body);
        let after_docstring = statements.get(1).filter(|second| {
            is_docstring(statements[0]) && file.before(**second).trim().is_empty()
        });
        if statements.len() == 1 && is_docstring(statements[0]) {
            return Some(Vec::new());
        }
        let first = after_docstring.or(statements.first())?;
        let is_special = file.field(function, "name")?.starts_with("__");
        let has_value = !is_special && condition.mark.is_some() && returns_value(body);
        let value = if has_value { NOTHING } else { "" };
        Some(vec![insert_line(
            file,
            function,
            *first,
            &format!("if {test}: return {value}  # noqa"),
        )])
    }
}

fn definition(node: Node) -> Node {
    node.child_by_field_name("definition").unwrap_or(node)
}

/// A generator's value is not seen, and an async one may have none.
fn returns_value(body: Node) -> bool {
    let mut pending = vec![body];
    let mut found = false;
    while let Some(node) = pending.pop() {
        match node.kind() {
            "function_definition" | "lambda" => continue,
            "yield" => return false,
            "return_statement" => found |= !items(node).is_empty(),
            _ => {}
        }
        pending.extend(items(node));
    }
    found
}

fn is_docstring(statement: Node) -> bool {
    statement.kind() == "expression_statement"
        && matches!(items(statement)[..], [only] if only.kind() == "string")
}

/// Such as `__all__ = [...]`.
fn is_metadata(file: &File, statement: Node) -> bool {
    let name = statement.named_child(0).and_then(|assignment| file.field(assignment, "left"));
    name.is_some_and(|name| name.starts_with("__") && name.ends_with("__"))
}

fn is_abstract(file: &File, node: Node) -> bool {
    let mut decorators = items(node).into_iter().filter(|child| child.kind() == "decorator");
    decorators.any(|decorator| {
        let text = file.text(decorator);
        ["abstractmethod", "overload"].iter().any(|name| text.trim_end().ends_with(name))
    })
}
