//! Odd names, links and mounts, as real hosts have them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::odd_host::{as_caller, new_root};
use crate::world::{CANARY, DEVELOPER, ROLES, SOURCE, TESTER, World, text};

/// What separates options in a mount call or fields in mountinfo, and a byte that is not UTF-8.
const ODD: &[u8] = b"a b:c,d=e\\f\"g\n\xff";

#[test]
fn a_workspace_a_store_and_a_grant_may_have_any_bytes_in_their_paths() {
    let mut world = World::new();
    let odd = world.root.join(OsStr::from_bytes(ODD));
    world.workspace = odd.join("app");
    world.set_env("COLDROOM_STORE", odd.join("store"));
    world.write("src/calc.py", SOURCE);
    world.write("Cargo.toml", "");
    let note = world.write(odd.join("grant/note"), "granted");
    for role in ROLES {
        let mut command = world.coldroom(&["run", "--role", role, "--report"]);
        command.arg(odd.join("report")).arg("--ro").arg(odd.join("grant"));
        command.args(["--", "cat", "src/calc.py"]).arg(&note);
        assert_eq!(world.run(&mut command, "").ok(), format!("{SOURCE}granted"), "{role}");
    }
    world.sh(TESTER, &[], "touch target/scratch");
    world.sh(TESTER, &["--build", "touch built"], "test -f built");
    world.sh(TESTER, &["--overlay"], "touch added");
}

#[test]
fn arguments_and_variables_are_bytes() {
    let mut world = World::new();
    let odd = OsStr::from_bytes(ODD);
    world.set_env("ODD", odd);
    let script = r#"test "$1" = "$ODD"; test "$#:$2" = 2:; touch "$1""#;
    let mut command = world.sandbox(DEVELOPER, &["--env", "ODD"], script);
    world.run(command.arg("sh").arg(odd).arg(""), "").ok();
    assert!(world.workspace.join(odd).exists());
}

#[test]
fn a_workspace_a_store_and_a_grant_may_be_reached_through_links() {
    let mut world = World::new();
    let way = world.root.join("way");
    symlink(".", &way).unwrap();
    world.set_env("COLDROOM_STORE", way.join("store"));
    let app = way.join("app");
    let canary = way.join("outside/canary");
    let script = format!("cat {}/src/calc.py {}", text(&app), text(&canary));
    for role in ROLES {
        let seen = world.sh(role, &["-w", text(&app), "--ro", text(&canary)], &script);
        assert_eq!(seen, format!("{SOURCE}{CANARY}").trim(), "{role}");
    }
}

#[test]
fn a_grant_keeps_working_on_a_mount_whose_flags_cannot_be_lifted() {
    let world = World::new();
    let locked = world.root.join("locked");
    fs::create_dir(&locked).unwrap();
    let locked = text(&locked);
    let setup = format!("mount --bind -o nosuid,nodev,noexec {locked} {locked}");
    let run = |flag, script: &str| {
        let args = ["run", flag, locked, "--", "sh", "-ec", script];
        world.run(&mut as_caller(&world, &setup, &args), "").ok()
    };
    run("--rw", &format!("echo kept >{locked}/file"));
    assert_eq!(run("--ro", &format!("cd {locked}; touch new 2>&- || cat file")), "kept");
}

#[test]
fn a_mount_beneath_a_read_only_grant_is_shown_and_read_only_too() {
    let world = World::new();
    let inner = world.write(world.root.join("inner/file"), "beneath");
    let outside = world.canary.parent().unwrap();
    fs::create_dir(outside.join("sub")).unwrap();
    let inner = text(inner.parent().unwrap());
    let outside = text(outside);
    let setup = format!("mount --bind {inner} {outside}/sub");
    let script = format!("cd {outside}/sub; touch new 2>&- || cat file");
    let args = ["run", "--without", "landlock", "--ro", outside, "--", "sh", "-ec", &script];
    assert_eq!(world.run(&mut as_caller(&world, &setup, &args), "").ok(), "beneath");
}

#[test]
fn a_nix_profile_on_the_path_works() {
    let mut world = World::new();
    symlink("/nix/var/profile", world.home.join(".nix-profile")).unwrap();
    world.set_env("PATH", format!("{}/.nix-profile/bin:/usr/bin:/bin", text(&world.home)));
    let setup = new_root(
        &world,
        r#"mkdir -p "$new/nix/store/hash-hello/bin" "$new/nix/var"
           ln -s /nix/store/hash-hello "$new/nix/var/profile"
           cp /bin/echo "$new/nix/store/hash-hello/bin/hello""#,
    );
    for verb in ["run", "qa"] {
        let mut command = as_caller(&world, &setup, &[verb, "--", "hello", "from nix"]);
        assert_eq!(world.run(&mut command, "").ok(), "from nix");
    }
}

#[test]
fn dangling_links_in_etc_do_not_stop_a_run() {
    let world = World::new();
    let setup = "mount -t tmpfs -o mode=755 etc /etc
                 for name in resolv.conf localtime hosts fonts; do ln -s ../run/gone /etc/$name; done";
    let args = ["run", "--allow-host", "example.test", "--", "getent", "hosts", "localhost"];
    assert!(world.run(&mut as_caller(&world, setup, &args), "").ok().contains("localhost"));
}
