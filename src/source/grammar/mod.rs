//! The parser, which runs in a sandbox of its own. One file says what is particular to a language.
//!
//! A function is disabled by a guard that is put before its body, which stays. So imports and
//! variables are still used, and a command that only searches the text notices nothing.

mod c;
mod dialect;
mod gdscript;
mod go;
mod indented;
mod inline_tests;
mod java;
mod javascript;
mod outline;
mod python;
mod rust;
mod shell;
mod syntax;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Write};
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit};
use serde_json::{Value, json};

use self::dialect::{Condition, Dialect};
use self::syntax::File;
use super::language::Language;
use super::protocol::{GREETING, Guard, Job, Style, Switch, Task, Text};

const MEMORY: u64 = 2 << 30;

/// Answers each line of standard input.
pub(crate) fn serve() -> ExitCode {
    let answer_all = || -> io::Result<()> {
        let most = rustix::process::getrlimit(Resource::Data).current.unwrap_or(MEMORY).min(MEMORY);
        rustix::process::setrlimit(
            Resource::Data,
            Rlimit { current: Some(most), maximum: Some(most) },
        )?;
        let mut output = io::stdout().lock();
        writeln!(output, "{GREETING}")?;
        for line in io::stdin().lock().lines() {
            writeln!(output, "{}", answer(&serde_json::from_str(&line?)?).unwrap_or_default())?;
        }
        Ok(())
    };
    if answer_all().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn answer(job: &Job) -> Option<Value> {
    let dialect = dialect_of(job.language, &job.text.0);
    let file = File::parse(&dialect.grammar(), &job.text.0)?;
    Some(match &job.task {
        Task::Outline => json!(outline::of(dialect, &file)?.outline),
        Task::Disable { functions, style, switch } => {
            json!(Text(disable(dialect, &file, functions, *style, *switch)?))
        }
        Task::TakeTests(other) => {
            json!(Text(inline_tests::take(&file, &File::parse(&dialect.grammar(), &other.0)?)))
        }
    })
}

fn disable(
    dialect: &dyn Dialect,
    file: &File,
    guards: &[Guard],
    style: Style,
    switch: Switch,
) -> Option<Vec<u8>> {
    let nodes = outline::of(dialect, file)?.nodes;
    let mut edits = dialect.prelude(file, style);
    for guard in guards {
        let condition = Condition {
            test: if switch == Switch::On { "1 > 0" } else { "0 > 0" },
            mark: (style == Style::Marked).then_some(&guard.mark),
        };
        // A function that did not parse whole may get no guard, and so proves nothing.
        let function = *nodes.get(guard.function)?;
        edits.extend(dialect.guard(file, function, &condition).unwrap_or_default());
    }
    Some(file.edited(edits))
}

fn dialect_of(language: Language, text: &[u8]) -> &'static dyn Dialect {
    match language {
        Language::Python => &python::Python,
        Language::JavaScript => &javascript::Variety::JavaScript,
        Language::TypeScript => &javascript::Variety::TypeScript,
        Language::Tsx => &javascript::Variety::Tsx,
        Language::Rust => &rust::Rust,
        Language::Go => &go::Go,
        Language::C => &c::Family::C,
        Language::Cpp => &c::Family::Cpp,
        Language::Header => c::of_header(text),
        Language::Java => &java::Java,
        Language::Shell => &shell::Shell,
        Language::GdScript => &gdscript::GdScript,
    }
}
