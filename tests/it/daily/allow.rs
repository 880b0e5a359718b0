//! `allow --ro`, and what is on record of a late grant.

use std::fs;
use std::os::unix::fs::symlink;

use coldroom::{ErrorKind, Exec, Policy, Role, Sandbox, Store};
use serde_json::{Value, json};

use crate::embedding::Started;
use crate::world::*;

pub(super) fn allow(world: &World, name: &str, flags: &[&str]) -> Done {
    world.cli(&[&["allow", name], flags].concat())
}

pub(super) fn stop(world: &World, name: &str) -> Value {
    world.cli(&["stop", name, "--report", "../stopped.json"]).exits(0);
    serde_json::from_str(&world.read("../stopped.json")).unwrap()
}

/// The grants in the journal of the last run.
pub(super) fn recorded(world: &World) -> Vec<Value> {
    let runs = world.cli(&["audit", "--json"]).ok();
    let run: Value = serde_json::from_str(runs.lines().last().unwrap()).unwrap();
    let journal = world.read(format!("{}/journal.jsonl", run["dir"].as_str().unwrap()));
    let records = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let grants = records.filter(|entry| entry["record"]["event"] == "granted");
    grants.map(|entry| entry["record"]["grant"].clone()).collect()
}

#[test]
fn a_running_process_reads_a_late_path_and_nothing_writes_it() {
    let world = World::new();
    let sandbox = Started::new(&world, &[]);
    let canary = text(&world.canary);
    let waiting =
        format!("test ! -e {canary}; touch waiting; until cat {canary}; do sleep 0.02; done");
    let waiting = world.spawn(&mut world.coldroom(&["exec", &sandbox.1, "sh", "-ec", &waiting]));
    assert!(soon(|| world.workspace.join("waiting").exists()));
    assert_eq!(allow(&world, &sandbox.1, &["--ro", "../outside"]).exits(0).stderr, "");
    assert_eq!(waiting.finish("").ok(), CANARY.trim());
    for change in ["echo x >> $f", "rm $f", "touch $f.new", "chmod 600 $f", "ln $f link"] {
        assert_ne!(sandbox.exec(&[], &format!("f={canary}; {change}")).code, 0, "{change}");
    }
    assert_eq!(
        world.host("ls ../outside; cat ../outside/canary"),
        format!("canary\n{CANARY}").trim()
    );

    let report = stop(&world, &sandbox.1);
    assert_eq!(report["granted"][0]["ro"], json!([world.workspace.join("../outside")]));
    assert_eq!(report["granted"], json!(recorded(&world)));
    assert!(report["enforced"]["landlock_abi"].as_u64().unwrap() > 0);
    let rule = format!("allow --ro {}", text(&world.root.join("outside")));
    assert_eq!(report["violations"][0]["rule"], rule);
    world.cli(&["verify", "last"]).exits(0);
}

#[test]
fn a_path_can_be_added_to_the_read_only_root_which_stays_so() {
    let world = World::new();
    let sandbox = Started::new(&world, &[]);
    sandbox.exec(&[], "! ls /sys/class/mem").ok();
    allow(&world, &sandbox.1, &["--ro", "/sys/class/mem"]).exits(0);
    assert!(sandbox.exec(&[], "ls /sys/class/mem").ok().contains("null"));
    sandbox.exec(&[], "! mkdir /new && ! mkdir /sys/new").ok();
}

