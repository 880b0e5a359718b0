//! What `run` and `qa` say of violations when they end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::audit::{Denied, Violation, runs};
use crate::cli::print;
use crate::host_path::Destination;
use crate::policy::explain::Grant;
use crate::policy::{Audit, Layer, Policy};
use crate::sandbox::Report;
use crate::text::printable;
use crate::{Error, Result};

/// The most lines of a summary.
const SHOWN: usize = 8;
/// No host has this name, so allowing it grants nothing. But it starts the proxy, which then sees
/// the names of the hosts that the command wants.
const NO_HOST: &str = "learn.invalid";

#[derive(clap::Args)]
#[group(id = "auditing")]
#[command(next_help_heading = "Auditing")]
pub(crate) struct Flags {
    /// Exit with 122 if the command succeeds but was denied something
    #[arg(long)]
    fail_on_violation: bool,
    /// Print the additions to the policy that the command lacked, or write them to a new FILE
    #[arg(long, value_name = "FILE", require_equals = true)]
    learn: Option<Option<PathBuf>>,
}

impl Flags {
    /// The policy to run under, which grants nothing more than `policy`.
    pub(crate) fn policy(&self, policy: Policy) -> Result<Policy> {
        let is_blind = policy.audit == Some(Audit::Off) || policy.without.contains(&Layer::Seccomp);
        if is_blind && (self.fail_on_violation || self.learn.is_some()) {
            return Err(Error::invalid("`--fail-on-violation` and `--learn` need auditing")
                .with_help("leave out `--audit off` and `--without seccomp`"));
        }
        match &self.learn {
            Some(Some(file)) if file.symlink_metadata().is_ok() => {
                let message = format!("{} exists, and `--learn` changes no file", printable(file));
                Err(Error::refused(message).with_help("name a new file"))
            }
            Some(_) => policy.audit(Audit::All).allow_host(NO_HOST),
            // A level that is named never gives way to a host that cannot audit.
            None if self.fail_on_violation => {
                let level = policy.audit.unwrap_or_default();
                Ok(policy.audit(level))
            }
            None => Ok(policy),
        }
    }

    pub(crate) fn prepare(
        &self,
        choose: &dyn Fn(&Path) -> Result<Destination>,
    ) -> Result<Conclusion> {
        let learn = match &self.learn {
            Some(Some(file)) => Some(Some(choose(file)?)),
            Some(None) => Some(None),
            None => None,
        };
        Ok(Conclusion { fail_on_violation: self.fail_on_violation, learn })
    }
}

/// What is done with the violations when a command ends.
pub(crate) struct Conclusion {
    fail_on_violation: bool,
    learn: Option<Option<Destination>>,
}

impl Conclusion {
    /// Says what was denied. Gives the exit status.
    pub(crate) fn draw(self, report: &Report) -> Result<u8> {
        let denied = &report.denied;
        let status = report.exit_status();
        summarise(denied, report.run.as_deref());
        match self.learn {
            Some(Some(file)) => file.write((learned(denied) + "\n").as_bytes())?,
            Some(None) => print::line(learned(denied))?,
            None => {}
        }
        let fails = self.fail_on_violation && status == 0 && denied.attempts() > 0;
        Ok(if fails { crate::exit_code::VIOLATION } else { status })
    }
}

/// Says on stderr what was denied, if anything, in the run kept in `dir`.
pub(crate) fn summarise(denied: &Denied, dir: Option<&Path>) {
    if denied.attempts() > 0 {
        print::note(summary(denied, dir));
    }
}

fn summary(denied: &Denied, dir: Option<&Path>) -> String {
    // One line for a target, whatever programs and calls tried it.
    let mut merged: Vec<Violation> = Vec::new();
    for next in &denied.violations {
        match merged.iter_mut().find(|seen| (seen.op, &seen.target) == (next.op, &next.target)) {
            Some(seen) => seen.count += next.count,
            None => merged.push(next.clone()),
        }
    }
    // The rules take turns, so that a flood under one does not crowd out the rest.
    let mut turns = BTreeMap::<String, usize>::new();
    merged.sort_by_cached_key(|violation| {
        let turn = turns.entry(violation.rule.clone()).and_modify(|turn| *turn += 1).or_default();
        (*turn, violation.op)
    });
    merged.truncate(SHOWN);
    merged.sort_by_key(|violation| violation.time);
    let attempts = denied.attempts();
    let plural = if attempts == 1 { "" } else { "s" };
    let mut text = format!("coldroom: denied {attempts} attempt{plural}");
    for violation in &merged {
        let Violation { op, count, target, rule, allow, .. } = violation;
        let times = if *count > 1 { format!(", {count} times") } else { String::new() };
        let by = violation.program_name().map(|name| format!(" by {name}")).unwrap_or_default();
        text += &format!("\n  {}", printable(format!("{op} {target}{by}{times}: {rule}")));
        text.extend(allow.iter().map(|grant| format!("\n    to allow it: {grant}")));
    }
    let rest = attempts - merged.iter().map(|violation| violation.count).sum::<u64>();
    if rest > 0 {
        text += &format!("\n  and {rest} more");
    }
    text.extend(dir.map(|dir| format!("\n  see `coldroom audit {}`", runs::name(dir))));
    text
}

/// A policy file that holds only the additions.
fn learned(denied: &Denied) -> String {
    let mut keys = BTreeMap::<String, Vec<toml::Value>>::new();
    let lacking = denied.violations.iter().filter_map(|violation| violation.allow.as_ref());
    let mut network = None;
    for grant in Grant::smallest(lacking) {
        // That key takes one value.
        if let Grant::Network(name) = grant {
            network.get_or_insert(name);
            continue;
        }
        for (key, value) in toml::Table::try_from(grant).expect("a grant is a key and a value") {
            keys.entry(key).or_default().push(value);
        }
    }
    let mut keys = toml::Table::try_from(keys).expect("lists of strings and numbers");
    keys.extend(network.map(|name| ("network".to_owned(), name.into())));
    let mut text = String::from(if keys.is_empty() && !denied.violations.is_empty() {
        "# Coldroom proposes no grant for what was denied.\n"
    } else if keys.is_empty() {
        "# The command lacked nothing that this role can be granted.\n"
    } else {
        "# What the command lacked. The command chose these, so read them before use.\n"
    });
    text += &keys.to_string();
    let unmet = denied.violations.iter().filter(|violation| violation.allow.is_none());
    let rules: BTreeSet<&String> = unmet.map(|unmet| &unmet.rule).collect();
    text.extend(rules.iter().map(|rule| format!("# Still denied: {}\n", printable(rule))));
    if denied.dropped > 0 {
        text += "# Too much was denied to list it all. Learn again with these in place.";
    }
    text.trim_end().into()
}
