//! What users stored, and the flags that their programs pass, keep working.
//!
//! `formats-1.tar.gz` holds a store with the demo's run and a `qa`, less its private key, and what
//! Coldroom printed of it. It is never made again: a new format gets an archive of its own.
//!
//! `formats-2.tar.gz` holds what 0.2.0 added: the order of runs, records with `after_ms`, a loop's
//! policy files, a `first-run.json` and a `reach.json`.
//!
//! `formats-3.tar.gz` holds a run with controls, trials, a pinned regression, a hidden check and a
//! Developer that gives up, and the receipt of a `qa --base`.
//!
//! `formats-4.tar.gz` holds traced runs of `agent`, `start` and `qa`, with every kind of event.
//!
//! `formats-5.tar.gz` holds a run with checkpoints, a built image with its cache and its archive, a
//! volume, a profile and an `unadopted.json`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::docker::fixture::Server;
use crate::world::{DEVELOPER, World, fixtures, text};

fn stored() -> World {
    unpacked("formats-1.tar.gz")
}

pub fn unpacked(archive: &str) -> World {
    let mut world = World::new();
    let archive = fixtures().join("released").join(archive);
    world.host(&format!("tar --no-same-owner -xzf {}", text(&archive)));
    world.set_env("COLDROOM_STORE", world.workspace.join("store"));
    world
}

/// Fields may be added. `dir` is where the store now lies.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (key, then) in then.iter().filter(|(key, _)| *key != "dir") {
                assert_keeps(now.get(key).unwrap_or_else(|| panic!("{key} is gone")), then);
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then));
        }
        _ => assert_eq!(now, then),
    }
}

#[test]
fn a_stored_run_and_receipt_verify_and_read_as_they_did() {
    let world = stored();
    for (file, command) in [
        ("status.json", &["status", "last", "--json"][..]),
        ("issues.json", &["issues", "last", "--json"]),
        ("verified.json", &["verify", "receipt.json", "--key", "key.pem", "--json"]),
    ] {
        assert_keeps(&world.cli(command).json(), &serde_json::from_str(&world.read(file)).unwrap());
    }
    assert_eq!(world.cli(&["status", "last", "--json"]).json()["loops"][0]["rule"], "0.1.0");
    let runs = world.host("ls -d store/runs/*");
    assert_eq!(runs.lines().count(), 2);
    runs.lines().for_each(|run| _ = world.cli(&["verify", run, "--key", "key.pem"]).ok());
    assert!(world.cli(&["audit", "--role", "tester"]).ok().contains("calc.sh"));
    world.cli(&["report", "last", "--html", "page.html"]).ok();
    assert!(world.read("page.html").contains("subtracts"));
}

#[test]
fn stored_candidates_check_out_to_their_ids_and_an_export_imports() {
    let world = stored();
    let listing: Value = serde_json::from_str(&world.read("list.json")).unwrap();
    let candidates = listing["candidates"].as_array().unwrap();
    assert_eq!(candidates.len(), 6);
    world.cli(&["--store", "other", "import", "export.tar"]).ok();
    world.cli(&["--store", "other", "verify", candidates[0]["id"].as_str().unwrap()]).ok();
    for id in candidates.iter().map(|candidate| candidate["id"].as_str().unwrap()) {
        world.cli(&["verify", id]).ok();
        world.cli(&["checkout", id, &id[7..]]).ok();
        assert_eq!(world.cli(&["--store", "other", "freeze", &id[7..]]).ok(), id);
    }
}

#[test]
fn a_stored_policy_and_configuration_load() {
    let mut world = stored();
    world.set_env("COLDROOM_STORE", world.store.clone());
    let script = "touch build/made; sh calc.sh 2 + 3";
    assert_eq!(world.sh("tester", &["-w", "try/calc", "--policy", "policy.toml"], script), "5");
    let preview = world.cli(&["loop", "-c", "try/calc/coldroom.toml", "--dry-run"]).ok();
    assert!(preview.contains("calc.sh"));
}

fn json_in(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path)).unwrap()
}

