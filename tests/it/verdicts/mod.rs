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

/// The runs take minutes and do not depend on the uid, so only the ordinary user plays them.
mod needs_rootless {
    macro_rules! languages {
        ($($language:ident)+) => {$(
            #[test]
            #[ignore]
            fn $language() {
                crate::verdicts::judge(stringify!($language));
            }
        )+};
    }

    languages!(rust c shell);

    mod needs_pytest {
        languages!(python);
    }

    mod needs_node {
        languages!(javascript);
    }

    mod needs_go {
        languages!(go);
    }

    mod needs_cpp {
        languages!(cpp);
    }

    mod needs_java {
        languages!(java);
    }

    mod needs_typescript {
        languages!(typescript);
    }

    mod needs_godot {
        languages!(gdscript);
    }

    mod needs_perl {
        languages!(perl);
    }
}
