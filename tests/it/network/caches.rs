//! The rules of the package caches, on plain files. `needs_packages` has the real tools.

use crate::world::{DEVELOPER, PLANNER, TESTER, World, text};

/// Any grant gives a project its own caches. This one is never used.
const ONLINE: [&str; 2] = ["--allow-host", "registry.invalid"];
const CACHE: &str = "~/.m2/repository";

fn seeded() -> World {
    let world = World::new();
    world.write(world.home.join(".m2/repository/old"), "old\n");
    world.write(world.home.join(".m2/settings.xml"), "made-up-password");
    world
}

#[test]
fn the_developer_adds_to_the_callers_cache_without_changing_it_or_seeing_its_logins() {
    let world = seeded();
    let script = format!("cd {CACHE}; echo more >>old; echo new >new; ls ..");
    assert_eq!(world.sh(DEVELOPER, &ONLINE, &script), "repository");
    assert_eq!(world.host(&format!("cat {CACHE}/*")), "old");
    for role in [DEVELOPER, PLANNER, TESTER] {
        assert_eq!(world.sh(role, &[], &format!("cat {CACHE}/*")), "new\nold\nmore");
        let can_write = world.can(role, &ONLINE, &format!("touch {CACHE}/new"));
        assert_eq!(can_write, role == DEVELOPER);
    }
}

#[test]
fn another_project_does_not_see_the_additions() {
    let world = seeded();
    world.sh(DEVELOPER, &ONLINE, &format!("touch {CACHE}/new"));
    let other = world.write(world.root.join("other/pom.xml"), "");
    let flags = ["-w", text(other.parent().unwrap())];
    assert_eq!(world.sh(DEVELOPER, &flags, &format!("ls {CACHE}")), "old");
}

#[test]
fn a_hidden_cache_is_no_seed() {
    let world = seeded();
    let hidden = world.home.join(".m2");
    let flags = [&ONLINE[..], &["--hide", text(&hidden)]].concat();
    assert_eq!(world.sh(DEVELOPER, &flags, &format!("ls {CACHE}")), "");
    assert_eq!(world.sh(DEVELOPER, &ONLINE, &format!("ls {CACHE}")), "old");
}

#[test]
fn the_report_hashes_what_the_developer_added() {
    let world = seeded();
    let hash_after = |script: &str| {
        world.sh(DEVELOPER, &ONLINE, &format!("cd {CACHE}; {script}"));
        world.report(TESTER, &[], "true").1["caches"]["maven"].as_str().map(str::to_owned)
    };
    let [none, first, same, second] =
        ["true", "echo 1 >new", "true", "echo 2 >new"].map(hash_after);
    assert!(none.is_none() && first == same && first != second, "{first:?} {second:?}");
    world.cli(&["checkout", &first.unwrap(), text(&world.root.join("added"))]).ok();
    assert_eq!(world.read("../added/new"), "1\n");
}

#[test]
fn a_running_developer_cannot_change_a_running_testers_cache() {
    let world = seeded();
    world.sh(DEVELOPER, &ONLINE, &format!("echo 1 >{CACHE}/new"));
    let developer = world.paused(DEVELOPER, &ONLINE, &format!("echo 2 >{CACHE}/new"));
    let tester = world.paused(TESTER, &[], &format!("cat {CACHE}/new"));
    developer.resume().ok();
    assert_eq!(tester.resume().ok(), "1");
    assert_eq!(world.sh(TESTER, &[], &format!("cat {CACHE}/new")), "2");
}

#[test]
fn a_second_developer_works_on_a_copy_and_is_told_so() {
    let world = seeded();
    let first = world.paused(DEVELOPER, &ONLINE, &format!("touch {CACHE}/first"));
    let mut second = world.sandbox(DEVELOPER, &ONLINE, &format!("touch {CACHE}/second"));
    world.run(&mut second, "").exits(0).says("will not be kept");
    first.resume().ok();
    assert_eq!(world.sh(TESTER, &[], &format!("ls {CACHE}")), "first\nold");
}

