//! Links between the pages. Those to other sites are not followed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::bytes::RegexBuilder;

use super::files;
use crate::world::checkout;

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let mut is_code = false;
    let text = fs::read_to_string(page).unwrap();
    let lines = text.lines().filter(|line| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    });
    lines.map(Into::into).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &String| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    prose(page).iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn links(page: &Path) -> Vec<String> {
    let link = RegexBuilder::new(r"\]\(([^) ]+)\)").unicode(false).build().unwrap();
    let text = prose(page).join("\n");
    let found = link.captures_iter(text.as_bytes());
    let found = found.map(|link| String::from_utf8(link[1].into()).unwrap());
    found.filter(|link| !link.contains("://")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    let mut count = 0;
    for page in files(&checkout(), "md") {
        for link in links(&page) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            count += 1;
            if !target.exists() || !anchor.is_empty() && !anchors(&target).contains(&anchor.into())
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    assert!(count > 300, "{count}");
}

#[test]
fn the_index_lists_every_page() {
    let docs = checkout().join("docs");
    let index = docs.join("README.md");
    let listed: BTreeSet<_> = links(&index).iter().map(|link| docs.join(link)).collect();
    let mut missing = files(&docs, "md");
    missing.retain(|page| *page != index && !listed.contains(page));
    assert!(missing.is_empty(), "{missing:?}");
}
