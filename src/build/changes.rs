//! `RUN`, `COPY` and `ADD`, from their words to what they are to do.

use std::path::{Path, PathBuf};

use super::dockerfile::{self, Body, Command, Flag, Instruction, Transfer};
use super::mode::Mode;
use super::scope::{Arguments, Scope};
use super::step::{Copy, Origin, Run, Source};
use super::tree::clean;
use crate::text::printable;
use crate::{Error, Result};

/// Where a `RUN` finds its here-document, if that starts with `#!`.
pub(super) const SCRIPT: &str = "/coldroom/build/script";
const PROXIES: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"];
const SANDBOXES_OWN: [&str; 4] = ["coldroom", "dev", "proc", "sys"];
const REMOTE: [&str; 5] = ["http://", "https://", "git://", "ssh://", "git@"];

/// Whether an argument needs no `ARG`.
pub(super) fn is_proxy(name: &str) -> bool {
    PROXIES.contains(&name.to_ascii_uppercase().as_str())
}

/// `given` are the build's arguments.
pub(super) fn run(
    scope: &Scope,
    instruction: &Instruction,
    command: &Command,
    given: &Arguments,
) -> Result<Run> {
    let unshadowed = |arguments: &Arguments| {
        let mut arguments = arguments.clone();
        arguments.retain(|name, _| scope.settings.variable(name).is_none());
        arguments
    };
    let mut run = Run {
        command: scope.command(command),
        script: None,
        variables: unshadowed(&scope.arguments),
        proxies: unshadowed(given),
        has_network: true,
        temporary: Vec::new(),
    };
    run.proxies.retain(|name, _| is_proxy(name));
    match (command, &instruction.line.documents[..]) {
        (Command::Exec(_), _) => {}
        (Command::Shell(text), []) if text.is_empty() => {
            return Err(Error::invalid("RUN needs a command"));
        }
        (Command::Shell(text), [only]) if *text == only.marker => {
            if only.body.starts_with("#!") {
                run.command = scope.settings.in_shell(SCRIPT);
                run.script = Some(only.body.clone());
            } else {
                run.command = scope.settings.in_shell(&only.body);
            }
        }
        (Command::Shell(text), documents) => {
            let bodies = documents.iter().map(|it| format!("\n{}{}", it.body, it.name));
            run.command = scope.settings.in_shell(&(text.clone() + &bodies.collect::<String>()));
        }
    }
    for flag in &instruction.flags {
        match (flag.name.as_str(), value(scope, flag)?.as_str()) {
            ("network", "default") | ("security", "sandbox") => {}
            ("network", "none") => run.has_network = false,
            ("mount", options) => {
                let target = temporary_target(options).ok_or_else(|| {
                    let help = "only type=cache and type=tmpfs are, with a target and no `from`";
                    instruction.unsupported(flag).with_help(help)
                })?;
                let target = in_image(scope, target);
                if target
                    .iter()
                    .next()
                    .is_none_or(|top| SANDBOXES_OWN.iter().any(|own| top == *own))
                {
                    let target = printable(target);
                    return Err(Error::refused(format!("nothing can be mounted at /{target}")));
                }
                run.temporary.push(Path::new("/").join(target));
            }
            _ => return Err(instruction.unsupported(flag)),
        }
    }
    Ok(run)
}

/// The target of a mount that may start empty. A cache may, since a build cannot count on it.
fn temporary_target(options: &str) -> Option<&str> {
    let mut is_temporary = false;
    let mut target = None;
    for option in options.split(',') {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        match key.to_ascii_lowercase().as_str() {
            "type" => is_temporary = matches!(value, "cache" | "tmpfs"),
            "target" | "dst" | "destination" => target = Some(value),
            "id" | "sharing" | "mode" | "uid" | "gid" | "size" | "rw" => {}
            _ => return None,
        }
    }
    target.filter(|target| is_temporary && !target.is_empty())
}

/// `find` gives what a `--from` names.
pub(super) fn copy(
    scope: &Scope,
    instruction: &Instruction,
    transfer: &Transfer,
    mut find: impl FnMut(&str) -> Result<Origin>,
) -> Result<Copy> {
    let is_add = matches!(instruction.body, Body::Add(_));
    let mut sources = Vec::new();
    for source in &transfer.sources {
        sources.push(match source {
            dockerfile::Source::Path(word) => {
                Source::Pattern(local(scope.word(word)?, instruction)?)
            }
            dockerfile::Source::Document(document) => {
                let body = &document.body;
                let content = if document.expands { scope.document(body)? } else { body.clone() };
                Source::Text { name: document.name.clone(), content }
            }
        });
    }
    let destination = scope.word(&transfer.destination)?;
    let mut copy = Copy {
        from: None,
        sources,
        destination: in_image(scope, &destination),
        is_into_directory: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
        owner: None,
        mode: None,
        unpacks: is_add,
    };
    for flag in &instruction.flags {
        let value = value(scope, flag)?;
        match (flag.name.as_str(), value.as_str()) {
            ("from" | "chown" | "chmod", "") if flag.value.is_some() => {}
            ("from", name) if !is_add && !name.is_empty() => copy.from = Some(find(name)?),
            ("chown", owner) if !owner.is_empty() => copy.owner = Some(owner.into()),
            ("chmod", mode) => copy.mode = Some(Mode::parse(mode)?),
            // It lets Docker reuse more of its cache, and means the same files.
            ("link", "" | "true" | "false") => {}
            ("unpack", "" | "true" | "false") if is_add => copy.unpacks = value != "false",
            _ => return Err(instruction.unsupported(flag)),
        }
    }
    Ok(copy)
}

fn local(source: String, instruction: &Instruction) -> Result<String> {
    if REMOTE.iter().any(|start| source.starts_with(start)) {
        let keyword = instruction.keyword();
        let message = format!("{keyword} of a URL, {}, is not supported", printable(source));
        return Err(Error::unsupported(message)
            .with_help("fetch it in a RUN, and grant its host with `--allow-host`"));
    }
    Ok(source)
}

fn in_image(scope: &Scope, path: &str) -> PathBuf {
    clean(Path::new(&scope.settings.working_dir).join(path))
}

fn value(scope: &Scope, flag: &Flag) -> Result<String> {
    scope.word(flag.value.as_deref().unwrap_or_default())
}
