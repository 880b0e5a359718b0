//! `freeze`, `diff`, `checkout`, `list` and `gc`, as a user meets them.

mod travel;
mod trouble;

use serde_json::json;

use crate::world::{World, checkout, text};

const ODD_TREE: &str = r#"mkdir -p 'a b/empty' a; touch "$(printf 'caf\351')" "$(printf 'x\ny')" ./-rf a/b a-b
    echo x > run; chmod 4711 run; ln run twin; ln -s nowhere dangling; ln -s ../outside out"#;

fn freeze(world: &World) -> String {
    world.cli(&["freeze"]).ok()
}

/// The files of the candidate that a freeze with these flags gives.
fn frozen_files(world: &World, flags: &[&str]) -> String {
    let id = world.cli(&[&["freeze"], flags].concat()).ok();
    world.cli(&["checkout", &id, "../back"]).ok();
    world.host("cd ../back; echo $(find . ! -type d -printf '%P\n' | LC_ALL=C sort); rm -r ../back")
}

fn kilobytes(world: &World, path: &str) -> u64 {
    world.host(&format!("du -sk {path} | cut -f1")).parse().unwrap()
}

#[test]
fn a_short_script_written_from_the_formats_page_gives_the_same_id() {
    let world = World::new();
    world.host(ODD_TREE);
    let script = checkout().join("tests/candidate_id.py");
    assert_eq!(world.host(&format!("python3 {} .", text(&script))), freeze(&world));
}

#[test]
fn the_example_on_the_formats_page_keeps_its_id() {
    let world = World::new();
    world.host(r"rm -r src; mkdir src; printf 'hello\n' > src/a.txt; ln -s src/a.txt link");
    let page = world.read(checkout().join("docs/candidate-format.md"));
    let id = freeze(&world);
    assert!(page.contains(&id), "{id}");
}

#[test]
fn a_checkout_restores_an_odd_tree_without_setuid_and_overwrites_nothing() {
    let world = World::new();
    world.host(ODD_TREE);
    let id = freeze(&world);
    world.cli(&["checkout", &id[7..15].to_uppercase(), "../new/back"]).ok();
    world.host("diff -r --no-dereference . ../new/back; cd ../new/back; test -x run -a ! -u run");
    assert_eq!(world.cli(&["freeze", "../new/back"]).ok(), id);
    world.cli(&["checkout", &id, "."]).exits(125).says("not empty");
}

#[test]
fn build_output_is_left_out_by_project_type_and_dependencies_are_kept() {
    let world = World::new();
    let kept = ".gitignore .venv/site-packages/p/.tox/f .venv/site-packages/p/setup.py \
        node_modules/m/f package.json sub/.git/f sub/Cargo.toml target/f";
    let left_out = ".git/f src/__pycache__/f node_modules/.vite/f sub/target/a/f sub/target/f";
    for path in kept.split(' ').chain(left_out.split(' ')) {
        world.write(path, "*");
    }
    assert_eq!(frozen_files(&world, &["--exclude", "calc.*"]), kept);
    let flags = ["--exclude=*/", "--include=.git", "--include=.git/f", "--include=sub/target/a/f"];
    assert_eq!(frozen_files(&world, &flags), ".git/f sub/target/a/f");
    let files = frozen_files(&world, &["--scratch", "./target/", "--include", ".git"]);
    assert!(files.starts_with(".git/f ") && !files.contains("target"), "{files}");
}

