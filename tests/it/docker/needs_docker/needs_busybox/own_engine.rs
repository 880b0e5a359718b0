//! `--docker`: containers get no more than the sandbox that starts them, and end with it.

use std::fs;

use serde_json::{Value, json};

use super::grants::serve_page;
use crate::docker::fixture::{own_flags, words, world};
use crate::embedding::{Started, nap};
use crate::world::{CANARY, DEVELOPER, PLANNER, TESTER, World, is_running, text};

fn start<'a>(world: &'a World, more: &[&str]) -> Started<'a> {
    Started::new(world, &words(&own_flags(more)))
}

/// Whether a script succeeds in a container, which must start.
#[track_caller]
fn can(sandbox: &Started, flags: &str, script: &str) -> bool {
    let trial = format!("({script}) >&2 && echo true || echo false");
    let run = format!("docker run --rm {flags} base sh -c '{trial}'");
    sandbox.exec(&[], &run).ok().parse().unwrap()
}

#[test]
#[ignore]
fn only_a_developers_container_writes_the_project() {
    let world = world();
    let write = "docker run --rm -v $PWD:/w base sh -c 'cat /w/src/calc.py; echo > /w/src/calc.py'";
    for (role, may_write) in [(PLANNER, false), (TESTER, false), (DEVELOPER, true)] {
        let done = world.run(&mut world.sandbox(role, &words(&own_flags(&[])), write), "");
        assert!(done.exits(!may_write as i32).stdout.contains("def add"), "{role}: {done:?}");
        assert_eq!(world.read("src/calc.py") == "\n", may_write);
    }
    assert!(!world.can(DEVELOPER, &words(&own_flags(&[]))[1..], "docker version"));
}

#[test]
#[ignore]
fn a_bind_shows_what_the_sandbox_sees_with_its_guards() {
    let world = world();
    world.write("secret", CANARY);
    world.write("deep/fixed", "");
    world.host("git init -q; ln -s \"$PWD/../outside\" out");
    let sandbox = start(&world, &["--hide", "secret", "--protect", "deep/fixed"]);
    assert!(can(&sandbox, "-v $PWD:/w", "touch /w/new /w/.git/new; mv /w/src /w/moved"));
    for denied in [
        "grep sings /w/secret",
        "echo > /w/deep/fixed",
        "mv /w/deep /w/away",
        "touch /w/.git/hooks/pre-commit",
        "echo >> /w/.git/config",
        "mv /w/.git /w/away",
        "umount /w/secret",
    ] {
        assert!(!can(&sandbox, "-v $PWD:/w", denied), "{denied}");
    }
    assert!(!can(&sandbox, "-v $PWD/.git/hooks:/w", "touch /w/pre-commit"));
    assert!(!can(&sandbox, "-v /usr:/w", "touch /w/new"));
    for source in ["$PWD/out", "$PWD/../outside", "/proc/1/root$PWD/../outside", "$PWD/secret", "/"]
    {
        let run = format!(
            "docker run --rm -v {source}:/w base grep -rsq sings /w/canary /w{}",
            text(&world.canary)
        );
        assert_ne!(sandbox.exec(&[], &run).code, 0, "{source}");
    }
    sandbox.exec(&[], "mkdir /tmp/own; echo sandbox > /tmp/own/file").ok();
    assert!(can(&sandbox, "-v /tmp/own:/w", "grep sandbox /w/file && echo back > /w/file"));
    assert_eq!(sandbox.exec(&[], "cat /tmp/own/file").ok(), "back");
}

