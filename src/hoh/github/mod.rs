//! Copies a ledger to the issues of a GitHub repository, from the host.

mod api;

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::ledger::{Issue, IssueStatus};
use crate::audit::digest;
use crate::error::Context;
use crate::text::{printable, printable_lines};
use crate::{Error, Result};
use api::IssuesClient;

/// Anyone can copy a marker into an issue, but only the repository's team can give it a label.
const LABEL: &str = "coldroom";

/// In characters. GitHub takes 256 and 65,536, and indenting can make a text five times as long.
const LONGEST_TITLE: usize = 200;
const LONGEST_TEXT: usize = 10_000;

/// What a sync did.
#[derive(Debug, Default)]
pub(crate) struct Synced {
    created: usize,
    updated: usize,
}

impl fmt::Display for Synced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} created, {} updated", self.created, self.updated)
    }
}

#[derive(Deserialize)]
struct Remote {
    number: u64,
    title: String,
    body: Option<String>,
    state: String,
    labels: Vec<serde::de::IgnoredAny>,
    pull_request: Option<serde::de::IgnoredAny>,
}

/// Makes `OWNER/REPO` agree with `issues`. It keeps no record of its own, so a sync that was cut
/// short can be run again, from any machine.
pub(crate) fn sync(repository: &str, issues: &[&Issue]) -> Result<Synced> {
    let mut api = IssuesClient::from_env(repository)?;
    let query = format!("?labels={LABEL}&state=all&sort=created&direction=asc&per_page=100");
    let listed: Vec<Remote> = api.list(&query)?;
    let mut by_marker = BTreeMap::new();
    for remote in listed.iter().filter(|remote| remote.pull_request.is_none()) {
        let first_line = remote.body.as_deref().and_then(|body| body.lines().next());
        by_marker.entry(first_line.unwrap_or_default()).or_insert(remote);
    }

    let mut synced = Synced::default();
    for issue in issues {
        let title = title(issue);
        let body = body(issue);
        let (state, reason) = match issue.status {
            IssueStatus::Open => ("open", "reopened"),
            IssueStatus::Closed => ("closed", "completed"),
            IssueStatus::Retired => ("closed", "not_planned"),
        };
        let mut fields = json!({"title": title, "body": body});
        match by_marker.get(marker(issue).as_str()) {
            None if !issue.is_open() => {}
            None => {
                fields["labels"] = json!([LABEL]);
                check_label(api.change(Method::POST, "", &fields)?)?;
                synced.created += 1;
            }
            Some(old)
                if old.title == title && old.body.as_ref() == Some(&body) && old.state == state => {
            }
            Some(old) => {
                if old.state != state {
                    fields["state"] = state.into();
                    fields["state_reason"] = reason.into();
                }
                api.change(Method::PATCH, &format!("/{}", old.number), &fields)?;
                synced.updated += 1;
            }
        }
    }
    Ok(synced)
}

/// GitHub drops labels in silence for a token without push access, and the next sync would then
/// make the issue again.
fn check_label(created: serde_json::Value) -> Result<()> {
    let Remote { number, labels, .. } =
        serde_json::from_value(created).cannot("read GitHub's answer")?;
    if labels.is_empty() {
        return Err(Error::refused(format!(
            "GitHub made issue {number} without the label `{LABEL}`"
        ))
        .with_help("add the label to it, and use a token that may write to the repository"));
    }
    Ok(())
}

fn marker(issue: &Issue) -> String {
    format!("<!-- coldroom 1 {} -->", digest(issue.claim_id.as_bytes()))
}

/// With look-alikes for the signs that would call a person or link an issue.
fn title(issue: &Issue) -> String {
    let title = printable(format!("{}: {}", issue.claim_id, issue.claim));
    let title: String = title.chars().take(LONGEST_TITLE).collect();
    title.trim().replace('@', "＠").replace('#', "＃")
}

/// An agent's words go in a code block, where nothing is markup or a mention.
fn body(issue: &Issue) -> String {
    let Issue { severity, cause, status, first_seen, last_seen, reopened, .. } = issue;
    let words = printable_lines(&format!("{}\n\n{}", issue.claim, issue.detail));
    let words: String = words.chars().take(LONGEST_TEXT).collect();
    let block: String = words.lines().flat_map(|line| ["\n    ", line]).collect();
    let body = format!(
        "{}\n\nStatus: {status}. Severity: {severity}. Cause: {cause}. \
         First seen in loop {first_seen}, last in loop {last_seen}. Times reopened: {reopened}.\n{block}",
        marker(issue)
    );
    body.trim_end().into()
}