#[test]
fn runs_of_the_second_formats_verify_and_keep_their_order() {
    let world = unpacked("formats-2.tar.gz");
    assert_keeps(&world.cli(&["status", "loop", "--json"]).json(), &json_in(&world, "status.json"));
    let listed = || -> Vec<String> {
        let lines = world.cli(&["audit", "--json"]).ok();
        let runs = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        runs.map(|run| run["run"].as_str().unwrap().to_owned()).collect()
    };
    let order = world.read("store/runs/.order-1");
    let [first, second] = order.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{order}")
    };
    assert_eq!(listed(), [first, second]);
    for run in [first, second] {
        world.cli(&["verify", &format!("store/runs/{run}"), "--key", "key.pem"]).ok();
    }
    world.write("store/runs/.order-1", format!("\n{second}\n{first}"));
    assert_eq!(listed(), [second, first]);
}

#[test]
fn a_stored_run_and_receipt_with_proofs_verify_and_read_as_they_did() {
    let world = unpacked("formats-3.tar.gz");
    assert_keeps(&world.cli(&["status", "last", "--json"]).json(), &json_in(&world, "status.json"));
    for run in world.host("ls -d store/runs/*").lines() {
        world.cli(&["verify", run, "--key", "key.pem"]).ok();
    }
    let said = world.cli(&["verify", "receipt.json", "--key", "key.pem"]).ok();
    assert!(said.contains("proven     true"));
    assert!(world.cli(&["report", "last", "--html", "-"]).ok().contains("tag untested"));
}

#[test]
fn stored_timelines_verify_and_read_as_they_did() {
    let world = unpacked("formats-4.tar.gz");
    for run in world.host("ls -d store/runs/*").lines() {
        world.cli(&["verify", run, "--key", "key.pem"]).ok();
    }
    world.cli(&["verify", "receipt.json", "--key", "key.pem"]).ok();
    let parsed = |lines: String| lines.lines().map(|it| it.parse::<Value>().unwrap()).collect();
    let now = parsed(world.cli(&["audit", "--timeline", "--json"]).ok());
    assert_keeps(&now, &parsed(world.read("timeline.json")));
}

