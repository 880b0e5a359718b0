//! `doctor` and `run` on hosts that lack a layer, each staged for real in a namespace or a filter.

use std::process::Command;

use serde_json::Value;

use crate::everyday::odd_host::{as_caller, rootless};
use crate::world::{World, binary, text};

fn check<'a>(findings: &'a Value, name: &str) -> &'a Value {
    let checks = findings["checks"].as_array().unwrap();
    checks.iter().find(|check| check["name"] == name).unwrap()
}

/// Asserts that `doctor` fails on this layer, and that it and `run` both give the fix.
#[track_caller]
fn is_diagnosed(world: &World, host: impl Fn(&[&str]) -> Command, layer: &str, fix: &str) -> Value {
    let findings = world.run(&mut host(&["doctor", "--json"]), "").exits(1).json();
    let found = check(&findings, layer);
    assert_eq!((&findings["ready"], &found["status"]), (&false.into(), &"failed".into()));
    let help = found["help"].as_str().unwrap();
    assert!(help.contains(fix), "{findings:#}");
    world.run(&mut host(&["run", "--", "touch", "ran"]), "").exits(125).says(help);
    assert!(!world.workspace.join("ran").exists());
    findings
}

/// Coldroom under a seccomp filter that answers one system call with an error.
fn refusing(world: &World, call: i64, errno: i32, args: &[&str]) -> Command {
    let script = "import ctypes, os, struct, sys
call, errno = map(int, sys.argv[1:3])
code = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *line) for line in code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, *map(word, [1, 0, 0, 0])) == 0  # no new privileges
assert prctl(22, word(2), struct.pack('HP', 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[3], sys.argv[3:])";
    let mut command = world.command("python3");
    command.args(["-c", script, &call.to_string(), &errno.to_string()]).arg(binary()).args(args);
    command
}

/// Runs its arguments under a filter that allows everything and has a listener.
const SUPERVISOR: &str = r#"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {1, &allow};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    dup(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter));
    return execv(words[1], words + 1);
}"#;

/// Coldroom where another program holds the seccomp listener, as on WSL2.
pub fn supervised(world: &World) -> impl Fn(&[&str]) -> Command {
    world.write("../supervisor.c", SUPERVISOR);
    world.host("cc -o ../supervisor ../supervisor.c");
    |args| {
        let mut command = world.command(world.root.join("supervisor"));
        command.arg(binary()).args(args);
        command
    }
}

#[test]
fn a_sound_host_passes_every_layer() {
    let world = World::new();
    let findings = world.cli(&["doctor", "--json"]).exits(0).json();
    assert_eq!((&findings["version"], &findings["ready"]), (&1.into(), &true.into()));
    for layer in ["namespaces", "proc", "landlock", "seccomp", "audit", "overlay", "pids"] {
        assert_eq!(check(&findings, layer)["status"], "ok", "{findings:#}");
    }
    assert!(world.cli(&["doctor"]).ok().contains("landlock"));
    assert_eq!(world.host("ls -A . src"), ".:\nsrc\n\nsrc:\ncalc.py");
}

#[test]
fn user_namespaces_that_are_switched_off_are_named() {
    let world = World::new();
    let host = |args: &[&str]| rootless(&world, "echo 0 >/proc/sys/user/max_user_namespaces", args);
    let findings = is_diagnosed(&world, host, "namespaces", "user.max_user_namespaces");
    assert_eq!(check(&findings, "landlock")["status"], "untried");
    world.run(&mut rootless(&world, "", &["run", "--", "true"]), "").ok();
}

#[test]
fn a_containers_filter_on_namespaces_is_named() {
    let world = World::new();
    let host = |args: &[&str]| refusing(&world, libc::SYS_unshare, libc::EPERM, args);
    is_diagnosed(&world, host, "namespaces", "seccomp=unconfined");
}

#[test]
fn a_masked_proc_is_named_and_can_be_done_without() {
    let world = World::new();
    let host = |args: &[&str]| as_caller(&world, "mount --bind /dev/null /proc/cmdline", args);
    let findings = is_diagnosed(&world, host, "proc", "--without proc");
    assert_eq!(check(&findings, "landlock")["status"], "ok");
    world.run(&mut host(&["run", "--without", "proc", "--", "true"]), "").ok();
}

#[test]
fn a_missing_landlock_is_named_and_can_be_done_without() {
    let world = World::new();
    for (errno, fix) in [(libc::EOPNOTSUPP, "`lsm=`"), (libc::ENOSYS, "seccomp filter")] {
        let host = |args: &[&str]| refusing(&world, libc::SYS_landlock_create_ruleset, errno, args);
        let findings = is_diagnosed(&world, host, "landlock", fix);
        assert_eq!(check(&findings, "seccomp")["status"], "ok");
        world.run(&mut host(&["run", "--without", "landlock", "--", "true"]), "").ok();
    }
}

#[test]
fn a_missing_seccomp_is_named() {
    let world = World::new();
    let host = |args: &[&str]| refusing(&world, libc::SYS_seccomp, libc::EINVAL, args);
    is_diagnosed(&world, host, "seccomp", "--without seccomp");
}

#[test]
fn missing_cgroups_cost_only_the_limits_that_need_them() {
    let world = World::new();
    let host = |args: &[&str]| as_caller(&world, "mount -t tmpfs -o ro none /sys/fs/cgroup", args);
    let findings = world.run(&mut host(&["doctor", "--json"]), "").exits(0).json();
    for (name, limit) in [("memory", "--memory=64M"), ("cpus", "--cpus=1")] {
        assert_eq!(check(&findings, name)["status"], "unavailable");
        let help = check(&findings, name)["help"].as_str().unwrap();
        world.run(&mut host(&["run", limit, "--", "true"]), "").exits(125).says(help);
    }
    assert_eq!(check(&findings, "pids")["status"], "ok");
}

