//! Java. A disabled method returns zero, false or null, and a disabled constructor throws.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::syntax::{Edit, File, insert, inside, items};

pub(super) struct Java;

impl Dialect for Java {
    fn grammar(&self) -> Language {
        tree_sitter_java::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let name = || file.field(node, "name").unwrap_or_default();
        match node.kind() {
            "method_declaration" if is_test(file, node) => Part::Ignored,
            "method_declaration" if node.child_by_field_name("body").is_none() => Part::Declaration,
            "method_declaration" => Part::Function(name()),
            "constructor_declaration" | "compact_constructor_declaration" => {
                Part::Constructor(name())
            }
            "class_declaration"
            | "interface_declaration"
            | "enum_declaration"
            | "record_declaration" => Part::Scope(name()),
            "enum_body_declarations" => Part::Group,
            "package_declaration"
            | "import_declaration"
            | "module_declaration"
            | "annotation_type_declaration" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, _file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let is_array = function.child_by_field_name("dimensions").is_some();
        let end = match function.child_by_field_name("type").map(|returned| returned.kind()) {
            // It could not return with its final fields unset.
            None => "throw new Error()",
            Some("void_type") => "return",
            Some("boolean_type") if !is_array => "return false",
            Some("integral_type" | "floating_point_type") if !is_array => "return 0",
            Some(_) => "return null",
        };
        let mark = condition.mark.map(|mark| {
            let file = format!("new java.io.File(\"{mark}\")");
            format!("if (!{file}.exists()) {file}.mkdir(); ")
        });
        let body = function.child_by_field_name("body")?;
        let chained =
            items(body).into_iter().find(|it| it.kind() == "explicit_constructor_invocation");
        let at = chained.map_or(inside(body), |call| call.end_byte());
        Some(vec![insert(
            at,
            format!("{}if ({}) {end};", mark.unwrap_or_default(), condition.test),
        )])
    }
}

fn is_test(file: &File, method: Node) -> bool {
    let modifiers = method.named_child(0).filter(|first| first.kind() == "modifiers");
    let annotations = modifiers.map(items).unwrap_or_default();
    annotations
        .into_iter()
        .filter_map(|it| file.field(it, "name"))
        .any(|name| name.ends_with("Test"))
}
