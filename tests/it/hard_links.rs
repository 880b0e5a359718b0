//! No write leaves the workspace through a hard link.

use crate::git::{repository, warnings};
use crate::world::{DEVELOPER, PLANNER, World, is_root};

#[test]
fn the_workspace_gets_its_own_copy_of_a_file_that_is_linked_outside() {
    let world = World::new();
    world.host(
        "echo old > ../outside/file; chmod 751 ../outside/file; touch -d 2020-02-02 ../outside/file
        ln ../outside/file one; ln one src/two",
    );
    let describe = |path: &str| world.host(&format!("stat -c '%a %u %g %Y' {path}; cat {path}"));
    let before = describe("../outside/file");
    world.sh(PLANNER, &[], "true");
    world.cli(&["explain"]).exits(0);
    assert_eq!(warnings(&world, &["--protect", "one", "--protect", "src"], "true"), "");
    assert_eq!(world.host("stat -c %h one"), "3");

    assert!(warnings(&world, &[], "true").contains("app/one was hard-linked outside"));
    assert_eq!(describe("one"), before);
    assert_eq!(warnings(&world, &[], "echo new > one; chmod 600 one"), "");
    assert_eq!(describe("../outside/file"), before);
    assert_eq!(world.host("cat src/two; ls -A"), "new\none\nsrc");
}

#[test]
fn a_package_store_and_the_source_of_a_clone_are_safe_without_a_warning() {
    let world = repository();
    world.host(
        "git gc -q; git commit -qm loose --allow-empty; git clone -q . ../clone
        mkdir -p node_modules/x .venv/lib/site-packages
        ln ../outside/canary node_modules/x/index.js; ln ../outside/canary .venv/lib/site-packages/x.py
        mkdir ../copy; ln .git/config ../copy/config",
    );
    let outside = || world.host("find ../outside ../clone ../copy -type f | sort | xargs cksum");
    let before = outside();
    let script = "git branch -q --track topic main
        for file in $(find node_modules .venv .git/objects -type f -not -path '*/info/*'); do
            chmod u+w $file; echo damage >> $file
        done";
    assert_eq!(warnings(&world, &[], script), "");
    assert_eq!(outside(), before);
    assert!(world.read("node_modules/x/index.js").contains("damage"));
}

#[test]
fn a_link_that_cannot_be_copied_stops_the_run_and_can_be_protected() {
    let world = World::new();
    let run = |flags: &[&str]| world.run(&mut world.sandbox(DEVELOPER, flags, "true"), "");
    world.host("mkdir data; truncate -s 17G ../outside/huge; ln ../outside/huge data");
    run(&[]).exits(125).says("limit of 16 GiB").says("data/huge").says("--protect");
    run(&["--protect", "data"]).exits(0);
    if !is_root() {
        world.host("rm data/huge; ln ../outside/canary data; chmod 555 data");
        run(&[]).exits(125).says("data/canary").says("Permission denied");
    }
}
