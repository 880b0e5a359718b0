//! The summary, `--fail-on-violation`, `--learn`, `audit` and `explain`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::world::{DEVELOPER, PLANNER, TESTER, World, soon, text};

fn audit(world: &World, args: &[&str]) -> Vec<Value> {
    let lines = world.cli(&[&["audit", "--json"], args].concat()).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_summary_names_a_flag_that_works() {
    let world = World::new();
    let outside = format!("echo x >> {}", text(&world.canary));
    for (role, script) in [(DEVELOPER, outside.as_str()), (TESTER, "mkdir -p out; touch out/x")] {
        let done = world.run(&mut world.sandbox(role, &[], script), "");
        let (_, flag) = done.stderr.split_once("to allow it: ").expect(&done.stderr);
        let mut flags: Vec<&str> = flag.split_whitespace().take(2).collect();
        flags.push("--fail-on-violation");
        world.sh(role, &flags, script);
    }
}

#[test]
fn a_name_cannot_control_the_terminal() {
    let world = World::new();
    let script = r#"touch "$(printf 'a\033[2J\nb')" 2>/dev/null"#;
    let summary = world.run(&mut world.sandbox(PLANNER, &[], script), "").stderr;
    for shown in [summary, world.cli(&["audit", "last"]).ok()] {
        assert!(shown.contains(r"a\u{1b}[2J\nb") && !shown.contains('\x1b'), "{shown}");
    }
}

#[test]
fn fail_on_violation_fails_only_a_success_that_was_denied_something() {
    let world = World::new();
    let run = |flags: &[&str], script| {
        world.run(
            &mut world.sandbox(PLANNER, &[&["--fail-on-violation"], flags].concat(), script),
            "",
        )
    };
    run(&[], "touch /tmp/x").exits(0);
    run(&[], "touch x || true").exits(122);
    run(&[], "touch x || exit 7").exits(7);
    run(&["--audit", "off"], "true").exits(125).says("need auditing");
}

#[test]
fn a_learned_policy_is_enough_and_is_not_applied() {
    let world = World::new();
    let log = world.write("../logs/app.log", "");
    let script = format!(
        "cat {} || failed=1; echo x >> {}; test -z $failed",
        text(&world.canary),
        text(&log)
    );
    let learning =
        world.run(&mut world.sandbox(PLANNER, &["--learn=../learned.toml"], &script), "");
    assert!(learning.code != 0 && world.read(&log).is_empty(), "{learning:?}");
    let learned: toml::Table = world.read("../learned.toml").parse().unwrap();
    assert_eq!(json!(learned), json!({"ro": [world.canary], "rw": [log.canonicalize().unwrap()]}));
    world.sh(PLANNER, &["--policy", "../learned.toml", "--fail-on-violation"], &script);
    world
        .run(&mut world.sandbox(PLANNER, &["--learn=../learned.toml"], ""), "")
        .exits(125)
        .says("exists");
}

#[test]
fn learning_names_a_host_and_nothing_that_breaks_a_rule() {
    let world = World::new();
    world.cli(&["key"]).ok();
    world.write("answers", "42");
    let script =
        "set +e; touch src/calc.py new ../beside /usr/bin/x; cat answers ../store/keys/signing.pem
        true >> ../store/keys/signing.pem; curl -s https://registry.test/; true";
    for role in [PLANNER, TESTER] {
        let learned = world.sh(role, &["--learn", "--hide", "answers"], script);
        let mut learned: toml::Table = learned.parse().unwrap();
        // curl looks for settings of the host's, which differ between machines.
        let reads = learned.remove("ro").map(|paths| paths.to_string()).unwrap_or_default();
        assert!(!reads.contains(text(&world.root)), "{reads}");
        assert_eq!(json!(learned), json!({"allow_hosts": ["registry.test:443"]}), "{role}");
    }
}

#[test]
fn a_clean_run_is_not_recorded() {
    let world = World::new();
    world.sh(DEVELOPER, &[], "touch x");
    assert!(!world.store.join("runs").exists());
    assert_eq!(world.cli(&["audit"]).says("no run").ok(), "");
}

#[test]
fn a_store_that_cannot_keep_a_run_costs_neither_its_status_nor_its_report() {
    let world = World::new();
    world.write("../store/not-a-store", "");
    let (done, report) = world.report(PLANNER, &[], "mkdir new || exit 7");
    done.exits(7).says("violations are not kept").says("denied 1 attempt");
    assert_eq!(report["violations"][0]["op"], "write");
}

#[test]
fn audit_lists_runs_and_filters_their_violations() {
    let world = World::new();
    world.sh(PLANNER, &[], "! mkdir a; ! mkdir a");
    world.sh(TESTER, &[], "! mkdir b; ! unshare -U true");
    world.sh(TESTER, &[], "true");
    let runs = audit(&world, &[]);
    let listed: Vec<Value> =
        runs.iter().map(|r| json!([r["kind"], r["state"], r["denied"]])).collect();
    assert_eq!(
        json!(listed),
        json!([["run", "finished", 2], ["qa", "finished", 2], ["qa", "finished", 0]])
    );

    let first = audit(&world, &[runs[0]["run"].as_str().unwrap()]);
    assert_eq!((first.len(), &first[0]["count"]), (1, &json!(2)));
    let between = audit(&world, &["--role", "tester"])[0]["time"].as_str().unwrap().to_owned();
    for (args, count) in [
        (&["--role", "Tester"][..], 2),
        (&["--op", "write"], 2),
        (&["--role", "tester", "--op", "syscall"], 1),
        (&["--since", "1h"], 3),
        (&["--since", &between], 2),
        (&["--until", &between], 1),
        (&["--until", "2020-01-31"], 0),
        (&["last"], 0),
    ] {
        assert_eq!(audit(&world, args).len(), count, "{args:?}");
    }
    world.cli(&["audit", "nothing"]).exits(125).says("no run is named");
    world.cli(&["audit", "qa"]).exits(125).says("2 runs");
    world.cli(&["audit", "--since", "lunch"]).exits(2).says("such as 2h");
}

#[test]
fn follow_prints_a_violation_while_the_run_is_live_and_ends_with_it() {
    let world = World::new();
    let script = "mkdir first || read _; ! mkdir second";
    let sandbox = world.spawn(&mut world.sandbox(PLANNER, &[], script));
    assert!(soon(|| audit(&world, &[]).first().is_some_and(|run| run["state"] == "running")));
    let mut follower = world.spawn(&mut world.coldroom(&["audit", "last", "--follow", "--json"]));
    let mut first = String::new();
    BufReader::new(follower.child.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    assert!(first.contains("/first"), "{first}");
    sandbox.resume().exits(0);
    assert!(follower.finish("").ok().contains("/second"));
}

#[test]
fn explain_answers_as_the_kernel_does() {
    let world = World::new();
    world.write("secret", "x");
    world.host("ln -s src/calc.py link; ln -s ../outside/canary out; touch free");
    let flags = ["--protect", "src", "--hide", "secret"];
    for role in [PLANNER, DEVELOPER, TESTER] {
        for path in
            ["free", "new", "link", "out", "secret", "/tmp/new", "/usr/new", text(&world.canary)]
        {
            let answer =
                world.cli(&[&["explain", "--role", role, "--write", path], &flags[..]].concat());
            let can = world.can(role, &flags, &format!("true >> {path}"));
            answer.exits(i32::from(!can));
            assert!(
                answer.stdout.starts_with(if can { "yes" } else { "no" }),
                "{role}: {answer:?}"
            );
        }
    }
}

#[test]
fn explain_names_the_rule_and_prints_the_blueprint_without_secrets() {
    let world = World::new();
    world.write("../policy.toml", "ro = ['outside']\nallow_hosts = ['*.example.test']\n");
    let explain = |args: &[&str]| {
        world.cli(
            &[&["explain", "--policy", "../policy.toml", "--env", "HOST_SECRET"], args].concat(),
        )
    };
    assert!(explain(&["--read", text(&world.canary)]).ok().contains("policy.toml:1:"));
    assert!(explain(&["--connect", "a.example.test"]).ok().contains("*.example.test"));
    assert!(
        explain(&["--connect", "b.test:8443"]).exits(1).stdout.contains("--allow-host b.test:8443")
    );
    assert_eq!(explain(&["--json"]).json()["role"], "developer");
    for shown in [explain(&[]).ok(), explain(&["--json"]).ok()] {
        assert!(shown.contains("HOST_SECRET") && !shown.contains("made-up-secret"), "{shown}");
        assert!(shown.contains("the developer's workspace"), "{shown}");
    }
}
