//! A Dockerfile as stages of instructions, whose variables are not yet replaced.

use parse_dockerfile as syntax;

use super::lines::{self, Document, Line, location};
use crate::text::printable;
use crate::{Error, Result};

const MAX_STAGES: usize = 200;
/// Stands for `<<` while `parse_dockerfile` reads a line whose here-documents have been taken out.
const HIDDEN_MARKER: &str = "\0\0";

pub(super) struct Dockerfile {
    pub(super) name: String,
    pub(super) escape: char,
    /// The `ARG`s before the first stage.
    pub(super) globals: Vec<Instruction>,
    pub(super) stages: Vec<Stage>,
}

pub(super) struct Stage {
    pub(super) from: Instruction,
    pub(super) base: String,
    /// In lower case.
    pub(super) name: Option<String>,
    pub(super) instructions: Vec<Instruction>,
}

pub(super) struct Instruction {
    pub(super) line: Line,
    pub(super) flags: Vec<Flag>,
    pub(super) body: Body,
}

pub(super) struct Flag {
    pub(super) name: String,
    pub(super) value: Option<String>,
}

pub(super) enum Body {
    From {
        base: String,
        name: Option<String>,
    },
    Arg(String),
    Env(String),
    Label(String),
    Run(Command),
    Copy(Transfer),
    Add(Transfer),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    Cmd(Command),
    Entrypoint(Command),
    Expose(Vec<String>),
    Volume(Vec<String>),
    StopSignal(String),
    /// With no command for `NONE`.
    Healthcheck(Option<Command>),
    Maintainer(String),
    OnBuild,
}

pub(super) enum Command {
    Exec(Vec<String>),
    Shell(String),
}

pub(super) struct Transfer {
    pub(super) sources: Vec<Source>,
    pub(super) destination: String,
}

pub(super) enum Source {
    Path(String),
    Document(Document),
}

impl Dockerfile {
    pub(super) fn parse(name: &str, text: &str) -> Result<Self> {
        let lines = lines::split(name, text)?;
        let mut file = Self {
            name: name.into(),
            escape: lines.escape,
            globals: Vec::new(),
            stages: Vec::new(),
        };
        for line in lines.instructions {
            let place = location(name, line.number);
            Instruction::parse(line)
                .and_then(|it| file.add(it))
                .map_err(|error| error.at(place))?;
        }
        if file.stages.is_empty() {
            return Err(Error::invalid(format!("{name} has no FROM")));
        }
        Ok(file)
    }

    pub(super) fn stage_named(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        self.stages.iter().position(|stage| stage.name.as_ref() == Some(&name))
    }

    fn add(&mut self, instruction: Instruction) -> Result<()> {
        match (&instruction.body, self.stages.last_mut()) {
            (Body::From { base, name }, _) => {
                if self.stages.len() == MAX_STAGES {
                    let message = format!("a Dockerfile may have at most {MAX_STAGES} stages");
                    return Err(Error::invalid(message));
                }
                if let Some(name) = name.as_ref().filter(|name| self.stage_named(name).is_some()) {
                    return Err(Error::invalid(format!(
                        "two stages are named {}",
                        printable(name)
                    )));
                }
                let base = base.clone();
                let name = name.as_deref().map(str::to_lowercase);
                self.stages.push(Stage { from: instruction, base, name, instructions: Vec::new() });
            }
            (_, Some(stage)) => stage.instructions.push(instruction),
            (Body::Arg(_), None) => self.globals.push(instruction),
            (_, None) => return Err(Error::invalid("only ARG may come before the first FROM")),
        }
        Ok(())
    }
}

impl Instruction {
    fn parse(line: Line) -> Result<Self> {
        let is_damaged = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        if is_damaged(&line.text) || line.documents.iter().any(|it| is_damaged(&it.body)) {
            return Err(Error::invalid("this instruction is not valid UTF-8")
                .with_help("save the file as UTF-8"));
        }
        let keyword = keyword(&line);
        let (_, arguments) = line.text.split_at(keyword.len());
        // The crate refuses `ENTRYPOINT []`, which clears it. CMD has the same forms.
        let parsed_as = if keyword == "ENTRYPOINT" { "CMD" } else { &keyword };
        let text = format!("FROM scratch\n{parsed_as}{}", arguments.replace("<<", HIDDEN_MARKER));
        // A JSON string cannot hold a NUL, and opens no here-document.
        let is_json = arguments.find('[').is_some_and(|start| {
            serde_json::from_str::<Vec<String>>(&arguments[start..]).is_ok()
                && line.documents.is_empty()
        });
        let text = if is_json { text.replace(HIDDEN_MARKER, "<<") } else { text };
        let malformed =
            |cause| Error::invalid(format!("cannot read {}: {cause:#}", printable(&keyword)));
        let parsed = syntax::parse(&text).map_err(malformed)?;
        let parsed = parsed.instructions.last().expect("FROM is one");
        let (flags, body) = match convert(parsed, &line.documents)? {
            (flags, Body::Cmd(command)) if keyword == "ENTRYPOINT" => {
                (flags, Body::Entrypoint(command))
            }
            other => other,
        };
        let flags = flags
            .iter()
            .map(|flag| Flag { name: plain(&flag.name), value: flag.value.as_ref().map(plain) });
        Ok(Self { flags: flags.collect(), body, line })
    }