#[test]
#[ignore]
fn a_container_has_the_sandboxs_hosts_and_its_denials_are_the_sandboxs() {
    let world = world();
    let [allowed, other] = [serve_page(), serve_page()];
    let fetch =
        |port| format!("docker run --rm -e no_proxy= base wget -qO- http://127.0.0.1:{port}/");
    let script =
        format!("{}; ! {}; ! docker pull 127.0.0.2:{other}/a", fetch(allowed), fetch(other));
    let flags = own_flags(&["--allow-host", &format!("127.0.0.1:{allowed}")]);
    let (done, report) = world.report(DEVELOPER, &words(&flags), &format!("{script} || exit"));
    assert!(done.ok().starts_with("served"));
    let violations = report["violations"].to_string();
    assert!(
        violations.contains("in a container") && violations.contains("in a pull"),
        "{violations}"
    );
    assert_eq!(report["enforced"]["container_images"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore]
fn a_published_port_is_on_the_sandboxs_loopback_and_not_on_the_hosts() {
    let world = world();
    let sandbox = start(&world, &[]);
    let serve = "docker run -d --name web -p 80 base httpd -f -h /etc >&2; docker port web 80";
    let address = sandbox.exec(&[], serve).ok();
    let fetch = format!("curl -sf --noproxy '*' {address}/group");
    let patient = format!("{fetch} --retry 20 --retry-all-errors --retry-delay 1");
    assert!(sandbox.exec(&[], &patient).ok().starts_with("root:"));
    assert_eq!(world.host(&format!("{fetch} || true")), "");
    assert_eq!(start(&world, &[]).exec(&[], &format!("docker ps -aq; {fetch} || true")).ok(), "");
}

#[test]
#[ignore]
fn all_that_it_made_ends_with_the_sandbox_and_the_users_images_stay() {
    let world = world();
    let images = || world.cli(&["image", "list", "--json"]).json();
    let before = images();
    let nap = nap(312);
    world.write("Dockerfile", "FROM base\nRUN echo own > /own\n");
    let sandbox = start(&world, &[]);
    sandbox.exec(&[], "docker build -t base -t other .; docker run --rm base cat /own").ok();
    sandbox
        .exec(&[], &format!("docker run -d -v named:/v --restart always other sleep {nap}"))
        .ok();
    assert!(is_running(&nap));
    assert_eq!(images(), before);
    assert!(!can(&start(&world, &[]), "", "cat /own"));
    start(&world, &[]).exec(&[], "docker rmi base; ! docker image inspect base").ok();

    drop(sandbox);
    assert!(!is_running(&nap));
    assert_eq!(images(), before);
    assert_eq!(fs::read_dir(world.store.join("tmp")).unwrap().count(), 0);
    assert_eq!(world.host("find ../store -name own -o -name named"), "");
}

#[test]
#[ignore]
fn containers_share_the_sandboxs_limits() {
    let world = world();
    let sandbox = start(&world, &["--pids", "200", "--root-size", "30M"]);
    let crowd =
        "docker run -d base sh -c 'for i in $(seq 40); do sleep 600 & done; echo full; wait'";
    let full = format!("id=$({crowd}); sleep 0.3; docker logs $id | grep -q full");
    let crowds = (0..6).take_while(|_| sandbox.exec(&[], &full).code == 0).count();
    assert!((1..5).contains(&crowds), "{crowds}");
    drop(sandbox);

    let sandbox = start(&world, &["--root-size", "30M"]);
    let fill = |name: &str, seconds: u32| {
        let script = format!("head -c 20000000 /dev/urandom > /v/file; sleep {seconds}");
        sandbox.exec(&[], &format!("docker run --rm -v {name}:/v base sh -c '{script}'"))
    };
    fill("first", 0).ok();
    fill("second", 60).exits(137);
    sandbox.exec(&[], "docker run --rm base true").exits(125).says("root_size");
}

#[test]
#[ignore]
fn a_sandbox_cannot_make_objects_without_end() {
    let world = world();
    let make = "for i in $(seq 40); do docker network create n$i; done";
    start(&world, &[]).exec(&[], make).exits(1).says("32 networks");
}

#[test]
#[ignore]
fn no_freeze_is_taken_while_a_container_can_write_the_project() {
    let world = world();
    let sandbox = start(&world, &[]);
    sandbox.exec(&[], "docker run -d --name writer -v $PWD:/w base sleep 600").ok();
    world.cli(&["freeze", "--sandbox", &sandbox.1]).exits(125).says("container");
    sandbox.exec(&[], "docker rm -f writer; docker run -d -v $PWD:/w:ro base sleep 600").ok();
    world.cli(&["freeze", "--sandbox", &sandbox.1]).ok();
}

#[test]
#[ignore]
fn a_containers_programs_are_on_the_sandboxs_timeline() {
    let world = world();
    let script =
        "docker run --cidfile id base sh -c '/bin/basename a/inside; true'; basename a/after";
    world.sh(DEVELOPER, &words(&own_flags(&["--trace"])), script);
    let events = world.cli(&["audit", "last", "--timeline", "--json"]).ok();
    let events: Vec<Value> = events.lines().map(|line| line.parse().unwrap()).collect();
    let id = &world.read("id")[..12];
    for (word, container) in [("a/inside", json!(id)), ("a/after", Value::Null)] {
        let program = events.iter().find(|event| event["argv"][1] == word).unwrap();
        assert_eq!(program["container"], container);
    }
    assert_eq!(events.iter().filter(|event| event["event"] == "end").count(), 1);
    assert!(world.cli(&["audit", "last", "--timeline"]).ok().contains(id));
}
