//! GDScript. A guard leaves no mark, since Godot 3 and Godot 4 have no way to write a file in common.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::indented::insert_line;
use super::syntax::{Edit, File, items};

/// How the names of the built-in types start that cannot be null.
const VALUE_TYPES: [&str; 14] = [
    "Vector",
    "Rect2",
    "Transform",
    "Color",
    "Plane",
    "Quat",
    "Basis",
    "AABB",
    "Pool",
    "Packed",
    "NodePath",
    "StringName",
    "Callable",
    "Projection",
];

pub(super) struct GdScript;

impl Dialect for GdScript {
    fn grammar(&self) -> Language {
        tree_sitter_gdscript::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let name = || file.field(node, "name").unwrap_or_default();
        match node.kind() {
            "function_definition" if node.child_by_field_name("body").is_some() => {
                Part::Function(name())
            }
            "constructor_definition" => Part::Function("_init".into()),
            "class_definition" => Part::Scope(name()),
            "extends_statement" | "class_name_statement" | "signal_statement" | "annotation" => {
                Part::Declaration
            }
            _ => Part::Code,
        }
    }

    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let returned = file.field(function, "return_type").unwrap_or_default();
        let is_value = VALUE_TYPES.iter().any(|start| returned.starts_with(start));
        let value = match returned.split('[').next()? {
            "" | "void" => String::new(),
            "int" | "float" => "0".into(),
            "bool" => "false".into(),
            "String" => "\"\"".into(),
            "Array" => "[]".into(),
            "Dictionary" => "{}".into(),
            "PackedScene" | "ColorRect" => "null".into(),
            name if is_value => format!("{name}()"),
            // It is a class or an enum, and each style tries one.
            _ if condition.mark.is_some() => "null".into(),
            _ => "0".into(),
        };
        let first = *items(function.child_by_field_name("body")?).first()?;
        let line = format!("if {}: return {value}", condition.test);
        Some(vec![insert_line(file, function, first, line.trim_end())])
    }
}
