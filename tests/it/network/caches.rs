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