#[test]
fn a_stored_first_run_still_shows_the_users_cache() {
    let mut world = unpacked("formats-2.tar.gz");
    world.set_env("COLDROOM_STORE", world.store.clone());
    world.write(world.home.join(".m2/repository/old"), "");
    world.sh(DEVELOPER, &[], "touch pom.xml");
    assert!(!world.can(DEVELOPER, &[], "cat ~/.m2/repository/old"));

    let path = world.host(r#"ls "$COLDROOM_STORE"/caches/*.first-run/first-run.json"#);
    let mut stored = json_in(&world, "first-run.json");
    // The record is about one directory, known by its time of birth.
    let born = json_in(&world, &path)["born"].clone();
    assert!(
        born.is_null()
            || stored["born"].as_object().unwrap().keys().eq(born.as_object().unwrap().keys())
    );
    stored["born"] = born;
    world.write(&path, stored.to_string());
    assert!(world.can(DEVELOPER, &[], "cat ~/.m2/repository/old"));
}

#[test]
fn a_stored_reach_still_keeps_a_copy_from_a_protected_file() {
    let mut world = unpacked("formats-2.tar.gz");
    world.set_env("COLDROOM_STORE", world.store.clone());
    world.host("mkdir kept; ln -s kept link");
    let name = world.cli(&["start"]).ok();
    let copy = |to| world.cli(&["cp", &format!("{name}:src/calc.py"), to]);
    let before = copy("link/first");

    let path = world.store.join(format!("sandboxes/{name}/reach.json"));
    let mut stored = json_in(&world, "reach.json");
    stored["workspace"]["Unix"] = text(&world.workspace).as_bytes().into();
    world.write(path, stored.to_string());
    let after = copy("link/second");
    world.cli(&["stop", &name]).ok();
    before.ok();
    after.exits(125).says("a sandbox could have made");
}

#[test]
fn stored_checkpoints_show_the_changes_that_they_did() {
    let world = unpacked("formats-5.tar.gz");
    let then = json_in(&world, "changes.json");
    let run = then["run"].as_str().unwrap();
    assert_keeps(&world.cli(&["changes", run, "--json"]).json(), &then);
    assert_eq!(world.cli(&["changes", run, "--patch"]).stdout, world.read("changes.patch"));
}

#[test]
fn a_stored_build_is_cached_and_its_archive_loads() {
    let world = unpacked("formats-5.tar.gz");
    let digest = world.read("built.txt");
    assert_eq!(world.cli(&["image", "build", "context"]).says("cached").stdout, digest);
    world.cli(&["--store", "other", "image", "pull", "oci-archive:built.tar"]).ok();
    for store in ["store", "other"] {
        let images = world.cli(&["--store", store, "image", "list", "--json"]).json();
        let mut images = images["images"].as_array().unwrap().iter();
        let image = images.find(|image| image["env"]["GREETING"] == "built").unwrap();
        assert_eq!(world.read(format!("{}/greeting", image["root"].as_str().unwrap())), "hello\n");
    }
}

#[test]
fn a_stored_volume_is_served_as_it_was() {
    let world = unpacked("formats-5.tar.gz");
    let then = world.read("volume.json").replace("/tmp/release", text(&world.workspace));
    let server = Server::start(&world, &[]);
    assert_keeps(&server.ask("GET", "/volumes/data", "").1, &then.parse().unwrap());
    server.stop().exits(0);
}

#[test]
fn a_stored_profile_still_hides() {
    let mut world = unpacked("formats-5.tar.gz");
    world.set_env("COLDROOM_STORE", world.store.clone());
    world.write(world.home.join(".config/coldroom/profiles/old.toml"), world.read("profile.toml"));
    world.write(".env", "secret");
    assert_eq!(world.sh(DEVELOPER, &[], "cat .env"), "secret");
    assert_eq!(world.sh(DEVELOPER, &["--profile", "old"], "cat .env"), "");
}

#[test]
fn a_stored_record_of_a_runs_clones_still_leaves_them_to_the_next() {
    let mut world = unpacked("formats-5.tar.gz");
    world.set_env("COLDROOM_STORE", world.store.clone());
    world.host("git init -q");
    world.sh(DEVELOPER, &[], "git clone -q . clone");
    let path = world.host(r#"ls "$COLDROOM_STORE"/caches/*.git/unadopted.json"#);
    let mut stored = json_in(&world, "unadopted.json");
    // The record is about inodes, so the fixture's numbers cannot be used. Its shape can.
    let now = json_in(&world, &path)["repositories"].clone();
    let shape = |value: &Value| value.to_string().replace(|it: char| it.is_ascii_digit(), "");
    assert_eq!(shape(&now), shape(&stored["repositories"]));
    stored["repositories"] = now;
    world.write(&path, stored.to_string());
    assert!(world.can(DEVELOPER, &[], "test -w clone/.git/config"));
    world.write(&path, world.read("unadopted.json"));
    assert!(!world.can(DEVELOPER, &[], "test -w clone/.git/config"));
}

/// The flags of a command and of those beneath it, each as `command --flag <VALUE>`.
fn flags(world: &World, command: &[&str]) -> BTreeSet<String> {
    let help = world.cli(&[command, &["--help"]].concat()).ok();
    assert!(help.contains("\nExample"), "the help of {command:?} has no example");
    let name = command.join(" ");
    let mut found = BTreeSet::new();
    let mut section = "";
    // The top page has a heading for each use.
    let lists_commands = |section: &str| {
        section == "Commands:"
            || command.is_empty() && !["Options:", "Examples:"].contains(&section)
    };
    for line in help.lines() {
        let first = line.trim().split("  ").next().unwrap_or_default();
        if line.starts_with("Usage:") {
            found.insert(line.replace("Usage: coldroom ", ""));
        } else if !line.starts_with(' ') {
            section = line;
        } else if lists_commands(section) && first != "help" {
            found.extend(flags(world, &[command, &[first]].concat()));
        } else if first.starts_with('-') && line.len() - line.trim_start().len() <= 6 {
            found.insert(format!("{name} {first}").trim().into());
        }
    }
    found
}

/// A line may be added to the snapshot, with `UPDATE_FLAGS=1`. None may go.
#[test]
fn every_command_keeps_its_flags_and_has_an_example() {
    let path = fixtures().join("released/flags.txt");
    let mut released: BTreeSet<String> =
        fs::read_to_string(&path).unwrap().lines().map(Into::into).collect();
    let now = flags(&World::new(), &[]);
    if std::env::var_os("UPDATE_FLAGS").is_some() {
        released.extend(now.clone());
        fs::write(path, released.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
    }
    assert_eq!(Vec::from_iter(released.difference(&now)), [""; 0], "these are gone");
    assert_eq!(Vec::from_iter(now.difference(&released)), [""; 0], "these are not in the snapshot");
}
