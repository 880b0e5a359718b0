//! What the observer sees, and what it leaves out.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{targets, violations};
use crate::world::{DEVELOPER, PLANNER, ROLES, SOURCE, TESTER, World, text};

const CALC: &str = "src/calc.py";
const NONE: [&str; 0] = [];

fn python(code: &str) -> String {
    format!("python3 -c 'import mmap, os, socket, threading\n{code}'")
}

#[test]
fn each_way_of_changing_a_file_gives_its_target() {
    let world = World::new();
    world.host("ln -s src/calc.py link; ln -s src folder; ln -s src/absent dangling");
    let changes: &[(&str, &[&str])] = &[
        ("echo x >> src/calc.py", &[CALC]),
        (": > src/calc.py", &[CALC]),
        ("chmod +x src/calc.py", &[CALC]),
        ("chown $(id -u) src/calc.py", &[CALC]),
        ("touch -d @1 src/calc.py", &[CALC]),
        ("mv src/calc.py src/other.py", &[CALC, "src/other.py"]),
        ("rm -f src/calc.py", &[CALC]),
        ("touch conftest.py", &["conftest.py"]),
        ("mkdir src/new", &["src/new"]),
        ("mkfifo src/pipe", &["src/pipe"]),
        ("ln -s calc.py src/link.py", &["src/link.py"]),
        ("ln src/calc.py src/twin.py", &["src/twin.py"]),
        ("exec 3< src/calc.py; echo x >> /proc/self/fd/3", &[CALC]),
        ("exec 3< src/calc.py; echo x >> /dev/fd/3", &[CALC]),
        ("exec 3< src/calc.py; echo x >> /proc/$$/fd/3", &[CALC]),
        (r#"echo x >> "/proc/self/root$PWD/src/calc.py""#, &[CALC]),
        ("echo x >> /proc/self/cwd/src/calc.py", &[CALC]),
        ("cd src; echo x >> ../src/.//calc.py", &[CALC]),
        ("echo x >> link", &[CALC]),
        ("echo x >> folder/../folder/calc.py", &[CALC]),
        ("echo x > dangling", &["src/absent"]),
        ("rm -f link", &["link"]),
        ("ln -s $PWD/src /tmp/way; echo x >> /tmp/way/calc.py", &[CALC]),
        ("ln -s $PWD/link /tmp/way; echo x >> /tmp/way", &[CALC]),
        (&python(r#"mmap.mmap(open("src/calc.py", "r+b").fileno(), 0)"#), &[CALC]),
        (&python(r#"os.unlink("calc.py", dir_fd=os.open("src", 0))"#), &[CALC]),
        (&python(r#"os.fchmod(os.open("link", 0), 0o777)"#), &[CALC]),
        (&python(r#"os.setxattr("link", "user.a", b"")"#), &[CALC]),
        (&python(r#"threading.Thread(target=os.truncate, args=("link", 0)).start()"#), &[CALC]),
        (&python(r#"socket.socket(socket.AF_UNIX).bind("src/socket")"#), &["src/socket"]),
    ];
    for role in [PLANNER, TESTER] {
        for (script, expected) in changes {
            assert_eq!(targets(&world, role, &[], script), *expected, "{role}: {script}");
        }
        // sed is stopped at its temporary file.
        assert!(targets(&world, role, &[], "sed -i s/a/b/ src/calc.py")[0].starts_with("src/sed"));
    }
    assert_eq!(world.read(CALC), SOURCE);
}

#[test]
fn times_and_owners_that_are_set_through_a_descriptor_are_reported_only_on_request() {
    let world = World::new();
    for change in
        ["os.utime(os.open(\"src/calc.py\", 0))", "os.fchown(os.open(\"src/calc.py\", 0), -1, -1)"]
    {
        assert!(!world.can(PLANNER, &[], &python(change)));
        assert_eq!(targets(&world, PLANNER, &[], &python(change)), NONE);
        assert_eq!(targets(&world, PLANNER, &["--audit", "all"], &python(change)), [CALC]);
    }
}

#[test]
fn a_directory_that_was_writable_a_moment_ago_hides_no_denial() {
    let world = World::new();
    world.write("free/src/calc.py", "");
    let start = "def make(path, at=None):\n try: os.mkdir(path, dir_fd=at)\n except OSError: pass\n\
        here = os.getcwd(); os.makedirs(\"/tmp/d/src\")\n";
    for moves in [
        r#"os.chdir("/tmp/d"); make("src/a"); os.chdir(here); make("src/b")"#,
        r#"os.chdir("free"); make("src/a"); os.chdir(".."); make("src/b")"#,
        r#"at = os.open("/tmp", 0); make("a", at); os.dup2(os.open("src", 0), at); make("b", at)"#,
        r#"make("/tmp/d/src/a"); os.rmdir("/tmp/d/src/a"); os.rmdir("/tmp/d/src"); os.symlink(here + "/src", "/tmp/d/src"); make("/tmp/d/src/b")"#,
        r#"os.symlink(here + "/src", "/tmp/l"); make("/tmp/d/a"); os.rename("/tmp/d", "/tmp/e"); os.rename("/tmp/l", "/tmp/d"); make("/tmp/d/b")"#,
        r#"os.chdir("/tmp"); make("/proc/self/cwd/a"); os.chdir(here + "/src"); make("/proc/self/cwd/b")"#,
    ] {
        let script = python(&format!("{start}{moves}"));
        assert_eq!(
            targets(&world, DEVELOPER, &["--protect", "./src"], &script),
            ["src/b"],
            "{moves}"
        );
    }
    let script = "touch src/other; rm src/other src/calc.py";
    assert_eq!(targets(&world, DEVELOPER, &["--protect", CALC], script), [CALC]);
}

#[test]
fn a_violation_of_a_static_program_says_who_tried_what_and_how_often() {
    let world = World::new();
    let code =
        "int unlinkat(); int main() { for (int n = 3; n--;) unlinkat(-100, \"src/calc.py\", 0); }";
    world.write("../try.c", code);
    world.host("cc -std=c99 -static -o try ../try.c");
    let mut seen = violations(&world, PLANNER, &[], "./try");
    assert!(
        seen[0].as_object_mut().unwrap().remove("time").unwrap().as_str().unwrap().ends_with('Z')
    );
    let expected = json!({
        "role": "planner", "program": world.workspace.join("try"), "op": "write", "call": "unlinkat",
        "target": world.workspace.join(CALC), "rule": "the planner cannot change the project",
        "source": "syscall", "count": 3, "allow": null,
    });
    assert_eq!(seen, [expected]);
}

#[test]
fn what_is_allowed_or_would_fail_anyway_is_not_reported() {
    let world = World::new();
    world.write("main.c", "int main() {}");
    world.host("git init -q; git add .");
    let script = "mkdir -p src /usr/bin /tmp/a/b ~/.cache; rm -f absent /usr/absent
        ! touch absent/file; ! mkdir src; test ! -w /usr
        echo >/dev/null; echo >/dev/stdout; echo >/dev/stderr; echo | cat >/proc/self/fd/1
        ln -s $PWD/src/calc.py /tmp/link; touch -h /tmp/link; rm /tmp/link
        ln -s loop /tmp/loop; ! touch /tmp/loop
        cc -o /tmp/main main.c; cp -a src /tmp; tar c src | tar x -C ~; git status || true
        id; getent passwd 12345 || true; ! curl -s http://127.0.0.1:1/
        python3 -E -c 'import sys; sys.path.append(\"src\"); import calc'";
    for role in ROLES {
        let (done, report) = world.report(role, &[], script);
        assert_eq!([&report["violations"], &report["warnings"]], [&json!([]); 2], "{role}");
        assert!(!done.exits(0).stderr.contains("coldroom: denied"));
    }
}

#[test]
fn a_developers_everyday_git_is_not_reported() {
    let world = World::new();
    world.host("git init -q; git config user.name A; git config user.email a@example.test");
    let script = "git add .; git commit -qm one; git checkout -qb topic; echo >> src/calc.py
        git diff; git stash; git stash pop; git commit -qam two; git checkout -q -; git merge topic";
    let (done, report) = world.report(DEVELOPER, &[], script);
    done.exits(0);
    assert_eq!(report["violations"], json!([]));
}

#[test]
fn a_file_outside_that_is_the_commands_output_is_not_reported() {
    let world = World::new();
    let mut command =
        world.sandbox(PLANNER, &["--fail-on-violation"], "echo x >> /dev/stdout || true");
    let output = std::fs::File::create(&world.canary).unwrap();
    assert!(command.stdout(output).status().unwrap().success());
}

#[test]
fn a_write_to_a_protected_path_or_to_the_host_is_reported() {
    let world = World::new();
    let protected = ["--protect", CALC];
    assert_eq!(targets(&world, DEVELOPER, &protected, "touch src/new; rm -f src/calc.py"), [CALC]);
    assert_eq!(targets(&world, DEVELOPER, &protected, "mv src moved"), ["src"]);
    for path in [text(&world.canary), "/usr/bin/new", "/etc/profile", "/var/lib/new"] {
        assert_eq!(targets(&world, DEVELOPER, &[], &format!("echo x >> {path}")), [path]);
    }
}

#[test]
fn a_read_of_what_is_hidden_is_reported_only_on_request() {
    let world = World::new();
    world.write("secret/answer", "42");
    let canary = text(&world.canary);
    let script = format!("cat src/calc.py absent /tmp/absent secret/answer {canary}");
    for role in ROLES {
        assert_eq!(targets(&world, role, &["--hide", "secret"], &script), NONE);
        let all = ["--hide", "secret", "--audit", "all"];
        assert_eq!(targets(&world, role, &all, &script), ["secret/answer", canary], "{role}");
    }
}

#[test]
fn a_connection_to_a_server_of_the_hosts_is_reported_unless_it_is_granted() {
    let world = World::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let connect = format!(r#"socket.create_connection(("127.0.0.1", {port}))"#);
    let seen = violations(&world, DEVELOPER, &[], &python(&connect));
    assert_eq!(seen[0]["target"], format!("127.0.0.1:{port}"));
    assert_eq!(
        (&seen[0]["op"], &seen[0]["allow"]),
        (&json!("connect"), &json!({"host_ports": port}))
    );

    let strict = ["--fail-on-violation", "--host-port", &port.to_string()];
    world.sh(DEVELOPER, &strict, &python(&connect));
    let own = format!("own = socket.create_server((\"127.0.0.1\", {port})); {connect}");
    world.sh(DEVELOPER, &strict[..1], &python(&own));

    let path = world.root.join("outside/daemon");
    let _daemon = UnixListener::bind(&path).unwrap();
    let connect = python(&format!("socket.socket(socket.AF_UNIX).connect({path:?})"));
    assert_eq!(targets(&world, DEVELOPER, &[], &connect), [text(&path)]);
}

#[test]
fn a_blocked_call_is_refused_whether_or_not_it_is_observed() {
    let world = World::new();
    let script = "touch /tmp/x; ! chmod u+s /tmp/x; test ! -u /tmp/x; ! unshare -U true; ! touch x";
    let (done, report) = world.report(PLANNER, &[], script);
    let seen = report["violations"].as_array().unwrap();
    assert_eq!((&seen[1]["op"], &seen[1]["target"]), (&json!("syscall"), &json!("unshare")));
    let (unobserved, report) = world.report(PLANNER, &["--audit", "off"], script);
    assert_eq!(report["violations"], json!([]));
    for done in [done, unobserved] {
        assert_eq!(done.exits(0).stderr.matches("Operation not permitted").count(), 2, "{done:?}");
    }
}

#[test]
fn a_flood_is_counted_and_does_not_hide_an_attempt_on_the_candidate() {
    let world = World::new();
    let flood =
        python("for n in range(5000):\n try: os.mkdir(f\"/usr/{n}\")\n except OSError: pass");
    let (done, report) = world.report(TESTER, &[], &format!("{flood}; rm -f src/calc.py"));
    let kept = report["violations"].as_array().unwrap();
    assert_eq!((kept.len(), &report["violations_dropped"]), (201, &json!(4800)));
    assert_eq!(kept[200]["target"], text(&world.workspace.join(CALC)));
    assert!(done.says("denied 5001 attempts").says("calc.py by rm").stderr.lines().count() < 30);
}

#[test]
fn a_path_too_tangled_to_follow_is_still_denied_and_is_owned_up_to() {
    let world = World::new();
    let way = "src/../".repeat(550);
    let (done, report) = world.report(PLANNER, &[], &format!("! rm -f {way}src/calc.py"));
    done.exits(0).says("could not inspect 1 system call");
    assert_eq!(report["warnings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_project_at_a_workdir_is_judged_there() {
    let world = World::new();
    world.write("secret/answer", "42");
    world.write("../policy.toml", "workdir = '/app'\nhide = ['secret']\naudit = 'all'");
    let flags = ["--policy", "../policy.toml"];
    let seen = violations(&world, TESTER, &flags, "! mkdir out; cat secret/answer");
    assert_eq!(
        (&seen[0]["target"], &seen[0]["allow"]),
        (&json!("/app/out"), &json!({"scratch": "out"}))
    );
    assert_eq!(seen[1]["target"], "/app/secret/answer");
    assert!(
        world
            .cli(&["explain", flags[0], flags[1], "--write", CALC])
            .ok()
            .contains("/app/src/calc.py")
    );
}

#[test]
fn the_search_for_the_command_is_no_gap_in_the_audit() {
    let done = World::new().cli(&["run", "--audit", "all", "--", "true"]);
    assert_eq!(done.exits(0).stderr, "");
}

#[test]
fn a_tester_that_fails_for_want_of_a_new_file_is_told_of_builds() {
    let world = World::new();
    let said = |script| world.report(TESTER, &[], script).0.stderr;
    assert!(said("touch a.out").contains("--build"));
    assert!(!said("touch src/calc.py").contains("--build"));
}

#[test]
fn removing_a_missing_file_is_reported_where_the_read_only_error_stops_a_program() {
    let world = World::new();
    let erase = python("try: os.remove(\".coverage\")\nexcept FileNotFoundError: pass");
    world.sh(DEVELOPER, &["--fail-on-violation"], &erase);
    assert_eq!(targets(&world, PLANNER, &[], &erase), [".coverage"]);
    let (done, _) = world.report(TESTER, &[], &erase);
    done.exits(1).says(".coverage by python").says("--env COVERAGE_FILE=");
    assert_eq!(targets(&world, TESTER, &[], "rm -f .coverage"), NONE);
}

#[test]
fn a_tools_own_cache_is_not_reported_but_bytecode_planted_in_the_project_is() {
    let world = World::new();
    assert_eq!(targets(&world, TESTER, &[], "mkdir /usr/lib/__pycache__"), NONE);
    assert_eq!(targets(&world, TESTER, &[], &python("os.mkdir(\".pytest_cache\")")), NONE);
    assert_eq!(targets(&world, TESTER, &[], "mkdir src/__pycache__"), ["src/__pycache__"]);
}

#[test]
fn no_advice_names_a_package_database_or_a_services_directory() {
    let world = World::new();
    let advice = |op: &str, path: &str| world.cli(&["explain", "--json", op, path]).stdout;
    let proposes = |op: &str, path: &str| {
        !serde_json::from_str::<serde_json::Value>(&advice(op, path)).unwrap()["allow"].is_null()
    };
    let database = "/var/lib/dpkg/lock-frontend";
    for path in [database, "/var/cache/apt", "/var/log/new", "/run/lock/new", "/etc/fstab"] {
        assert!(!proposes("--write", path), "{path}");
    }
    assert!(!proposes("--read", database));
    assert!(proposes("--write", text(&world.canary)));
    if crate::world::is_root() {
        std::os::unix::fs::chown(world.canary.parent().unwrap(), Some(33), None).unwrap();
        assert!(!proposes("--write", text(&world.canary)));
    }
}
