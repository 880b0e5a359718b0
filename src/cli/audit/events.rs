//! `audit --timeline` and `audit --format`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::{Args, Standard, Step};
use crate::audit::runs;
use crate::audit::timeline::{Event, Line, Reader};
use crate::cli::print;
use crate::error::Context;
use crate::report::timeline::{Tree, flat, ocsf, otlp};
use crate::text::printable_json;
use crate::{Error, Result};

enum View {
    Tree(Tree),
    Flat,
    Json,
    Ocsf(ocsf::Converter),
    Otlp(otlp::Converter),
}

pub(super) fn show(args: &Args, store: &Path, named: Option<PathBuf>) -> Result<()> {
    if args.format == Some(Standard::Otlp) && io::stdout().is_terminal() {
        return Err(Error::invalid(
            "`--format otlp` writes protobuf, which a terminal cannot show",
        )
        .with_help("redirect it to a file, or pass `--export`"));
    }
    let mut is_empty = true;
    let mut is_whole = true;
    let is_one = named.is_some();
    let open = |dir: &Path| (Reader::new(dir), View::new(args, dir));
    args.read_runs(store, named, open, |dir, (reader, view), step| {
        if step == Step::Skip {
            return reader.skip().map(|()| Ok(true));
        }
        let run = runs::name(dir);
        let mut out = BufWriter::new(io::stdout().lock());
        let mut written = Ok(());
        while written.is_ok() {
            let lines = reader.read().inspect_err(|_| is_whole = false)?;
            if lines.is_empty() {
                written = view.pause(&mut out, (!is_one).then_some(&run), step == Step::Last);
                break;
            }
            is_empty = false;
            written = lines
                .into_iter()
                .try_for_each(|line| view.add(&mut out, &run, args.wants_event(&line), line));
        }
        let written = written.and_then(|()| out.flush());
        if let Some(damage) = reader.take_damage() {
            print::warning(damage);
            is_whole = false;
        }
        Ok(match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            written => written.cannot("write to standard output").map(|()| true),
        })
    })?;
    if !is_whole {
        return Err(Error::failed("some events could not be read, and are missing"));
    }
    if is_empty {
        print::note("no event is on record: `--trace` records programs and connections");
    }
    Ok(())
}

impl Args {
    fn wants_event(&self, line: &Line) -> bool {
        let op = match line.event {
            Event::Violation { op, .. } => Some(op),
            _ => None,
        };
        self.wants(line.time, line.role, op)
    }
}

impl View {
    fn new(args: &Args, dir: &Path) -> Self {
        match args.format {
            Some(Standard::Ocsf) => Self::Ocsf(ocsf::Converter::new(runs::name(dir))),
            Some(Standard::Otlp) => Self::Otlp(otlp::Converter::new(runs::name(dir), Vec::new())),
            None if args.json => Self::Json,
            None if args.follow => Self::Flat,
            None => Self::Tree(Tree::default()),
        }
    }

    fn add(
        &mut self,
        out: &mut impl Write,
        run: &str,
        is_wanted: bool,
        line: Line,
    ) -> io::Result<()> {
        let text = match self {
            // A wanted event may end one that is not.
            Self::Ocsf(converter) => printable_json(&converter.convert(&line)),
            _ if !is_wanted => return Ok(()),
            Self::Flat => flat(&line),
            Self::Json => {
                let mut document = serde_json::to_value(line)?;
                document["run"] = run.into();
                printable_json(&document)
            }
            Self::Tree(tree) => {
                tree.add(line);
                return Ok(());
            }
            Self::Otlp(converter) => {
                converter.add(&line);
                return Ok(());
            }
        };
        if is_wanted { writeln!(out, "{text}") } else { Ok(()) }
    }

    /// For when all that a run has written so far is read. A tree is headed by `title`.
    fn pause(
        &mut self,
        out: &mut impl Write,
        title: Option<&String>,
        is_last: bool,
    ) -> io::Result<()> {
        match self {
            Self::Tree(tree) => {
                let tree = std::mem::take(tree);
                let mut lines = tree.lines().peekable();
                let title = title.filter(|_| lines.peek().is_some()).cloned();
                title.into_iter().chain(lines).try_for_each(|line| writeln!(out, "{line}"))
            }
            Self::Otlp(converter) => {
                if is_last {
                    converter.finish();
                }
                // Protobuf messages that follow each other read as one.
                std::iter::from_fn(|| converter.take()).try_for_each(|it| out.write_all(&it))
            }
            Self::Flat | Self::Json | Self::Ocsf(_) => Ok(()),
        }
    }
}
