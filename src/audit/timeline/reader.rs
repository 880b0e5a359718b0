//! Reads the timeline of a run, which may be live, or may have none.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{Cause, Event, Kind, Line};
use crate::audit::{Time, files, log};
use crate::error::Context;
use crate::policy::{Role, Version};
use crate::store::layout::run::TIMELINE;
use crate::text::printable;
use crate::{Error, Result};

/// In bytes. Coldroom writes none of more than a few hundred kilobytes.
const LONGEST_LINE: u64 = 4 << 20;
/// About how many bytes one call reads.
const BATCH: u64 = 1 << 20;

pub(crate) struct Reader {
    path: PathBuf,
    offset: u64,
    /// The sandboxes that were not traced have only these.
    violations: log::Reader,
    waiting: VecDeque<Line>,
    last_untraced: u64,
    damage: Option<Damage>,
}

/// The lines that were passed over. The offset and the cause are those of the first.
struct Damage {
    lines: u64,
    offset: u64,
    cause: String,
}

impl Reader {
    pub(crate) fn new(run: &Path) -> Self {
        Self {
            path: run.join(TIMELINE),
            offset: 0,
            violations: log::Reader::new(run),
            waiting: VecDeque::new(),
            last_untraced: 0,
            damage: None,
        }
    }

    /// Goes on after all that has been written.
    pub(crate) fn skip(&mut self) -> Result<()> {
        self.offset = self.path.metadata().map_or(0, |file| file.len());
        self.violations.untraced().map(drop)
    }

    /// The next events, in order. None means that all that has been written so far was read.
    pub(crate) fn read(&mut self) -> Result<Vec<Line>> {
        for untraced in self.violations.untraced()? {
            let line = self.line_of(untraced);
            self.waiting.push_back(line);
        }
        let mut lines = Vec::new();
        let batch = self.batch().cannot_at("read", &self.path)?;
        if batch.is_empty() {
            lines.extend(self.waiting.drain(..));
        }
        for line in batch {
            let earlier = self.waiting.iter().take_while(|it| it.time < line.time).count();
            lines.extend(self.waiting.drain(..earlier));
            lines.push(line);
        }
        Ok(lines)
    }

    /// Names the lines that were left out as damaged since the last call.
    pub(crate) fn take_damage(&mut self) -> Option<Error> {
        let Damage { lines, offset, cause } = self.damage.take()?;
        let before = files::open(&self.path).map(|file| BufReader::new(file.take(offset)));
        let breaks = before.into_iter().flat_map(Read::bytes).map_while(io::Result::ok);
        let number = breaks.filter(|&byte| byte == b'\n').count() + 1;
        let more = if lines > 1 { format!(", as are {} more", lines - 1) } else { String::new() };
        let (path, cause) = (printable(&self.path), printable(cause));
        Some(Error::failed(format!(
            "line {number} of {path} is damaged ({cause}) and left out{more}"
        )))
    }

    fn pass_over(&mut self, cause: &str) {
        // The parser's own position is within the one line.
        let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
        let first =
            Damage { lines: 0, offset: self.offset, cause: cause.chars().take(200).collect() };
        self.damage.get_or_insert(first).lines += 1;
    }

    /// A last line with no line break is still being written, or was cut off by a kill.
    fn batch(&mut self) -> io::Result<Vec<Line>> {
        let mut file = match files::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            file => BufReader::new(file?),
        };
        let start = file.seek(SeekFrom::Start(self.offset))?;
        let mut lines = Vec::new();
        while lines.is_empty() || self.offset - start < BATCH {
            let mut bytes = Vec::new();
            let length = (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64;
            if length == LONGEST_LINE {
                self.pass_over("4 MiB or longer");
                let rest = if bytes.ends_with(b"\n") { 0 } else { file.skip_until(b'\n')? };
                self.offset += length + rest as u64;
                continue;
            }
            if !bytes.ends_with(b"\n") {
                break;
            }
            match parse(&bytes) {
                Ok(line) => lines.extend(line),
                Err(error) => self.pass_over(&error.to_string()),
            }
            self.offset += length;
        }
        Ok(lines)
    }

    fn line_of(&mut self, untraced: log::Event) -> Line {
        let before = self.waiting.back();
        let (time, role, event) = match untraced {
            log::Event::Violation(violation) => {
                (violation.time, violation.role, (&violation).into())
            }
            // Such a line has no time and no role, and follows the violations that were kept.
            log::Event::Dropped { dropped: count } => (
                before.map_or_else(Time::now, |line| line.time),
                before.map_or(Role::Developer, |line| line.role),
                Event::Dropped { kind: Kind::Repeats, count },
            ),
        };
        self.last_untraced += 1;
        let id = self.last_untraced;
        let cause = Cause::default();
        Line { version: Version, time, sandbox_id: String::new(), id, role, event, cause }
    }
}

/// Gives nothing for a kind of event that only a newer Coldroom knows.
pub(crate) fn parse(line: &[u8]) -> serde_json::Result<Option<Line>> {
    let line: Line = serde_json::from_slice(line)?;
    Ok((line.event != Event::Unknown).then_some(line))
}

/// Finds the event that each ending ends.
#[derive(Default)]
pub(crate) struct Pairs(BTreeMap<(String, u64), Line>);

impl Pairs {
    /// Takes the next event, and gives those that it ends. A sandbox's end ends all of its own, and
    /// a program ends the one whose place it takes.
    pub(crate) fn ended_by(&mut self, line: &Line) -> Vec<Line> {
        let key = |id| (line.sandbox_id.clone(), id);
        if line.event == Event::End {
            let own = self.0.extract_if(key(0)..=key(u64::MAX), |_, _| true);
            return own.map(|(_, line)| line).collect();
        }
        let is_replaced = |earlier: &Line| {
            matches!((&earlier.event, &line.event), (Event::Exec(_), Event::Exec(_)))
                && earlier.cause.pid == line.cause.pid
        };
        let under = line.cause.under.map(key);
        let ended =
            under.filter(|it| line.event.is_ending() || self.0.get(it).is_some_and(is_replaced));
        let ended = ended.and_then(|key| self.0.remove(&key));
        if line.event.has_ending() {
            self.0.insert(key(line.id), line.clone());
        }
        ended.into_iter().collect()
    }

    /// Those that nothing has ended, as after a kill.
    pub(crate) fn rest(self) -> impl Iterator<Item = Line> {
        self.0.into_values()
    }
}
