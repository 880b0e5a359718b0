//! C and C++. A disabled function returns zeros, or traps if its type has none. GCC's extensions
//! are used, which Clang has too.

use memchr::memmem;
use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::syntax::{Edit, File, insert, inside, items};
use crate::source::protocol::Style;

const TRAP: &str = "__builtin_trap()";

/// No header is included, since it might clash with the file's own.
const PRELUDE: &str = "#ifndef COLDROOM_MARK
#define COLDROOM_MARK(path) if (coldroom_access(path, 0)) { coldroom_mkdir(path, 0777); }
extern int coldroom_access(const char *, int) __asm__(\"access\");
extern int coldroom_mkdir(const char *, unsigned) __asm__(\"mkdir\");
#endif
#line 1
";

#[derive(PartialEq)]
pub(super) enum Family {
    C,
    Cpp,
}

/// The grammar of C takes some C++ for something else, and fails on the rest.
pub(super) fn of_header(text: &[u8]) -> &'static Family {
    let signs =
        ["\nclass ", "namespace ", "template <", "template<", "std::", "public:", "constexpr "];
    let has_sign = signs.iter().any(|sign| memmem::find(text, sign.as_bytes()).is_some());
    let fits = |family: Family| {
        File::parse(&family.grammar(), text).is_some_and(|it| !it.root().has_error())
    };
    if has_sign || !fits(Family::C) && fits(Family::Cpp) { &Family::Cpp } else { &Family::C }
}

impl Dialect for Family {
    fn grammar(&self) -> Language {
        match self {
            Self::C => tree_sitter_c::LANGUAGE.into(),
            Self::Cpp => tree_sitter_cpp::LANGUAGE.into(),
        }
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let has = |field| node.child_by_field_name(field).is_some();
        match node.kind() {
            "function_definition" => {
                let name = signature(node).and_then(|it| file.field(it, "declarator"));
                let body = node.child_by_field_name("body");
                match name.zip(body.filter(|body| body.kind() == "compound_statement")) {
                    // A test framework's macro.
                    Some((name, _)) if !has("type") && name.contains("TEST") => Part::Ignored,
                    Some((name, _)) if only_initialises(node) => Part::Constructor(name),
                    Some((name, _)) => Part::Function(name),
                    None => Part::Code,
                }
            }
            "namespace_definition" | "class_specifier" | "struct_specifier" if has("body") => {
                Part::Scope(file.field(node, "name").unwrap_or_else(|| "(anonymous)".into()))
            }
            "preproc_if"
            | "preproc_ifdef"
            | "preproc_else"
            | "preproc_elif"
            | "declaration_list"
            | "linkage_specification"
            | "template_declaration" => Part::Group,
            // A prototype, a field, or an include guard.
            "declaration" | "field_declaration" if !file.text(node).contains(['=', '{']) => {
                Part::Declaration
            }
            "preproc_def" if !has("value") => Part::Declaration,
            "identifier" if node.parent().is_some_and(|up| up.kind() == "preproc_ifdef") => {
                Part::Declaration
            }
            "preproc_include"
            | "preproc_call"
            | "type_definition"
            | "using_declaration"
            | "alias_declaration"
            | "access_specifier"
            | "template_parameter_list" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let signature = signature(function)?;
        let body = function.child_by_field_name("body")?;
        let head = file.text_in(function.start_byte()..signature.start_byte());
        let mut returned = head.trim_end().to_owned();
        if let Some(trailing) =
            items(signature).iter().find(|it| it.kind() == "trailing_return_type")
        {
            returned = file.text(*trailing).into_owned();
        }
        let is_coroutine =
            ["co_return", "co_yield", "co_await"].iter().any(|it| file.text(body).contains(it));
        let end = match self {
            _ if only_initialises(function) => TRAP.into(),
            // A constructor or a destructor.
            Self::Cpp if function.child_by_field_name("type").is_none() => "return".into(),
            _ if returned.ends_with("void") || returned.ends_with("(void)") => "return".into(),
            _ if returned.ends_with('*') => "return 0".into(),
            _ if is_number(function) && !returned.ends_with('&') => "return 0".into(),
            _ if condition.mark.is_none() => TRAP.into(),
            Self::Cpp if returned.ends_with('&') || returned.ends_with("auto") || is_coroutine => {
                TRAP.into()
            }
            Self::Cpp => "return {}".into(),
            Self::C if returned.ends_with(')') => "return 0".into(),
            Self::C => format!("return __extension__ ({}){{0}}", last_type(&returned)),
        };
        let may_mark = !head.contains("constexpr") && !head.contains("consteval");
        let mark =
            condition.mark.filter(|_| may_mark).map(|mark| format!("COLDROOM_MARK(\"{mark}\") "));
        // In a block of its own, the body may start with declarations in C89 too.
        let guard = format!(" {}if ({}) {{ {end}; }} {{", mark.unwrap_or_default(), condition.test);
        Some(vec![insert(inside(body), guard), insert(body.end_byte(), "}")])
    }

    fn prelude(&self, file: &File, style: Style) -> Vec<Edit> {
        if style == Style::Marked { vec![insert(file.start(), PRELUDE)] } else { Vec::new() }
    }
}

/// The declarator that has the function's name and parameters.
fn signature(function: Node) -> Option<Node> {
    let inner = |node: &Node<'_>| -> bool { node.kind() == "function_declarator" };
    let first = function.child_by_field_name("declarator");
    let mut chain = std::iter::successors(first, |node| {
        node.child_by_field_name("declarator").or_else(|| items(*node).pop())
    });
    chain.find(inner)
}

/// A constructor whose work is done before its body.
fn only_initialises(function: Node) -> bool {
    matches!(items(function)[..], [.., list, body]
        if list.kind() == "field_initializer_list" && items(body).is_empty())
}

fn is_number(function: Node) -> bool {
    let kind = function.child_by_field_name("type").map(|returned| returned.kind());
    matches!(kind, Some("primitive_type" | "sized_type_specifier"))
}

/// The type that `head` ends with. The grammar takes a macro before it for the type.
fn last_type(head: &str) -> String {
    let words: Vec<&str> = head.split_whitespace().collect();
    match words[..] {
        [.., tag @ ("struct" | "union" | "enum"), name] => format!("{tag} {name}"),
        [.., name] => name.into(),
        [] => "int".into(),
    }
}