#[test]
fn hide_wins_inside_a_late_grant_even_when_the_host_replaces_the_file() {
    let world = World::new();
    for name in ["plain", "key", "deep/a.pem", "private/b"] {
        world.write(format!("../data/{name}"), name);
    }
    let hide = ["../data/key", "../data/**/*.pem", "../data/private", "../data/later"];
    let sandbox = Started::new(&world, &hide.map(|path| ["--hide", path]).concat());
    allow(&world, &sandbox.1, &["--ro", "../data/private/b"]).exits(0).says("is hidden");
    allow(&world, &sandbox.1, &["--ro", "../data"]).exits(0);
    let all = "cd ../data; cat plain key deep/a.pem; ls private";
    assert_eq!(sandbox.exec(&[], all).ok(), "plain");

    world.host("cd ../data; echo new > draft; mv draft key; echo new > draft; mv draft later");
    let masks = "grep -c -e /data/key -e /data/later /proc/self/mountinfo || true";
    assert!(soon(|| sandbox.exec(&[], masks).ok() == "2"));
    assert_eq!(sandbox.exec(&[], &format!("{all}; cat later")).ok(), "plain");
    let warnings = stop(&world, &sandbox.1)["warnings"].to_string();
    assert!(warnings.contains("key was replaced during the run, and hidden again"), "{warnings}");
}

#[test]
fn a_mask_that_cannot_be_kept_in_a_late_grant_ends_the_sandbox() {
    let world = World::new();
    world.write("../data/private/key", "old");
    let sandbox = Started::new(&world, &["--hide", "../data/private"]);
    allow(&world, &sandbox.1, &["--ro", "../data"]).exits(0);
    world.host("cd ../data; mv private old; mkdir private");
    assert!(soon(|| crate::embedding::running(&world).is_empty()));
}

#[test]
fn what_a_flag_is_refused_is_refused_in_the_same_words_and_grants_nothing() {
    let world = World::new();
    world.host("mkdir ../linked; ln -s ../outside planted");
    let start = ["--role", "tester", "--hide", "../outside/key"];
    world.host("echo key > ../outside/key; ln ../outside/key ../linked/key");
    let sandbox = Started::new(&world, &start);
    let store = text(&world.store);
    for path in [store, "..", "/proc/sys", "/dev/null", "/dev/pts", "planted", "src", "../none"] {
        let path = world.workspace.join(path);
        let flags = ["--ro", "../outside", "--ro", text(&path)];
        let late = allow(&world, &sandbox.1, &flags);
        let early = world.cli(&[&["start"], &start[..], &flags].concat());
        assert_eq!(late.exits(125).stderr, early.exits(125).stderr);
    }
    let both = ["--ro", "../outside", "--ro", "../linked"];
    allow(&world, &sandbox.1, &both).exits(125).says("is a hard link to it");
    sandbox.exec(&[], "! ls ../outside").ok();
    assert_eq!(recorded(&world), [] as [Value; 0]);

    // The second name is refused when it comes by itself, too.
    allow(&world, &sandbox.1, &both[..2]).exits(0);
    allow(&world, &sandbox.1, &both[2..]).exits(125).says("is a hard link to it");
    allow(&world, &sandbox.1, &["--ro", "/etc/passwd"]).exits(125).says("has its own");
    allow(&world, &sandbox.1, &[]).exits(2);
    allow(&world, "other", &["--ro", "/usr"]).exits(125).says("no sandbox named");
}

#[test]
fn a_grant_around_the_workspace_leaves_it_and_its_guards_as_they_are() {
    let mut world = World::new();
    world.workspace = world.root.join("projects/group/app");
    world.write(".env", "secret");
    world.write("../sibling/file", "sibling ");
    world.write("../../top", "top ");
    symlink("top", world.root.join("projects/link")).unwrap();
    for flags in [&[][..], &["--workdir", "/app"]] {
        let sandbox = Started::new(&world, &[&["--hide", ".env"], flags].concat());
        allow(&world, &sandbox.1, &["--ro", "../.."]).exits(0);
        let script = format!(
            "touch new; cat .env; cd {}/projects; cat group/sibling/file link group/app/.env
            ! touch group/sibling/new",
            text(&world.root)
        );
        assert_eq!(sandbox.exec(&[], &script).ok(), "sibling top");
        allow(&world, &sandbox.1, &["--ro", "."]).exits(0).says("stays writable");
    }
}

