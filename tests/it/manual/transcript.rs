//! Follows a page in one shell, as its reader would.
//!
//! Each command of an `sh` block must succeed. In a `console` block, a line that starts with `$ ` is
//! a command, and what follows is its output, in which `...` stands for any lines.

use std::fs;

use regex::bytes::RegexBuilder;

use crate::world::{World, binary, checkout, text};

/// `cargo xtask installs` tries these.
const INSTALLS: [&str; 2] = ["cargo ", "pip install "];
const SEPARATOR: &str = "--- the next step ---\n";

/// What differs from run to run: a run's name, a time, a duration and the signing key.
const VARYING: &str = r"\d{8}-\d{6}-[a-z]+-[0-9a-f]{4}|(\d{4}-\d\d-\d\d.)?\d\d:\d\d:\d\d[.\dZ]*|\b[\d.]+ ?m?s\b|signed by .*";

struct Step {
    script: String,
    /// An `sh` block shows none.
    output: Option<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        if language == "sh" {
            let is_kept = |line: &&str| !INSTALLS.iter().any(|start| line.starts_with(start));
            let lines = Vec::from_iter(body.lines().filter(is_kept)).join("\n");
            steps.push(Step { script: format!("set -e\n{lines}\nset +e"), output: None });
        } else if language == "console" {
            for step in format!("\n{body}").split("\n$ ").skip(1) {
                let (script, output) = step.split_once('\n').unwrap_or((step, ""));
                steps.push(Step { script: script.into(), output: Some(output.into()) });
            }
        }
    }
    steps
}

fn steady_lines(output: &str) -> Vec<String> {
    let varying = RegexBuilder::new(VARYING).unicode(false).build().unwrap();
    let steady = varying.replace_all(output.as_bytes(), b"*");
    String::from_utf8_lossy(&steady).trim_end().lines().map(|it| it.trim_end().into()).collect()
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "..." => {
            (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..]))
        }
        Some((line, rest)) => printed.first() == Some(line) && fits(rest, &printed[1..]),
    }
}

/// The reader starts in an empty HOME, which the pages call /home/me.
pub fn follow(mut world: World, page: &str) {
    let steps = steps(&fs::read_to_string(checkout().join(page)).unwrap());
    assert!(steps.iter().any(|step| step.output.is_some()), "{page} shows no output");
    world.env.retain(|(name, _)| name != "COLDROOM_STORE");
    let programs = world.home.join(".local/bin");
    fs::create_dir_all(&programs).unwrap();
    std::os::unix::fs::symlink(binary(), programs.join("coldroom")).unwrap();

    // To print a separator must not change `$?`.
    let mut script = format!(
        "exec 2>&1 </dev/null; cd; PATH=$PATH:~/.local/bin
         next() {{ local status=$?; printf -- '{SEPARATOR}'; return $status; }}\n"
    );
    script.extend(steps.iter().map(|step| format!("{}\nnext\n", step.script)));
    let done = world.run(world.command("bash").arg("-c").arg(script), "");
    let printed = done.stdout.replace(text(&world.home), "/home/me");
    assert_eq!(printed.matches(SEPARATOR).count(), steps.len(), "a command failed:\n{printed}");

    let mut wrong = String::new();
    for (Step { script, output }, printed) in steps.iter().zip(printed.split(SEPARATOR)) {
        if output.as_ref().is_some_and(|shown| !fits(&steady_lines(shown), &steady_lines(printed)))
        {
            wrong += &format!("$ {script}\n{printed}");
        }
    }
    assert!(wrong.is_empty(), "{page} does not show what these print:\n{wrong}");
}

#[test]
fn output_fits_only_if_every_line_that_is_shown_was_printed() {
    let fit = |shown, printed| fits(&steady_lines(shown), &steady_lines(printed));
    assert!(fit("a\n...\nin 0.1s", "a\nb\nc\nin 12.50s\n") && fit("a\n...", "a"));
    assert!(!fit("a", "a\nb") && !fit("a\n...\nc", "a\nb") && !fit("1 test", "2 test"));
}
