//! `coldroom verify`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Global, print};
use crate::audit::journal::State;
use crate::audit::{self, runs, verify};
use crate::host_path::{LastLink, Writable};
use crate::policy::unused;
use crate::text::printable;
use crate::{Error, ErrorKind, PublicKey, Receipt, Result};

/// Check that a candidate, a receipt or a run is unchanged
#[derive(clap::Args)]
#[command(after_help = "Exits 0 if it is, and 1 if it is not.\n\n\
    Example:\n  coldroom verify receipt.json --key coldroom.pub")]
pub(crate) struct Args {
    /// A candidate's id, a receipt's file, or a run's folder or name, or `last`
    #[arg(value_name = "ID|RECEIPT|RUN_DIR")]
    subject: PathBuf,
    /// The signer's public key, as `coldroom key` prints it [default: this store's]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Print the result as JSON, with a receipt's statement
    #[arg(long)]
    json: bool,
}

/// What was found intact, for people and for programs.
struct Found {
    text: String,
    document: Value,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let (status, mut document) = match check(&args, global) {
        Ok(found) if !args.json => return print::line(found.text).map(|()| 0),
        Ok(found) => (0, found.document),
        Err(error) if error.kind() == ErrorKind::Corrupt => {
            print::error(&error);
            (1, json!({"error": error.to_string()}))
        }
        Err(error) => return Err(error),
    };
    if args.json {
        document["version"] = 1.into();
        document["intact"] = (status == 0).into();
        print::json(&document)?;
    }
    Ok(status)
}

fn check(args: &Args, global: &Global) -> Result<Found> {
    let key = || match &args.key {
        Some(path) => PublicKey::read(path),
        None => audit::PublicKey::of(&global.store_dir()?).map(PublicKey),
    };
    let path = &args.subject;
    let name = args.subject.to_string_lossy();
    let is_hex = name.trim().chars().all(|c| c.is_ascii_hexdigit());
    if path.is_dir() {
        check_run(&Writable::here().locate("read", path, LastLink::Follow)?.real, &key()?)
    } else if path.exists() {
        check_receipt(path, &key()?)
    } else if is_hex || name.trim().to_lowercase().starts_with("sha256:") {
        if args.key.is_some() {
            print::warning(unused::warning("--key", "a candidate is hashed, and is not signed"));
        }
        check_candidate(&name, global)
    } else if let Ok(dir) = runs::find(&global.store_dir()?, &name) {
        check_run(&dir, &key()?)
    } else {
        let message = format!("{} is no file, folder, run or candidate", printable(path));
        Err(Error::new(ErrorKind::NotFound, message))
    }
}

fn check_run(dir: &Path, key: &PublicKey) -> Result<Found> {
    let run = verify::run(dir, &key.0)?;
    let state = match run.state {
        State::Finished => "finished",
        State::Running => "still running",
        State::Interrupted => "interrupted before it finished",
    };
    let name = printable(&run.run);
    let records = run.records;
    let files = run.files;
    let state = format!("{state} (records: {records}, files: {files})");
    let text = match run.state {
        State::Finished => format!("run {name} is intact, and {state}"),
        State::Running | State::Interrupted => format!(
            "run {name} is intact up to its last signed record, and {state}\n\
             the events and violations since that record are not signed: \
             a change to them, or their removal, would not show"
        ),
    };
    Ok(Found { text, document: json!(run) })
}

fn check_receipt(path: &Path, key: &PublicKey) -> Result<Found> {
    let receipt = Receipt::verify(path, key)?;
    let predicate = receipt.predicate();
    let mut text = format!("the receipt is intact\ncandidate  {}", receipt.candidate());
    let mut rows = match predicate["report"]["commands"].as_array() {
        Some(commands) => commands.iter().map(|entry| ("command", &entry["command"])).collect(),
        None => vec![("command", &predicate["command"])],
    };
    let signer = key.0.id().into();
    rows.extend([
        ("verdict", &predicate["report"]["verdict"]),
        ("proven", &predicate["report"]["proven"]),
        ("base", &predicate["report"]["proof"]["control"]["base"]),
        ("base tests", &predicate["report"]["proof"]["base_tests"]),
        ("accepted", &predicate["loop"]["accepted"]),
        ("reward", &predicate["reward"]),
        ("signed by", &signer),
    ]);
    for (label, value) in rows {
        if !value.is_null() {
            let shown = value.as_str().map_or_else(|| value.to_string(), String::from);
            text += &format!("\n{label:10} {}", printable(shown));
        }
    }
    Ok(Found { text, document: json!({"statement": receipt}) })
}

fn check_candidate(id: &str, global: &Global) -> Result<Found> {
    let candidate = global.store()?.candidate(id)?;
    let id = candidate.id();
    let damaged = candidate.verify()?;
    if damaged.is_empty() {
        let text = format!("candidate {id} is intact");
        return Ok(Found { text, document: json!({"candidate": id}) });
    }
    let names: Vec<String> = damaged.iter().take(20).map(printable).collect();
    let count = damaged.len();
    let names = names.join("\n  ");
    Err(Error::new(ErrorKind::Corrupt, format!("{count} changed in the store's {id}:\n  {names}")))
}
