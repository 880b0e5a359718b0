//! Disabled code builds and runs, in every language that has a grammar.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::world::{TESTER, World, fixtures};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    functions: usize,
    prints: String,
    run: String,
    files: BTreeMap<String, String>,
}

fn check(language: &str) {
    let text = fs::read_to_string(fixtures().join("shapes.toml")).unwrap();
    let sample =
        toml::from_str::<BTreeMap<String, Sample>>(&text).unwrap().remove(language).unwrap();
    let mut world = World::new();
    world.show_rust();
    world.host("rm -r src; mkdir ../nothing");
    for (path, content) in &sample.files {
        world.write(path, content);
    }
    let flags = ["--base", "../nothing", "--trial-budget", "1ms"];

    let (done, report) = world.report(TESTER, &flags, &sample.run);
    assert_eq!(done.exits(121).stdout.trim(), sample.prints);
    let control = &report["proof"]["control"];
    assert_eq!(control["result"], "unnoticed", "{done:?}");
    assert!(!done.stderr.contains("plain control"), "{done:?}");
    assert_eq!(control["disabled"]["count"], sample.functions, "{control}");

    world.write("expected", format!("{}\n", sample.prints));
    let asserts = format!("({}) > /tmp/printed && cmp /tmp/printed expected", sample.run);
    let (done, report) = world.report(TESTER, &flags, &asserts);
    assert_eq!((done.code, &report["proven"]), (0, &true.into()), "{done:?}");
}

macro_rules! languages {
    ($($language:ident)+) => {$(
        #[test]
        fn $language() {
            check(stringify!($language));
        }
    )+};
    ($($need:ident: $language:ident,)+) => {$(
        mod $need {
            #[test]
            #[ignore]
            fn $language() {
                super::check(stringify!($language));
            }
        }
    )+};
}

languages!(python rust c shell);
languages! {
    needs_node: javascript,
    needs_typescript: typescript,
    needs_go: go,
    needs_cpp: cpp,
    needs_java: java,
    needs_godot: gdscript,
}