#[test]
fn special_files_are_named_and_never_opened() {
    let world = World::new();
    let before = freeze(&world);
    world.host(r#"mkfifo "$(printf 'pipe\033[2J')""#);
    assert_eq!(world.cli(&["freeze"]).says(r"skipped pipe\u{1b}[2J").ok(), before);
}

#[test]
fn only_changed_files_are_read_again_even_if_size_and_mtime_are_kept() {
    let world = World::new();
    world.host("for n in 1 2 3; do echo $n > $n; done; touch -d @1 1; sleep 0.1");
    let before = world.cli(&["freeze", "-v"]).says("walked").ok();
    world.host("echo 9 > 1; touch -d @1 1");
    let after = world.cli(&["freeze", "-v"]);
    assert_ne!(after.says("unread=1\n").ok(), before);
}

#[test]
fn a_diff_tells_the_kinds_of_change_apart() {
    let world = World::new();
    world.host("touch edit gone mode swap; ln -s a link");
    let old = freeze(&world);
    world.host("echo > edit; rm gone swap; chmod +x mode; mkdir swap; touch new; ln -sf a/. link");
    let new = freeze(&world);
    assert_eq!(
        world.cli(&["diff", &old, &new]).exits(1).stdout,
        "modified  edit\nremoved   gone\nmodified  link\nmode      mode\nadded     new\nreplaced  swap\n"
    );
    let document = world.cli(&["diff", &old, &new, "--json"]).exits(1).json();
    assert_eq!(document["changes"][1], json!({"path": "gone", "kind": "removed"}));
    assert_eq!(world.cli(&["diff", &new, &new]).ok(), "");
    world.cli(&["diff", &new, &"0".repeat(12)]).exits(125).says("no candidate");
    world.cli(&["diff", &new, "../x"]).exits(125).says("not a candidate's id");
}

#[test]
fn a_sparse_file_stays_sparse_and_is_never_held_in_memory() {
    let world = World::new();
    world.host("truncate -s 60M sparse; echo middle >> sparse; truncate -s 100M sparse");
    let coldroom = crate::world::binary();
    let script = r#"ulimit -d 81920; "$0" checkout "$("$0" freeze)" ../back"#;
    world.run(world.command("sh").args(["-ec", script]).arg(coldroom), "").ok();
    world.host("cmp sparse ../back/sparse");
    assert!(kilobytes(&world, "../store") < 1024 && kilobytes(&world, "../back") < 1024);
}

#[test]
fn equal_files_are_stored_once_and_gc_gives_the_space_back() {
    let world = World::new();
    world.host("head -c 2M /dev/urandom > big; cp big copy");
    let id = freeze(&world);
    world.host("touch big; mv copy moved");
    freeze(&world);
    assert!((2048..3072).contains(&kilobytes(&world, "../store")));
    let listed = world.cli(&["list", "--json"]).json();
    assert_eq!(
        (&listed["candidates"][1]["id"], &listed["candidates"][1]["files"]),
        (&json!(id), &json!(3))
    );

    assert_eq!(world.cli(&["gc", "--older-than", "1h", "--json"]).json()["kept"], 2);
    assert!(world.cli(&["gc", "--dry-run"]).ok().starts_with("would remove: candidates 2"));
    assert!(world.cli(&["list"]).ok().contains(&id[7..19]));
    world.cli(&["gc"]).ok();
    assert!(kilobytes(&world, "../store") < 100);
    world.cli(&["verify", &freeze(&world)]).ok();
}

#[test]
fn gc_keeps_what_a_run_refers_to_and_the_caches_of_living_workspaces() {
    let world = World::new();
    world.cli(&["qa", "--", "true"]).ok();
    let tested = freeze(&world);
    world.host("touch new; cd ../store; mkdir -p caches/live/npm caches/dead/npm");
    world.host("cd ../store/caches; ln -s ../../../app live/workspace; ln -s gone dead/workspace");
    let untested = freeze(&world);
    assert_eq!(world.cli(&["gc", "--json"]).json()["removed"], json!([untested]));
    world.cli(&["qa", "--candidate", &tested, "--", "test", "!", "-e", "new"]).ok();
    world.host("cd ../store; test -d caches/live -a ! -e caches/dead; rm -r runs/*");
    assert_eq!(world.cli(&["gc", "--json"]).json()["removed"], json!([tested]));
}

#[test]
fn a_tree_past_a_limit_is_refused_before_it_is_read() {
    let world = World::new();
    world.host(&format!("mkdir -p {}", "d/".repeat(256)));
    world.cli(&["verify", &freeze(&world)]).ok();
    world.host(&format!("mkdir -p {}", "d/".repeat(257)));
    world.cli(&["freeze"]).exits(125).says("256 levels");
    world.host(&format!("rm -r d; mkdir -p {}", format!("{}/", "n".repeat(200)).repeat(21)));
    world.cli(&["freeze"]).exits(125).says("4095 bytes");
    world.host("rm -r n*; truncate -s 65G huge");
    world.cli(&["freeze"]).exits(125).says("64 GiB").says("huge");
    world.cli(&["freeze", "--exclude", "huge"]).ok();
}

#[test]
fn a_store_is_private_versioned_and_apart_from_the_users_files() {
    let world = World::new();
    world.host("mkdir -m 755 ../store");
    freeze(&world);
    assert_eq!(world.host("stat -c %a ../store"), "700");
    world.cli(&["gc", "--store", "src"]).exits(125).says("neither a Coldroom store nor empty");
    world.cli(&["freeze", ".."]).exits(125).says("inside the workspace");
    world.write("../store/coldroom-store", "coldroom-store 2\n");
    world.cli(&["list"]).exits(125).says("version 2").says("upgrade");
}
