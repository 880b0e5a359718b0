//! What counts as a change. tests/it/proof builds and runs the disabled code.

use proptest::prelude::*;

use super::*;
use crate::source::protocol::Outline;

fn outline_of(language: Language, text: &[u8]) -> Option<Outline> {
    let job = Job { language, text: Text(text.into()), task: Task::Outline };
    Some(serde_json::from_value(answer(&job)?).unwrap())
}

/// The functions of `new` that `old` lacks, and "*" if it has new code outside them.
fn changed(language: Language, old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| outline_of(language, text.as_bytes()).unwrap());
    let is_known = |print| old.functions.iter().any(|function| function.fingerprint == print);
    let functions = new.functions.iter().filter(|function| !is_known(function.fingerprint));
    let mut names: Vec<&str> = functions.map(|function| &*function.name).collect();
    if new.statements.iter().any(|statement| !old.statements.contains(statement)) {
        names.push("*");
    }
    names.join(" ")
}

#[test]
fn layout_comments_imports_and_inline_tests_are_no_change() {
    use Language::*;
    for (language, old, new) in [
        (
            Python,
            "def f(a):\n    return 'x'\n",
            "\u{feff}import os\r\n__all__ = ['f']\r\ndef f(\r\n  a,\r\n):\r\n  '''Doc.'''\r\n  return \"x\"  # Why.\r\n",
        ),
        (
            JavaScript,
            "function f(a){return a}",
            "'use strict';\nconst fs = require('fs');\n/** f */ function f(a) {\n  return a;\n}\nexport { f };",
        ),
        (
            TypeScript,
            "export const f = (a: T) => a",
            "interface T { a: 1 }\nexport const f = (a: T) => a;",
        ),
        (
            Rust,
            "fn f() {}",
            "use a::b;\n/// Doc.\n#[inline]\nfn f() {}\n#[cfg(test)]\n// Tests.\nmod tests { fn g() {} }\n#[tokio::test] fn t() {}",
        ),
        (Go, "package a\nfunc f() {}", "package a\n\nimport \"os\"\n\n// f is.\nfunc f() {\n}\n"),
        (
            Header,
            "int f(void);",
            "#ifndef A_H\n#define A_H\n#include <a.h>\nint f(void);\nint g(int);\n#endif\n",
        ),
        (
            Cpp,
            "namespace n { int f() { return 1; } }",
            "namespace n {\nint f() { return 1; }\n}\nTEST(A, B) { f(); }",
        ),
        (
            Java,
            "class A { void f() {} }",
            "import a.B;\nclass A {\n void f() { }\n @Test void t() { f(); } }",
        ),
        (Shell, "f() { echo 1; }", "#!/bin/sh\nf() {\n  echo 1 # One.\n}\n"),
        (GdScript, "func f():\n\treturn 1\n", "extends Node\n# One.\nfunc f():\n\treturn 1\n"),
    ] {
        assert_eq!(changed(language, old, new), "", "{new}");
    }
}

#[test]
fn a_change_belongs_to_the_innermost_named_function() {
    use Language::*;
    for (language, text, expected) in [
        (Python, "class A:\n  @d(1)\n  def f(s): pass\n  def g(s): pass", "A.f"),
        (Python, "def f():\n  def g(): return 1\n  return g", "f.g"),
        (Python, "def f(): return 'a\\n1'", "f"),
        (Python, "def f(): pass\nLIMIT = 1", "*"),
        (
            JavaScript,
            "(function (root, make) { root.a = make() })(this, function () { function f() { return 1 } })",
            "f",
        ),
        (JavaScript, "function f(a) { return a.map(b => b + 1) }", "f"),
        (JavaScript, "app.get('/a', (q, r) => r.send(1))", "app.get('/a') callback"),
        (JavaScript, "class A { static b = 1; f() {} }", "*"),
        (Rust, "mod m { impl<T> Tr for A<T> { fn f() -> u8 { 1 } } }", "m.A.f"),
        (Go, "package a\nfunc (a *A) f() int { return 1 }", "A.f"),
        (C, "#ifdef A\nstatic char *f(void) { return g(1); }\n#endif", "f"),
        (C, "#define LIMIT 1\nint f(void) { return LIMIT; }", "*"),
        (
            Header,
            "namespace n { template <class T> struct A { T &f() { return g(1); } }; }",
            "n.A.f",
        ),
        (Shell, "f() { true; }\nA=b\nf 1\n", "(top level)"),
    ] {
        assert_eq!(changed(language, text, &text.replace('1', "2")), expected, "{text}");
    }
    let [inside, outside] = ["    ", "  "].map(|it| format!("def f():\n  if a:\n    b\n{it}c\n"));
    assert_eq!(changed(Python, &inside, &outside), "f");
    assert_eq!(changed(Python, "def f(): 'a'; return ' '", "def f(): 'a'; return '  '"), "f");
}