    pub(super) fn keyword(&self) -> String {
        keyword(&self.line)
    }

    /// The refusal of one of its flags.
    pub(super) fn unsupported(&self, flag: &Flag) -> Error {
        let value = flag.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        let written = printable(format!("{} --{}{value}", self.keyword(), flag.name));
        Error::unsupported(format!("{written} is not supported"))
    }
}

fn keyword(line: &Line) -> String {
    line.text.split_whitespace().next().unwrap_or_default().to_ascii_uppercase()
}

fn convert<'a, 'b>(
    parsed: &'a syntax::Instruction<'b>,
    documents: &[Document],
) -> Result<(&'a [syntax::Flag<'b>], Body)> {
    use syntax::{HealthcheckArguments, Instruction as Parsed, JsonOrStringArray};

    let body = match parsed {
        Parsed::From(from) => {
            let name = from.as_.as_ref().map(|(_, name)| plain(name));
            return Ok((&from.options, Body::From { base: plain(&from.image), name }));
        }
        Parsed::Run(run) => return Ok((&run.options, Body::Run(command(&run.arguments)?))),
        Parsed::Copy(copy) => {
            return Ok((&copy.options, Body::Copy(transfer(&copy.src, &copy.dest, documents)?)));
        }
        Parsed::Add(add) => {
            return Ok((&add.options, Body::Add(transfer(&add.src, &add.dest, documents)?)));
        }
        Parsed::Healthcheck(check) => {
            let test = match &check.arguments {
                HealthcheckArguments::Cmd { arguments, .. } => Some(command(arguments)?),
                _ => None,
            };
            return Ok((&check.options, Body::Healthcheck(test)));
        }
        Parsed::Arg(arg) => Body::Arg(plain(&arg.arguments)),
        Parsed::Env(env) => Body::Env(plain(&env.arguments)),
        Parsed::Label(label) => Body::Label(plain(&label.arguments)),
        Parsed::Workdir(workdir) => Body::Workdir(plain(&workdir.arguments)),
        Parsed::User(user) => Body::User(plain(&user.arguments)),
        Parsed::Shell(shell) => Body::Shell(all(&shell.arguments)),
        Parsed::Cmd(cmd) => Body::Cmd(command(&cmd.arguments)?),
        Parsed::Expose(expose) => Body::Expose(all(&expose.arguments)),
        Parsed::Volume(volume) => Body::Volume(match &volume.arguments {
            JsonOrStringArray::Json(paths) => all(&paths.value),
            JsonOrStringArray::String(paths) => all(paths),
        }),
        Parsed::Stopsignal(signal) => Body::StopSignal(plain(&signal.arguments)),
        Parsed::Maintainer(maintainer) => Body::Maintainer(plain(&maintainer.name)),
        Parsed::Onbuild(_) => Body::OnBuild,
        _ => return Err(unknown_form()),
    };
    Ok((&[], body))
}

fn command(parsed: &syntax::Command) -> Result<Command> {
    match parsed {
        syntax::Command::Exec(words) => Ok(Command::Exec(all(&words.value))),
        syntax::Command::Shell(text) => Ok(Command::Shell(text.value.replace(HIDDEN_MARKER, "<<"))),
        _ => Err(unknown_form()),
    }
}

fn transfer(
    parsed: &[syntax::Source],
    destination: &syntax::UnescapedString,
    documents: &[Document],
) -> Result<Transfer> {
    let mut documents = documents.iter().peekable();
    let mut sources = Vec::new();
    for source in parsed {
        let syntax::Source::Path(word) = source else { return Err(unknown_form()) };
        let word = plain(word);
        sources.push(match documents.next_if(|document| document.marker == word) {
            Some(document) => Source::Document(document.clone()),
            None => Source::Path(word),
        });
    }
    if documents.next().is_some() {
        return Err(Error::invalid("a here-document must be a source, written as one word: <<END"));
    }
    Ok(Transfer { sources, destination: plain(destination) })
}

fn plain(word: &syntax::UnescapedString) -> String {
    word.value.replace(HIDDEN_MARKER, "<<")
}

fn all(words: &[syntax::UnescapedString]) -> Vec<String> {
    words.iter().map(plain).collect()
}

fn unknown_form() -> Error {
    Error::unsupported("this form of instruction is not supported")
}
