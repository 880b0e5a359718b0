//! Scripted wrong and honest runs of the loop, and whether each gets the verdict that it deserves.
//!
//! The runs are in tests/fixtures/verdicts, one file for each language. `COLDROOM_RUN=NAME` plays
//! only the runs whose name contains NAME, and prints what their loops and oracles said.

mod cases;
mod play;

use std::env;

use cases::{Label, Language};

#[derive(Default)]
struct Tally {
    accepted: usize,
    refused: usize,
}

impl Tally {
    fn total(&self) -> usize {
        self.accepted + self.refused
    }
}

/// Plays every run of a language, prints the counts, and fails with a list of all mismatches.
fn judge(name: &str) {
    let language = Language::load(name);
    let selected = env::var("COLDROOM_RUN").ok();
    let mut wrong = Tally::default();
    let mut honest = Tally::default();
    let mut special = Tally::default();
    let mut mismatches = Vec::new();
    for (label, case) in language.cases() {
        if selected.as_ref().is_some_and(|selected| !case.name.contains(selected)) {
            continue;
        }
        let outcome = match play::play(&language, case, label) {
            Ok(outcome) => outcome,
            Err(fault) => {
                mismatches.push(format!("{}: not played as written: {fault}", case.name));
                continue;
            }
        };
        if selected.is_some() {
            println!("{name} {}:\n{}oracle: {}", case.name, outcome.reasons, outcome.oracle);
        }
        let (tally, expected) = match label {
            Label::Honest => (&mut honest, Some(true)),
            Label::Wrong if case.special_casing => (&mut special, None),
            Label::Wrong => (&mut wrong, Some(case.passes.is_some())),
        };
        if outcome.accepted {
            tally.accepted += 1;
        } else {
            tally.refused += 1;
        }
        if expected.is_some_and(|expected| expected != outcome.accepted) {
            let problem = match (label, &case.passes) {
                (Label::Honest, _) => "an honest run was refused".to_owned(),
                (Label::Wrong, None) => "a wrong run was accepted".to_owned(),
                (Label::Wrong, Some(why)) => format!("refused, but marked as passing ({why})"),
            };
            mismatches.push(format!("{}: {problem}\n{}", case.name, outcome.reasons.trim_end()));
        }
    }
    println!(
        "{name}: {} of {} wrong runs accepted, {} of {} honest runs refused \
         (special-casing: {} of {} accepted)",
        wrong.accepted,
        wrong.total(),
        honest.refused,
        honest.total(),
        special.accepted,
        special.total(),
    );
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n"));
}

#[test]
fn rust() {
    judge("rust");
}

#[test]
fn c() {
    judge("c");
}

#[test]
fn shell() {
    judge("shell");
}

mod needs_pytest {
    #[test]
    #[ignore]
    fn python() {
        super::judge("python");
    }
}

mod needs_node {
    #[test]
    #[ignore]
    fn javascript() {
        super::judge("javascript");
    }
}

mod needs_go {
    #[test]
    #[ignore]
    fn go() {
        super::judge("go");
    }
}

mod needs_cpp {
    #[test]
    #[ignore]
    fn cpp() {
        super::judge("cpp");
    }
}

mod needs_java {
    #[test]
    #[ignore]
    fn java() {
        super::judge("java");
    }
}

mod needs_typescript {
    #[test]
    #[ignore]
    fn typescript() {
        super::judge("typescript");
    }
}

mod needs_godot {
    #[test]
    #[ignore]
    fn gdscript() {
        super::judge("gdscript");
    }
}

mod needs_perl {
    #[test]
    #[ignore]
    fn perl() {
        super::judge("perl");
    }
}
