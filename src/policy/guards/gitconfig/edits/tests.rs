use proptest::prelude::*;

use super::*;

const OLD: &str = "[core]\n\tpager = less\n[remote \"origin\"]\n\turl = https://example.test/a\n\
    [branch \"main\"]\n\tremote = origin\n\tdescription = the main one\n[alias]\n\tl = log\n";

fn check(old: &str, new: &str, own_remotes: &Remotes) -> Result<Remotes, Refusal> {
    let is_guarded_repository = &|path: &str| path == "/granted.git";
    Edit { old: old.as_bytes(), new: new.as_bytes(), own_remotes, is_guarded_repository }.check()
}

fn can_add(lines: &str) -> bool {
    check(OLD, &format!("{OLD}{lines}\n"), &Remotes::new()).is_ok()
}

#[test]
fn a_new_remote_needs_a_url_that_runs_nothing() {
    let can_use = |url| can_add(&format!("[remote \"new\"]\n\turl = {url}"));
    for url in [
        "https://example.test/a%20b.git",
        "ssh://git@example.test:2222/~me/a",
        "git@example.test:me/a.git",
        "/granted.git",
        "file:///granted.git",
    ] {
        assert!(can_use(url), "{url}");
    }
    for url in [
        "ext::sh",
        "hg::https://example.test/a",
        "helper://example.test/a",
        "file:///other.git",
        "ssh://-oProxyCommand/a",
        "ssh://me@-oProxyCommand/a",
        "ssh://%2doProxyCommand/a",
        "ssh://$(id)/a",
        "https://example.test/%0ahost",
        "example.test:-u",
        "./made:here",
        "made/here:too",
        "made-here",
        "",
    ] {
        assert!(!can_use(url), "{url}");
    }
}

#[test]
fn only_upstreams_and_new_remotes_are_saved() {
    for lines in [
        "[branch \"fix#1.2\"]\n\tremote = origin\n\tmerge = \"refs/heads/fix#1.2\"\n\trebase = true",
        "[branch \"copy\"]\n\tdescription = the main one",
        "[remote \"origin\"]\n\tfetch = +refs/heads/x:refs/remotes/origin/x",
        "[lfs]\n\trepositoryformatversion = 0",
    ] {
        assert!(can_add(lines), "{lines}");
    }
    for lines in [
        "\tx = !sh",
        "[branch \"x\"]\n\tremote = made-here",
        "[branch \"x\"]\n\tmergeoptions = --strategy",
        "[branch \"x\"]\n\tremote = origin\\",
        "[branch \"x\"] remote = origin",
        "[remote \"origin\"]\n\turl = https://example.test/b",
        "[remote \"origin\"]\n\tpushurl = https://example.test/b",
        "[remote \"origin\"]\n\tuploadpack = sh",
        "[remote \"origin\"]\n\tfetch = +refs/heads/*:refs/heads/*",
        "[remote \"new\"]\n\tfetch = +refs/heads/*:refs/remotes/new/*",
        "[remote \"new\"]\n\turl = https://example.test/b\n\tvcs = helper",
        "[lfs]\n\tstandalonetransferagent = sh",
        "# a comment\r[core]pager=sh",
    ] {
        assert!(!can_add(lines), "{lines}");
    }
}

#[test]
fn a_run_removes_only_its_own_remotes_and_leaves_no_branch_on_them() {
    let remote = "[remote \"origin\"]\n\turl = https://example.test/a\n";
    let own = Remotes::from([("origin".into(), "https://example.test/a".into())]);
    let without_remote = OLD.replace(remote, "");
    let without_both = without_remote.replace("\tremote = origin\n", "");
    assert_eq!(check(OLD, &without_both, &own), Ok(Remotes::new()));
    assert_eq!(check(OLD, &without_remote, &own), Err(Refusal::of("branch.main.remote")));
    assert_eq!(check(OLD, &without_both, &Remotes::new()), Err(Refusal::of("remote.origin.url")));
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn no_moved_or_inserted_line_changes_another_setting(
        changes in prop::collection::vec((0..10_usize, 0..13_usize, any::<bool>()), 1..4)
    ) {
        let mut lines: Vec<&str> = OLD.lines().collect();
        let more = ["[branch \"x\"]", "[remote \"x\"]", "[lfs]", "\tpager = sh"];
        let stock = [&lines[..], &more].concat();
        for (place, line, removes) in changes {
            let place = place % lines.len();
            if removes { _ = lines.remove(place) } else { lines.insert(place, stock[line]) }
        }
        let new = lines.join("\n") + "\n";
        let others = |text: &str| {
            let mut entries = parse_with_flags(text.as_bytes());
            entries.retain(|(key, _)| !key.starts_with("branch.") && key != "remote.x.url");
            entries
        };
        prop_assert!(check(OLD, &new, &Remotes::new()).is_err() || others(&new) == others(OLD));
    }
}
