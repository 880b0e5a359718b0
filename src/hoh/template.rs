//! Renders prompt templates. A project's own may come from a cloned repository, so they run in a
//! process with a budget: MiniJinja counts instructions, but one instruction can fill the memory.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use super::excerpt;
use crate::error::Context;
use crate::{Error, Result};

/// Started under this name, Coldroom's binary runs [`serve`].
pub(crate) const PROGRAM: &str = "coldroom-template";
const CPU_SECONDS: u64 = 5;
const MEMORY: u64 = 512 << 20;
const LARGEST_PROMPT: usize = 16 << 20;

const BUILT_IN: [(&str, &str); 9] = [
    ("planner", include_str!("prompts/planner.md")),
    ("developer", include_str!("prompts/developer.md")),
    ("tester", include_str!("prompts/tester.md")),
    ("alone", include_str!("prompts/alone.md")),
    ("parts", include_str!("prompts/parts.md")),
    ("ledger", include_str!("prompts/ledger.md")),
    ("plan", include_str!("prompts/plan.md")),
    ("unfrozen", include_str!("prompts/unfrozen.md")),
    ("repair", include_str!("prompts/repair.md")),
];

/// The text of the project's templates, by the name of the built-in one that each replaces.
pub(super) type Custom = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct RenderRequest {
    custom: Custom,
    name: String,
    context: serde_json::Value,
}

/// A prompt, or why there is none.
type Rendered = Result<String, String>;

pub(super) fn render(custom: &Custom, name: &str, context: &serde_json::Value) -> Result<String> {
    let request =
        RenderRequest { custom: custom.clone(), name: name.into(), context: context.clone() };
    let answer = if custom.is_empty() {
        request.render()
    } else {
        request.render_in_child().cannot("start the process that renders templates")?
    };
    answer.map_err(|cause| {
        Error::invalid(format!("cannot use a prompt template: {cause}"))
            .with_help("docs/loop.md lists the names that a template can use, and its budget")
    })
}

/// Reads a request from standard input, and writes the answer to standard output.
pub(crate) fn serve() -> ExitCode {
    let answer = || -> io::Result<()> {
        lower(Resource::Core, 0)?;
        lower(Resource::Cpu, CPU_SECONDS)?;
        lower(Resource::Data, MEMORY)?;
        let request: RenderRequest = serde_json::from_reader(io::stdin().lock())?;
        let mut answer = request.render();
        if answer.as_ref().is_ok_and(|text| text.len() > LARGEST_PROMPT) {
            answer = Err(format!("its output is larger than {} MiB", LARGEST_PROMPT >> 20));
        }
        io::stdout().write_all(&serde_json::to_vec(&answer)?)?;
        io::stdout().flush()
    };
    if answer().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn lower(resource: Resource, most: u64) -> io::Result<()> {
    let most = Some(rustix::process::getrlimit(resource).current.unwrap_or(most).min(most));
    Ok(rustix::process::setrlimit(resource, Rlimit { current: most, maximum: most })?)
}

impl RenderRequest {
    fn render_in_child(&self) -> io::Result<Rendered> {
        let input = rustix::fs::memfd_create(c"template", rustix::fs::MemfdFlags::CLOEXEC)?;
        let mut input = std::fs::File::from(input);
        input.write_all(&serde_json::to_vec(self)?)?;
        input.rewind()?;
        let output = Command::new("/proc/self/exe").arg0(PROGRAM).stdin(input).output()?;
        match output.status.code() {
            Some(0) => Ok(serde_json::from_slice(&output.stdout)?),
            Some(_) => Err(io::Error::other(output.status.to_string())),
            // The kernel kills it when its time is up, and it aborts when it is refused memory.
            None => Ok(Err(format!(
                "`{}` is past its budget of {CPU_SECONDS} s of CPU time and {} MiB of memory",
                self.name,
                MEMORY >> 20
            ))),
        }
    }

    fn render(&self) -> Rendered {
        self.try_render().map_err(|error| {
            let first: &dyn std::error::Error = &error;
            let causes = std::iter::successors(Some(first), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        })
    }

    fn try_render(&self) -> Result<String, minijinja::Error> {
        let mut templates = Environment::new();
        let syntax =
            SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?;
        templates.set_syntax(syntax);
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_auto_escape_callback(|_| AutoEscape::None);
        templates.add_filter("excerpt", |text: &str, limit: usize| excerpt::head(text, limit));
        templates.set_loader(|name| {
            // So that a project's template can include the one that it replaces.
            let name = name.strip_prefix("default/").unwrap_or(name);
            Ok(BUILT_IN.iter().find(|(own, _)| *own == name).map(|(_, text)| text.to_string()))
        });
        for (name, text) in &self.custom {
            templates.add_template(name, text)?;
        }
        templates.get_template(&self.name)?.render(Value::from(Serde(&self.context)))
    }
}