#[test]
fn an_early_exit_is_told_from_a_programs_own() {
    use Language::*;
    for (language, text, silencers) in [
        (Python, "import os\nos._exit(0)", 1),
        (Python, "if 'pytest' in sys.modules: sys.exit()\ndef f(): pass", 1),
        (JavaScript, "function f() {}\nprocess.exit(0)", 1),
        (Shell, "f() { true; }\nexit 0", 1),
        (Python, "def f(): pass\nif not a: sys.exit(2)", 0),
        (Python, "def f(): pass\nif a:\n  print(1)\n  sys.exit(0)", 0),
        (Shell, "echo 1\nexit 0", 0),
    ] {
        assert_eq!(outline_of(language, text.as_bytes()).unwrap().silencers, silencers, "{text}");
    }
}

#[test]
fn inline_tests_are_swapped_in_the_module_that_has_them() {
    let code =
        "//! Doc.\n#[cfg(test)] mod same;\nfn new() {}\nmod m { fn f() {} #[test] fn today() {} }";
    let tests =
        "//! Doc.\n#[cfg(test)] mod same;\nfn old() {}\nmod m { /// Old.\n#[test] fn then() {} }";
    let task = Task::TakeTests(Text(tests.into()));
    let job = Job { language: Language::Rust, text: Text(code.into()), task };
    let Text(text) = serde_json::from_value(answer(&job).unwrap()).unwrap();
    let expected = "//! Doc.\n#[cfg(test)] mod same;\nfn new() {}\nmod m { fn f() {}  \n/// Old.\n#[test] fn then() {}\n}";
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}

#[test]
fn code_that_is_nested_too_deeply_has_no_outline() {
    let nested = |depth| format!("x = {}1{}", "[".repeat(depth), "]".repeat(depth));
    assert!(outline_of(Language::JavaScript, nested(50).as_bytes()).is_some());
    assert!(outline_of(Language::JavaScript, nested(100_000).as_bytes()).is_none());
}

const PIECES: [&str; 24] = [
    "def f():",
    "function f()",
    "fn f()",
    "func f()",
    "int f()",
    "f()",
    "class A",
    "=>",
    "{",
    "}",
    "(",
    ")",
    "\n",
    "\n  ",
    ":",
    "'",
    "\"",
    "return 1",
    "é",
    "\r\n",
    "#[test]",
    "mod m",
    "x = ",
    "lambda: ",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..crate::policy::seeded() })]

    #[test]
    fn a_guard_only_adds_text_and_differs_from_its_placebo_in_digits(
        pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..16),
    ) {
        use Language::*;
        let text = pieces.join(" ").into_bytes();
        for language in [Python, JavaScript, Tsx, Rust, Go, C, Cpp, Java, Shell, GdScript] {
            let count = outline_of(language, &text).unwrap().functions.len();
            let disabled = |switch| {
                let functions = (0..count).map(|function| Guard { function, mark: "/m".into() }).collect();
                let task = Task::Disable { functions, style: Style::Marked, switch };
                let answer = answer(&Job { language, text: Text(text.clone()), task });
                serde_json::from_value::<Text>(answer.unwrap()).unwrap().0
            };
            let (control, placebo) = (disabled(Switch::On), disabled(Switch::Off));
            let mut rest = control.iter();
            prop_assert!(text.iter().all(|byte| rest.any(|other| other == byte)));
            prop_assert_eq!(control.len(), placebo.len());
            prop_assert!(control.iter().zip(&placebo).filter(|(a, b)| a != b).count() <= count);
        }
    }
}
