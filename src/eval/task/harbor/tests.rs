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
fn only_a_dockerfile_has_the_public_network_unasked() {
    let named = plain("schema_version = '2.0'\nenvironment.docker_image = 'debian:12'");
    assert_eq!(hosts(&named.development), ["mine.example"]);
    let built = task("", &["environment/Dockerfile"], &Choices::default()).unwrap();
    assert_eq!(hosts(&built.development), ["mine.example", "*"]);
}

#[test]
fn storage_and_gpus_become_the_policys_own_keys() {
    let task = plain("environment = { docker_image = 'a', storage_mb = 3, gpus = 2 }");
    let policy = task.development.policy;
    assert_eq!((policy.root_size, policy.gpu), (Some(Size(3 << 20)), Some(true)));
}

#[test]
fn a_dockerfile_is_built_unless_an_image_is_named() {
    let files = ["environment/Dockerfile", "tests/Dockerfile"];
    let load = |toml: &str, images: &[&str]| {
        let images = images.iter().map(|text| text.parse().unwrap()).collect();
        task(toml, &files, &Choices { images, ..Choices::default() }).unwrap()
    };
    let built = load("", &[]);
    assert!(built.development.dockerfile.is_some() && !built.is_graded_apart);
    let named = "environment.docker_image = 'a'";
    assert!(load(named, &[]).development.dockerfile.is_none());
    assert!(load(named, &["build"]).development.dockerfile.is_some());
    let task = load("verifier.environment_mode = 'separate'", &["t=oci:a=b:1", "all:1"]);
    assert_eq!((task.development.policy.image.unwrap(), task.files), ("oci:a=b:1".into(), None));
    assert!(task.is_graded_apart && task.grading.unwrap().dockerfile.is_some());
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (toml, words) in [
        ("agent.user = true", "a name or a uid"),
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
}

#[test]
fn canary_comments_are_kept_from_the_agent() {
    assert_eq!(instruction("<!-- CANARY 1 -->\r\n# canary 2\n\n# Task\ncanary"), "# Task\ncanary");
}
