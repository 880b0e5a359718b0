//! Policy files and flags.

use crate::world::*;

fn refusal(world: &World, role: &str, flags: &[&str]) -> Done {
    let done = world.run(&mut world.sandbox(role, flags, "echo ran"), "");
    assert_eq!(done.exits(125).stdout, "");
    done
}

#[test]
fn no_policy_makes_a_reader_a_writer_or_shows_the_store() {
    let world = World::new();
    world.cli(&["freeze"]).ok();
    world.host("ln -s app/src ../back-door; mkdir ../data");
    for role in [PLANNER, TESTER] {
        for path in ["src", ".", "../back-door"] {
            refusal(&world, role, &["--rw", path]).says("cannot be given write access");
        }
        world.sh(role, &["--rw", "../data"], "touch ../data/x");
    }
    for role in ROLES {
        for path in ["..", "../store", "../store/packs", "/"] {
            refusal(&world, role, &["--ro", path]).says("overlaps the store");
        }
        for path in ["/proc/1", "/dev", "/dev/pts"] {
            refusal(&world, role, &["--ro", path]).says("no role can be given");
        }
    }
    refusal(&world, TESTER, &["--ro", "src"]).says("live workspace");
}

#[test]
fn a_link_planted_in_the_workspace_does_not_widen_a_grant() {
    let world = World::new();
    world.sh(DEVELOPER, &[], "ln -s ../outside data");
    refusal(&world, DEVELOPER, &["--ro", "data"]).says("a link that a sandbox could have made");
    assert_eq!(world.sh(DEVELOPER, &["--ro", "../outside"], "cat data/canary"), CANARY.trim());
}

#[test]
fn an_error_points_into_the_file_and_names_the_way_out() {
    let world = World::new();
    for (policy, words) in [
        ("role = 'tester'\n\ntimout = '1s'", ["qa.toml:3:1", "did you mean `timeout`?"]),
        ("role = 'tester'\nrw = ['src']", ["qa.toml:2:7", "scratch"]),
        ("memory = 'lots'", ["qa.toml:1:10", "such as 512M"]),
        ("role = 'boss'", ["qa.toml:1:8", "planner, developer, tester"]),
        ("version = 2", ["qa.toml:1:11", "reads version 1"]),
        ("ro = ['../missing']", ["qa.toml:1:7", "does not exist"]),
        ("ro = [", ["qa.toml:1:", "error"]),
        ("without = ['seccomp']", ["qa.toml:1:1", "unknown key `without`"]),
        ("role = 'planner'", ["planner", "this is the tester"]),
    ] {
        world.write("qa.toml", policy);
        refusal(&world, TESTER, &["--policy", "qa.toml"]).says(words[0]).says(words[1]);
    }
    world.write("qa.toml", "#\n".repeat(600_000));
    refusal(&world, TESTER, &["--policy", "qa.toml"]).says("1 MiB");
    world.write("qa.toml", format!("ro = {}", "[".repeat(100_000)));
    refusal(&world, TESTER, &["--policy", "qa.toml"]).says("qa.toml:1:");
}

#[test]
fn a_file_with_a_bom_crlf_and_capitals_works_and_flags_add_to_it() {
    let world = World::new();
    let policy = "\u{feff}# café\r\n\r\nrole = \"Planner\"\r\nro = [\"outside\"]\r\nenv = { A = \"é\", B = \"file\" }\r\n";
    world.write("../p.toml", policy);
    let script = "cat ../outside/canary; echo $A $B; touch new || echo refused";
    let done =
        world.cli(&["run", "--policy", "../p.toml", "--env", "B=flag", "--", "sh", "-c", script]);
    assert_eq!(done.ok(), format!("{CANARY}é flag\nrefused"));
}

#[test]
fn the_workspaces_own_files_grant_nothing_and_cannot_be_changed() {
    let world = World::new();
    world.write("coldroom.toml", "[sandbox]\nro = ['../outside']\n");
    world.write("policy.toml", "");
    assert!(!world.can(DEVELOPER, &[], "cat ../outside/canary"));
    assert!(!world.can(DEVELOPER, &[], "echo >> coldroom.toml"));
    assert!(!world.can(DEVELOPER, &["--policy", "policy.toml"], "echo >> policy.toml"));
    assert!(world.can(DEVELOPER, &[], "echo >> policy.toml"));
}

#[test]
fn home_or_the_root_is_no_workspace_unless_forced() {
    let mut world = World::new();
    world.set_env("COLDROOM_STORE", world.home.join("state/store"));
    for role in ROLES {
        refusal(&world, role, &["-w", "../home"]).says("--force");
        refusal(&world, role, &["-w", "/"]).says("--force");
    }
    assert_eq!(world.sh(DEVELOPER, &["-w", "../home", "--force"], "touch new; ls state/store"), "");
    assert!(world.home.join("new").exists());
    let script = format!("cat {}; ls {}/state/store; pwd", text(&world.canary), text(&world.home));
    assert_eq!(world.sh(PLANNER, &["-w", "/", "--force"], &script), format!("{CANARY}/"));
}

#[test]
fn a_toolchain_under_home_is_shown_without_its_credentials() {
    let mut world = World::new();
    world.set_env("PATH", format!("{}/.cargo/bin:/usr/bin:/bin", text(&world.home)));
    world.host(
        r#"mkdir -p ~/.cargo/bin; cd ~/.cargo; printf '#!/bin/sh\necho tool' > bin/tool; chmod +x bin/tool
        echo 'token = "made-up"' > credentials.toml
        printf '[registry]\ntoken = "made-up"\n[http]\nproxy = "http://me:made-up@proxy"\n[build]\njobs = 3\n' > config.toml"#,
    );
    for role in ROLES {
        let seen = world.sh(role, &[], "tool; cat $CARGO_HOME/*.toml");
        assert!(
            seen.starts_with("tool") && seen.contains("jobs = 3") && !seen.contains("made-up"),
            "{seen}"
        );
        assert!(!world.can(role, &[], "touch $CARGO_HOME/bin/planted"));
    }
}
