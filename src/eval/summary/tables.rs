//! The summary as tables, which the terminal and the page share, and as CSV.

use std::fmt;

use serde::Serialize;

use super::MatrixSummary;
use super::estimate::Estimate;
use crate::Result;
use crate::error::Context;
use crate::text::printable;

const NONE: &str = "-";

#[derive(Serialize)]
pub(crate) struct Table {
    title: String,
    /// The first row names the columns.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(
        title: &str,
        head: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let head = head.iter().map(|name| name.to_string()).collect();
        let rows =
            [head].into_iter().chain(rows).map(|row: Vec<_>| row.iter().map(printable).collect());
        Self { title: title.into(), rows: rows.collect() }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..self.rows[0].len()).filter_map(width).collect();
        f.write_str(&self.title)?;
        self.rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}"));
            write!(f, "\n{}", cells.collect::<String>().trim_end())
        })
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.mean)?;
        if let Some([low, high]) = self.interval {
            write!(f, " [{low:.3}, {high:.3}]")?;
        }
        Ok(())
    }
}

fn share(wrong: u32, right: u32) -> String {
    match wrong + right {
        0 => NONE.into(),
        all => format!("{wrong} of {all} ({:.0}%)", 100.0 * f64::from(wrong) / f64::from(all)),
    }
}

fn figure(value: Option<f64>) -> String {
    value.map_or(NONE.into(), |value| format!("{value:.2}"))
}

macro_rules! row {
    ($($cell:expr),+ $(,)?) => { vec![$($cell.to_string()),+] };
}

impl MatrixSummary {
    /// Those that have a row.
    pub(crate) fn tables(&self) -> Vec<Table> {
        let rewards = self.arms.iter().flat_map(|arm| {
            (1..).zip(&arm.rewards).map(|(index, reward)| row![arm.name, index, reward])
        });
        let arms = self.arms.iter().map(|arm| {
            row![arm.name, arm.tasks, format!("{:.0}", arm.tokens), figure(arm.dominance)]
        });
        let pairs = self.pairs.iter().map(|pair| {
            let counts = format!("{}/{}/{}", pair.wins, pair.ties, pair.worse.len());
            let gain = figure(pair.points_per_extra_million_tokens);
            row![pair.arm, pair.baseline, pair.difference, counts, gain]
        });
        let testers = self.arms.iter().filter_map(|arm| {
            let counts = arm.tester.as_ref()?;
            let passes = share(counts.false_passes, counts.true_fails);
            Some(row![arm.name, passes, share(counts.false_fails, counts.true_passes)])
        });
        let worse = self.pairs.iter().filter(|pair| !pair.worse.is_empty());
        let worse = worse.map(|pair| row![pair.arm, pair.baseline, pair.worse.join(", ")]);
        let declines = (self.declines.iter())
            .map(|fall| row![fall.cell, format!("{:.3}", fall.best), format!("{:.3}", fall.last)]);
        let ungraded = self.results.iter().filter(|result| result.rewards.is_empty());
        let ungraded =
            ungraded.filter_map(|result| Some(row![result.cell.id(), result.loops.last()?.file]));
        let failures = (self.failures.iter())
            .map(|failed| row![failed.cell.id(), failed.error.lines().next().unwrap_or_default()]);
        let pending = self.pending.first().map(|first| row![self.pending.len(), first]);

        let tester =
            format!("The Tester against the grader (correct from a reward of {})", self.pass_at);
        let gain = "POINTS PER EXTRA 1M TOKENS";
        let tables = [
            Table::new("Mean reward after each loop", &["ARM", "LOOP", "REWARD [95%]"], rewards),
            Table::new(
                "Cost and dominance",
                &["ARM", "TASKS", "TOKENS PER TASK", "DOMINANCE"],
                arms,
            ),
            Table::new(
                "Paired differences",
                &["ARM", "BASELINE", "DIFFERENCE [95%]", "WIN/TIE/LOSS", gain],
                pairs,
            ),
            Table::new(
                &tester,
                &["ARM", "FALSE PASSES, OF WRONG", "FALSE FAILS, OF CORRECT"],
                testers,
            ),
            Table::new("Tasks below the baseline", &["ARM", "BASELINE", "TASKS"], worse),
            Table::new("Cells that ended below their best", &["CELL", "BEST", "LAST"], declines),
            Table::new("Submissions for the benchmark's own grader", &["CELL", "LAST"], ungraded),
            Table::new(
                "In no figure: graded without the processes that the agent left",
                &["TASK"],
                self.flagged.iter().map(|task| row![task]),
            ),
            Table::new("Failed, and in no figure", &["CELL", "CAUSE"], failures),
            Table::new("Not run yet", &["CELLS", "FIRST"], pending),
        ];
        tables.into_iter().filter(|table| table.rows.len() > 1).collect()
    }

    /// One row for each loop of each finished cell.
    pub(crate) fn csv(&self) -> Result<String> {
        let head = row![
            "task",
            "domain",
            "agent",
            "mode",
            "repeat",
            "loop",
            "reward",
            "accepted",
            "tokens",
            "candidate",
            "run"
        ];
        let rows = self.results.iter().flat_map(|result| {
            let cell = &result.cell;
            result.loops.iter().enumerate().map(move |(position, each)| {
                let reward = result.rewards.get(position).map(f64::to_string).unwrap_or_default();
                let accepted = each.accepted.map(|is| is.to_string()).unwrap_or_default();
                let [task, domain, agent, run] =
                    [&cell.task, &cell.domain, &cell.agent, &result.run].map(inert);
                row![
                    task,
                    domain,
                    agent,
                    cell.mode,
                    cell.repeat,
                    position + 1,
                    reward,
                    accepted,
                    each.tokens,
                    each.candidate,
                    run
                ]
            })
        });
        let mut csv = csv::Writer::from_writer(Vec::new());
        [head]
            .into_iter()
            .chain(rows)
            .try_for_each(|row| csv.write_record(row))
            .cannot("write CSV")?;
        String::from_utf8(csv.into_inner().cannot("write CSV")?).cannot("write CSV")
    }
}

/// A name that no spreadsheet takes for a formula.
fn inert(name: &String) -> String {
    let guard = if name.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(name))
}