#[test]
fn only_a_marker_that_was_there_at_the_first_run_shows_the_users_cache() {
    let world = seeded();
    let read = format!("cat {CACHE}/old");
    world.sh(DEVELOPER, &[], "mkdir inner; sleep 0.05; touch pom.xml inner/pom.xml");
    for flags in [&["-w", "inner"][..], &[]] {
        assert!(!world.can(PLANNER, flags, &read));
        let denied = world.run(&mut world.sandbox(DEVELOPER, flags, &read), "");
        // The user can vouch for the marker, as the message says.
        let record = denied.says("cache was not shown").stderr.split("remove ").nth(1).unwrap();
        std::fs::remove_file(record.trim()).unwrap();
        assert!(world.can(DEVELOPER, flags, &read));
    }
    assert!(world.can(TESTER, &[], &read));
}

#[test]
fn explain_lists_the_caches_and_settles_nothing() {
    let world = seeded();
    let seed = world.home.join(".m2/repository");
    let shows_seed = |flags: &[&str]| {
        let blueprint = world.cli(&[&["explain", "--json"], flags].concat()).json();
        blueprint["mounts"].as_array().unwrap().iter().any(|mount| mount["source"] == text(&seed))
    };
    assert!(shows_seed(&ONLINE));
    assert!(!shows_seed(&[]));
    world.write("pom.xml", "");
    assert!(shows_seed(&[]));
    assert!(world.can(DEVELOPER, &[], &format!("cat {CACHE}/old")));
}

#[test]
fn a_receipt_signs_the_caches_that_the_tester_had() {
    let world = seeded();
    world.sh(DEVELOPER, &ONLINE, &format!("touch {CACHE}/new"));
    world.sh(TESTER, &["--receipt", "../receipt.json"], "true");
    let decode = r#"python3 -c 'import base64, json; print(base64.b64decode(json.load(open("../receipt.json"))["payload"]).decode())'"#;
    let statement: serde_json::Value = serde_json::from_str(&world.host(decode)).unwrap();
    let explained = world.cli(&["explain", "--role", "tester", "--json"]).json();
    assert_eq!(statement["predicate"]["policy"], explained);
    assert!(explained.to_string().contains("the maven cache"));
}

#[test]
fn a_path_or_glob_inside_the_users_cache_is_hidden_and_the_rest_stays() {
    let world = seeded();
    world.write("pom.xml", "");
    let secret = world.write(world.home.join(".m2/repository/private/jar"), "secret\n");
    let glob = world.home.join(".m2/**/j*");
    for flags in [&[][..], &ONLINE] {
        for role in [DEVELOPER, PLANNER, TESTER] {
            let read = format!("cat {CACHE}/old {CACHE}/private/jar");
            assert_eq!(world.sh(role, flags, &read), "old\nsecret");
            for hidden in [&secret, &glob] {
                assert_eq!(
                    world.sh(role, &[flags, &["--hide", text(hidden)]].concat(), &read),
                    "old"
                );
            }
        }
    }
    // What the Developer removed from its view has nothing left to hide.
    world.sh(DEVELOPER, &[], &format!("rm -r {CACHE}/private; mkdir {CACHE}/private"));
    world.sh(DEVELOPER, &["--hide", text(&secret)], "true");
}

#[test]
fn sandboxes_without_a_project_share_nothing() {
    let world = seeded();
    let in_new_sandbox = |script: &str| {
        let name = world.cli(&[&["start", "--no-project"], &ONLINE[..]].concat()).ok();
        let done = world.cli(&["exec", &name, "--", "sh", "-ec", script]);
        world.cli(&["stop", &name]).ok();
        done.ok()
    };
    let list = "mkdir -p ~/.cache/pip; ls ~/.cache/pip";
    assert_eq!(in_new_sandbox(&format!("{list}; touch ~/.cache/pip/note; {list}")), "note");
    assert_eq!(in_new_sandbox(list), "");
}

#[test]
fn a_cache_that_the_developer_spoiled_stops_no_other_role() {
    let world = seeded();
    let shut = "mkdir d; echo new > d/f; chmod 0 d/f d .";
    world.sh(DEVELOPER, &ONLINE, &format!("cd {CACHE}; {shut}"));
    assert_eq!(world.sh(TESTER, &[], &format!("cat {CACHE}/d/f")), "new");
    let too_deep = "for i in $(seq 300); do mkdir d0123456789abcdef; cd -P d0123456789abcdef; done";
    world.sh(DEVELOPER, &ONLINE, &format!("cd ~/.cache/pip; bash -ec '{too_deep}'"));
    world.run(&mut world.sandbox(TESTER, &[], "true"), "").exits(0).says("is not shown");
}
