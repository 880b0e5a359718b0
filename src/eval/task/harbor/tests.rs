use std::fs;

use super::*;
use crate::policy::Policy;

fn task(toml: &str, more: &[&str], choices: &Choices) -> Result<Task> {
    let dir = tempfile::tempdir().unwrap();
    let files = [(FILE, toml), ("instruction.md", "Do it."), ("tests/test.sh", "true")];
    for (path, text) in files.into_iter().chain(more.iter().map(|path| (*path, ""))) {
        fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
        fs::write(dir.path().join(path), text).unwrap();
    }
    load("t".into(), dir.path().into(), choices)
}

fn plain(toml: &str) -> Task {
    task(toml, &[], &Choices::default()).unwrap()
}

fn hosts(phase: &Phase) -> Vec<String> {
    let user = Policy::new().allow_host("mine.example").unwrap();
    phase.over(user).unwrap().allow_hosts.iter().map(ToString::to_string).collect()
}

#[test]
fn timeouts_resources_and_the_image_reach_each_phase() {
    let task = plain(
        "\u{feff}[agent]\r\ntimeout_sec = 90\r\nuser = 'agent'\r\n[environment]\r\ncpus = 2\r\n\
         memory_mb = 512\r\ndocker_image = 'debian:12'\r\nworkdir = '/src/'\r\nnew_key = 1\r\n",
    );
    let roles = task.development.policy;
    let grader = task.grading.unwrap().policy;
    assert_eq!(task.workdir.unwrap(), Path::new("/src"));
    assert_eq!((roles.timeout, grader.timeout), (span(90.0).ok(), span(600.0).ok()));
    assert_eq!((roles.writable_root, grader.writable_root), (Some(false), Some(true)));
    for policy in [roles, grader] {
        assert_eq!((policy.cpus, policy.memory), (Some(2.0), Some(Size(512 << 20))));
        assert_eq!(policy.image.unwrap(), "debian:12");
    }
}

#[test]
fn the_network_mode_decides_whether_the_users_hosts_stay() {
    assert_eq!(hosts(&plain("").development), ["mine.example"]);
    assert!(hosts(&plain("environment.allow_internet = false").development).is_empty());
    let task = plain(
        "environment.network_mode = 'public'\n\
         verifier = { network_mode = 'allowlist', allowed_hosts = ['*.judge.example'] }",
    );
    assert_eq!(hosts(&task.development), ["mine.example", "*"]);
    assert_eq!(hosts(&task.grading.unwrap()), ["*.judge.example"]);
}

#[test]
fn a_dockerfile_alone_is_refused_until_an_image_is_named() {
    let files = ["environment/Dockerfile", "tests/Dockerfile"];
    let load = |images: &[&str], grader: &[&str]| {
        let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let choices =
            Choices { images: parse(images), grader_images: parse(grader), ..Choices::default() };
        task("verifier.environment_mode = 'separate'", &files, &choices)
    };
    assert!(load(&[], &[]).unwrap_err().help().unwrap().contains("--image t=docker-archive:"));
    assert!(load(&["host"], &[]).unwrap_err().help().unwrap().contains("--grader-image t="));
    let task = load(&["t=oci:a=b:1", "all:1"], &["host"]).unwrap();
    assert_eq!(task.development.policy.image.unwrap(), "oci:a=b:1");
    assert_eq!((task.files, task.grading.unwrap().policy.image), (None, None));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (toml, words) in [
        ("schema_version = '2.0'", "version 2.0"),
        ("[[steps]]\nname = 'a'", "several steps"),
        ("environment.os = 'windows'", "other than Linux"),
        ("environment.workdir = 'app'", "workdir"),
        ("environment.workdir = '/tests/x'", "workdir"),
        ("environment.allowed_hosts = ['a.example']", "allowlist"),
        ("agent.timeout_sec = -1", "timeout_sec"),
        ("verifier.env.KEY = '${COLDROOM_UNSET}'", "COLDROOM_UNSET"),
    ] {
        let error = task(toml, &[], &Choices::default()).unwrap_err().to_string();
        assert!(error.contains(words), "{toml}: {error}");
    }
    assert!(plain("environment.gpus = 1").development.over(Policy::new()).is_err());
}

#[test]
fn canary_comments_are_kept_from_the_agent() {
    assert_eq!(instruction("<!-- CANARY 1 -->\r\n# canary 2\n\n# Task\ncanary"), "# Task\ncanary");
}
