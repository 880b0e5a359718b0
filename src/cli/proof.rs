//! Says what `qa --base` found.

use crate::proof::{BaseTests, CodeList, ControlScope, ProofReport, Reaction};
use crate::text::printable_lines;

/// How many entries of a list are named on the terminal. The report has more.
const NAMED: usize = 20;

pub(super) fn in_words(proof: &ProofReport) -> String {
    let ProofReport { control, trials, base_tests, changed_tests } = proof;
    let place = control.in_words();
    let mut lines = vec![match control.result {
        Reaction::Noticed => format!("proven: the command fails {place}"),
        Reaction::Unnoticed => format!("not proven: the command also passes {place}"),
        Reaction::Unusable => format!(
            "not proven: there was no usable control {place}\n  \
             It does not build, or the command objects to its text: leave linters and formatters out."
        ),
    }];
    if control.scope == ControlScope::Changed && control.result == Reaction::Noticed {
        let all = trials.noticed + trials.untested.count + trials.untried.count;
        lines.push(format!(
            "one by one, it notices {} of {all} changed functions and files",
            trials.noticed
        ));
        lines.extend(list("untested", &trials.untested));
        lines.extend(list(
            "not tried, for want of time (--trial-budget) or of a control",
            &trials.untried,
        ));
    }
    lines.push(match base_tests {
        BaseTests::Unchanged => "the base's tests are unchanged".into(),
        BaseTests::Pass => "the base's tests still pass".into(),
        BaseTests::Fail => {
            "THE BASE'S TESTS FAIL: the command passes only with the tests of these files".into()
        }
        BaseTests::Unknown => {
            "the command fails with the base's tests, but on the base too, which may lack a test or \
             a dependency that it needs: read these files".to_owned()
        }
    });
    if matches!(base_tests, BaseTests::Fail | BaseTests::Unknown) {
        lines.extend(indented(changed_tests.iter().cloned(), changed_tests.len()));
    }
    printable_lines(&lines.join("\n"))
}

fn list(title: &str, list: &CodeList) -> Vec<String> {
    if list.count == 0 {
        return Vec::new();
    }
    let entries = indented(list.code.iter().map(ToString::to_string), list.count);
    [format!("{title}:")].into_iter().chain(entries).collect()
}

fn indented(entries: impl Iterator<Item = String>, count: usize) -> Vec<String> {
    let mut lines: Vec<String> = entries.take(NAMED).map(|entry| format!("  {entry}")).collect();
    if count > NAMED {
        lines.push(format!("  and {} more", count - NAMED));
    }
    lines
}