#[test]
fn without_a_listener_default_auditing_gives_way_and_says_so() {
    let world = World::new();
    let host = supervised(&world);
    for verb in ["run", "qa"] {
        let args = [verb, "--report", "../report.json", "--", "mkdir", "/usr/new"];
        let done = world.run(&mut host(&args), "");
        assert_eq!(done.exits(1).stderr.matches("not audited").count(), 1, "{done:?}");
        let report: Value = serde_json::from_str(&world.read("../report.json")).unwrap();
        let enforced = &report["enforced"];
        assert_eq!((&enforced["audit"], &enforced["seccomp"]), (&"off".into(), &true.into()));
        assert!(report["warnings"].to_string().contains("not audited"));
    }
    assert_eq!(world.run(&mut host(&["explain", "--json"]), "").exits(0).json()["audit"], "off");
    let quiet = world.run(&mut host(&["run", "--audit", "off", "--", "true"]), "");
    assert_eq!(quiet.exits(0).stderr, "");

    // A filter that has no listener is not in the way.
    let args = ["run", "--fail-on-violation", "--", "sh", "-c", "! mkdir /usr/new"];
    world.run(&mut refusing(&world, libc::SYS_acct, libc::EPERM, &args), "").exits(122);
}

#[test]
fn without_a_listener_auditing_that_was_asked_for_stops_the_run() {
    let world = World::new();
    let host = supervised(&world);
    let findings = world.run(&mut host(&["doctor", "--json"]), "").exits(0).json();
    assert_eq!(check(&findings, "seccomp")["status"], "ok");
    let audit = check(&findings, "audit");
    assert_eq!(audit["status"], "unavailable");
    let [cause, help] = ["detail", "help"].map(|field| audit[field].as_str().unwrap());
    assert!(cause.contains("seccomp listener") && help.contains("networkingMode"));

    world.write("../audited.toml", "audit = 'writes'");
    let flags = [
        "--audit=writes",
        "--audit=all",
        "--fail-on-violation",
        "--learn",
        "--policy=../audited.toml",
    ];
    for verb in ["run", "qa"] {
        for flag in flags {
            let done = world.run(&mut host(&[verb, flag, "--", "echo", "ran"]), "");
            assert_eq!(done.exits(125).says(cause).says(help).stdout, "", "{verb} {flag}");
        }
    }
}

#[test]
fn where_apparmor_is_the_cause_doctor_prints_a_profile_for_the_real_path() {
    let world = World::new();
    let ubuntu = "mount -t tmpfs none /proc/sys/kernel
        echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        echo 0 >/proc/sys/user/max_user_namespaces";
    let profile = world.cli(&["doctor", "--apparmor"]).ok();
    assert!(
        world
            .run(&mut rootless(&world, ubuntu, &["doctor"]), "")
            .exits(1)
            .stdout
            .contains(&profile)
    );
    assert!(!world.cli(&["doctor"]).ok().contains("userns,"));

    let link = world.root.join("link");
    std::os::unix::fs::symlink(binary(), &link).unwrap();
    assert_eq!(world.run(world.command(&link).args(["doctor", "--apparmor"]), "").ok(), profile);
    assert_eq!(world.cli(&["doctor", "--apparmor", text(&link)]).ok(), profile);

    let of_root = world.cli(&["doctor", "--apparmor", "/usr/bin/env"]);
    assert!(of_root.ok().contains(" \"/usr/bin/env\" ") && of_root.stderr.is_empty());
    world.cli(&["doctor", "--apparmor", "src/calc.py"]).exits(0).says("others than root can write");
    world.cli(&["doctor", "--apparmor", "src"]).exits(125).says("is not a program");
    world.cli(&["doctor", "--apparmor", "absent"]).exits(125).says("cannot find");
}

mod needs_apparmor {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use super::*;

    /// The parser compiles a profile's path into an automaton, and here loads nothing.
    #[test]
    #[ignore]
    fn the_profile_matches_its_programs_path_and_no_other() {
        let world = World::new();
        let name = b"a b*?[c]{d,e}@{HOME}\"\\x41^#,\n\xff\xc3\xa9 {}\nprofile x /** {/**/coldroom";
        let program = world.write(OsStr::from_bytes(name), "");
        let profile = world.run(world.coldroom(&["doctor", "--apparmor"]).arg(&program), "").ok();
        let parse = |profile: &str| {
            let mut parser = world.command("/usr/sbin/apparmor_parser");
            parser.args(["--skip-kernel-load", "--skip-cache", "--dump=dfa-states"]);
            world.run(&mut parser, profile).exits(0).stderr.clone()
        };
        if Path::new("/etc/apparmor.d/abi/4.0").exists() {
            parse(&profile);
        }
        // AppArmor 3 knows neither line.
        let automaton = parse(&profile.replace("abi <abi/4.0>,", "").replace("userns,", ""));
        let steps = automaton.lines().filter_map(|line| line.rsplit_once(" -> "));
        let bytes = steps.map(|(input, _)| u8::from_str_radix(input.rsplit_once("0x")?.1, 16).ok());
        assert_eq!(bytes.collect::<Option<Vec<u8>>>().unwrap(), program.as_os_str().as_bytes());
    }
}