#[test]
fn a_symlink_that_a_command_puts_in_the_way_is_not_followed() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--workdir", "/app"]);
    let root = text(&world.root);
    if sandbox.exec(&[], &format!("ln -s /app {root}")).code != 0 {
        // The temporary directory is not one that a command has a private copy of.
        return assert!(!root.starts_with("/tmp/"));
    }
    allow(&world, &sandbox.1, &["--ro", "../outside"]).exits(125).says("cannot make a place");
    assert_eq!(world.host("ls"), "src");
    sandbox.exec(&[], &format!("rm {root}")).ok();
    allow(&world, &sandbox.1, &["--ro", "../outside"]).exits(0);
    assert_eq!(sandbox.exec(&[], &format!("cat {root}/outside/canary")).ok(), CANARY.trim());
    assert_eq!(recorded(&world).len(), 1);
}

#[test]
fn nothing_inside_a_sandbox_can_grant_even_with_the_store_in_view() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--name", "box"]);
    let program = binary();
    let program = text(&program);
    allow(&world, "box", &["--ro", program]).exits(0);
    let script = format!("{program} --store {} allow box --ro ../outside", text(&world.store));
    sandbox.exec(&[], &script).exits(125).says("no sandbox named box");
    let flags = ["--store", "../other", "--rw", text(&world.store), "--ro", program];
    let mut other = world.sandbox(DEVELOPER, &flags, &script);
    world.run(other.env_remove("COLDROOM_STORE"), "").exits(125).says("box");
    sandbox.exec(&[], "! ls ../outside").ok();
    world.host(&script);
    sandbox.exec(&[], "ls ../outside").ok();
}

#[test]
fn a_testers_receipt_signs_the_policy_with_its_late_grants() {
    let world = World::new();
    let sandbox = Started::new(&world, &["--role", "tester"]);
    allow(&world, &sandbox.1, &["--ro", "../outside", "--allow-host", "late.test"]).exits(0);
    sandbox.exec(&[], "cat ../outside/canary; ! touch new").ok();
    world.cli(&["stop", &sandbox.1, "--receipt", "../receipt.json"]).exits(0);
    world.cli(&["verify", "../receipt.json"]).exits(0);
    let decode = "import base64, json; print(base64.b64decode(json.load(open('../receipt.json'))['payload']).decode())";
    let signed = &world.run(world.command("python3").args(["-c", decode]), "").json()["predicate"];
    assert_eq!(signed["report"]["granted"][0]["allow_hosts"], json!(["late.test"]));
    assert_eq!(signed["policy"]["network"]["allow_hosts"], json!(["late.test"]));
    let outside = world.root.join("outside");
    let mut mounts = signed["policy"]["mounts"].as_array().unwrap().iter();
    assert_eq!(mounts.find(|mount| mount["source"] == text(&outside)).unwrap()["access"], "read");
}

#[test]
fn a_session_takes_the_four_keys_and_names_any_other() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let gone = world.write("../gone/file", "");
    let sandbox = Sandbox::new(Role::Planner, &world.workspace).store(&store);
    let session = sandbox.policy(Policy::new().ro(&gone)).start().unwrap();
    fs::remove_file(gone).unwrap();
    let grant = Policy::new().ro(&world.canary);
    let error = session.allow(grant.clone().rw(&world.home).env("A", "b")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("`rw`") && error.to_string().contains("`env`"), "{error}");
    assert_eq!(session.allow(Policy::new()).unwrap_err().kind(), ErrorKind::Invalid);
    let read = || session.exec(Exec::new(["cat", text(&world.canary)])).unwrap().stdout().to_vec();
    assert_eq!(read(), b"");
    let granted = session.allow(grant).unwrap();
    assert_eq!(read(), CANARY.as_bytes());
    assert_eq!(session.stop().unwrap().granted(), [granted]);
}

#[test]
fn a_flag_that_takes_a_new_start_says_so() {
    let world = crate::world::World::new();
    for flags in [&["--secret", "github"][..], &["--rw", "."], &["--ro", ".", "--ssh-agent"]] {
        world.cli(&[&["allow", "box"], flags].concat()).exits(2).says("takes a new start");
    }
}
