//! Shell. A disabled function returns 0. What follows a script's last function is its main one.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::syntax::{Edit, File, insert, inside, items};

pub(super) struct Shell;

impl Dialect for Shell {
    fn grammar(&self) -> Language {
        tree_sitter_bash::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        match node.kind() {
            "function_definition" if bracketed_body(node).is_some() => {
                Part::Function(file.field(node, "name").unwrap_or_default())
            }
            _ => Part::Code,
        }
    }

    fn guard(&self, _file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let mark = condition.mark.map(|mark| format!("[ -e {mark} ] || true > {mark}; "));
        let test = format!("{}if [ $(({})) = 1 ]", mark.unwrap_or_default(), condition.test);
        if function.kind() == "function_definition" {
            let at = inside(bracketed_body(function)?);
            return Some(vec![insert(at, format!(" {test}; then return 0; fi;"))]);
        }
        // A script that is sourced returns, and one that is run exits.
        let guard = format!("{test}; then return 0 2>/dev/null || exit 0; fi; ");
        Some(vec![insert(function.start_byte(), guard)])
    }

    fn main_statements(&self, file: &File) -> usize {
        let statements = items(file.root());
        let Some(last) = statements.iter().rposition(|it| it.kind() == "function_definition")
        else {
            return 0;
        };
        // A library's variables stay, and so does an `exit` that would end the tests early.
        let stays = |statement: &&Node| {
            ["variable_assignment", "declaration_command"].contains(&statement.kind())
                || file.field(**statement, "name").is_some_and(|name| name == "exit")
        };
        statements[last + 1..].iter().skip_while(stays).count()
    }
}

fn bracketed_body(function: Node) -> Option<Node> {
    let body = function.child_by_field_name("body")?;
    ["{", "("].contains(&body.child(0)?.kind()).then_some(body)
}
