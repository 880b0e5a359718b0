//! Rust. A disabled function returns its type's default, or `Ok` of one, and else panics.

use tree_sitter::{Language, Node};

use super::dialect::{Condition, Dialect, Part};
use super::inline_tests;
use super::syntax::{Edit, File, insert, inside, items};

const ALLOW: &str = "#[allow(warnings, unused, unused_qualifications, rust_2018_idioms, clippy::all, clippy::pedantic)]";

/// The parser knows no types, so the compiler chooses: of the three methods, it takes the one with
/// the most `&` whose bounds hold.
const NOTHING: &str = "extern crate core as co; \
    struct ColdroomOf<T>(co::marker::PhantomData<T>); \
    trait ColdroomOk<T> { fn nothing(&self) -> T; } \
    impl<T: co::default::Default, E> ColdroomOk<co::result::Result<T, E>> \
    for &&ColdroomOf<co::result::Result<T, E>> { \
    fn nothing(&self) -> co::result::Result<T, E> { co::result::Result::Ok(T::default()) } } \
    trait ColdroomDefault<T> { fn nothing(&self) -> T; } \
    impl<T: co::default::Default> ColdroomDefault<T> for &ColdroomOf<T> { \
    fn nothing(&self) -> T { T::default() } } \
    trait ColdroomTrap<T> { fn nothing(&self) -> T; } \
    impl<T> ColdroomTrap<T> for ColdroomOf<T> { fn nothing(&self) -> T { panic!() } }";

pub(super) struct Rust;

impl Dialect for Rust {
    fn grammar(&self) -> Language {
        tree_sitter_rust::LANGUAGE.into()
    }

    fn part(&self, file: &File, node: Node) -> Part {
        let name = || file.field(node, "name").unwrap_or_default();
        match node.kind() {
            kind if kind.ends_with("_item") && inline_tests::is_test(file, node) => Part::Ignored,
            "function_item" if name() == "new" => Part::Constructor(name()),
            "function_item" => Part::Function(name()),
            "impl_item" => {
                let implementor = file.field(node, "type").unwrap_or_default();
                Part::Scope(implementor.split('<').next().unwrap_or_default().into())
            }
            "mod_item" | "trait_item" => Part::Scope(name()),
            "use_declaration"
            | "extern_crate_declaration"
            | "attribute_item"
            | "inner_attribute_item"
            | "struct_item"
            | "enum_item"
            | "union_item"
            | "type_item"
            | "associated_type"
            | "function_signature_item"
            | "foreign_mod_item" => Part::Declaration,
            _ => Part::Code,
        }
    }

    fn guard(&self, file: &File, function: Node, condition: &Condition) -> Option<Vec<Edit>> {
        let modifiers = items(function).into_iter().find(|it| it.kind() == "function_modifiers");
        let is_const = modifiers.is_some_and(|modifiers| file.text(modifiers).contains("const"));
        let mark = condition.mark.filter(|_| !is_const);
        let returned = function.child_by_field_name("return_type");
        let text = returned.map_or("()".into(), |returned| file.text(returned));
        let end = match returned.map(|returned| returned.kind()) {
            None | Some("unit_type") => "return".into(),
            Some("primitive_type") if text == "bool" => "return false".into(),
            Some("primitive_type") => format!("return 0u8 as {text}"),
            _ if text.starts_with("Option<") => "return None".into(),
            _ if mark.is_none() || text == "!" || text.contains("impl ") => "panic!()".into(),
            _ => format!(
                "{NOTHING} return (&&&ColdroomOf::<{text}>(co::marker::PhantomData)).nothing()"
            ),
        };
        // `extern crate` serves a crate with `no_std` too.
        let mark = mark.map(|mark| {
            format!(
                "extern crate std as coldroom; if !coldroom::path::Path::new(\"{mark}\").exists() \
                 {{ let _ = coldroom::fs::create_dir(\"{mark}\"); }} "
            )
        });
        let guard = match mark {
            Some(mark) => format!("{ALLOW} {{ {mark}if {} {{ {end}; }} }};", condition.test),
            None => format!("if {} {{ {end}; }}", condition.test),
        };
        let body = function.child_by_field_name("body")?;
        let attribute = items(body).into_iter().rfind(|it| it.kind() == "inner_attribute_item");
        Some(vec![insert(attribute.map_or(inside(body), |it| it.end_byte()), guard)])
    }
}
