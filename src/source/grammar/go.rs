//! Go. A disabled function returns zero values.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::syntax::{Edit, File, insert, inside, items};
use crate::source::protocol::Style;

pub(super) struct Go;

impl Dialect for Go {
    fn grammar(&self) -> Language {
        tree_sitter_go::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let name = || file.field(node, "name").unwrap_or_default();
        match node.kind() {
            "function_declaration" | "method_declaration"
                if node.child_by_field_name("body").is_none() =>
            {
                Part::Declaration
            }
            "function_declaration" => Part::Function(name()),
            "method_declaration" => {
                let receiver =
                    node.child_by_field_name("receiver").and_then(|it| it.named_child(0));
                let receiver = receiver.and_then(|it| file.field(it, "type")).unwrap_or_default();
                Part::Function(format!("{}.{}", receiver.trim_start_matches('*'), name()))
            }
            "func_literal" => Part::Closure("(anonymous)".into()),
            "package_clause" | "import_declaration" | "type_declaration" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, _file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        // With a name for each result, a bare `return` serves for every type.
        let mut edits = Vec::new();
        match function.child_by_field_name("result") {
            Some(list) if list.kind() == "parameter_list" => {
                let mut results = items(list);
                results.retain(|result| result.child_by_field_name("name").is_none());
                edits.extend(results.iter().map(|result| insert(result.start_byte(), "_ ")));
            }
            Some(only) => {
                edits.extend([insert(only.start_byte(), "(_ "), insert(only.end_byte(), ")")])
            }
            None => {}
        }
        let mark = condition.mark.map(|mark| {
            format!("if coldroom.Access(\"{mark}\", 0) != nil {{ _ = coldroom.Mkdir(\"{mark}\", 0777) }}; ")
        });
        let guard = format!("{}if {} {{ return }}; ", mark.unwrap_or_default(), condition.test);
        edits.push(insert(inside(function.child_by_field_name("body")?), guard));
        Some(edits)
    }

    fn prelude(&self, file: &File, style: Style) -> Vec<Edit> {
        let clause = items(file.root()).into_iter().find(|item| item.kind() == "package_clause");
        let import =
            clause.map(|clause| insert(clause.end_byte(), "; import coldroom \"syscall\""));
        import.filter(|_| style == Style::Marked).into_iter().collect()
    }
}
