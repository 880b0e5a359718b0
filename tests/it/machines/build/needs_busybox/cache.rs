//! The cache of steps, and builds that are cut short or run at once.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;

use crate::machines::build::Project;
use crate::network::server::Server;
use crate::world::{Done, Running, is_running, soon};

const RANDOM: &str = "RUN head -c 9 /dev/urandom | md5sum >> /random";

fn cached_steps(done: &Done) -> usize {
    done.exits(0).stderr.lines().filter(|line| *line == "  cached").count()
}

fn start(project: &Project) -> Running {
    project.spawn(&mut project.coldroom(&["image", "build", "."]))
}

#[test]
#[ignore]
fn a_step_runs_again_only_if_what_it_sees_has_changed() {
    let project = Project::new();
    let dockerfile = format!("FROM base\n{RANDOM}\nCOPY src /src\nARG A\n{RANDOM}");
    let cached = |flags: &[&str]| cached_steps(&project.build(&dockerfile, flags));
    let first = project.build(&dockerfile, &[]).ok();
    project.host("touch -d 2001-01-01 src src/calc.py; touch unused");
    assert_eq!(project.build(&dockerfile, &["--build-arg", "https_proxy=a"]).ok(), first);
    assert_eq!(cached(&["--build-arg", "A=1"]), 2);
    assert_eq!(cached(&["--env", "B=1"]), 0);
    project.host("chmod +x src/calc.py");
    assert_eq!(cached(&[]), 1);
    project
        .host("cp -p src/calc.py ../old; sed -i y/a/b/ src/calc.py; touch -r ../old src/calc.py");
    assert_eq!(cached(&[]), 1);
    assert_eq!(cached(&[]), 3);
    assert_eq!(cached(&["--no-cache"]), 0);
    project.host("for step in ../store/images/steps/*; do truncate -s 20 $step; done");
    assert_eq!(cached(&[]), 0);
}

#[test]
#[ignore]
fn a_new_grant_repeats_only_the_step_that_was_denied() {
    let project = Project::new();
    let server = Server::hello("127.0.0.1");
    let dockerfile =
        format!("FROM base\n{RANDOM}\nRUN wget -qO /got http://{}/ || true", server.host());
    project.build(&dockerfile, &[]).says(&format!("--host-port {}", server.port())).ok();
    assert_eq!(cached_steps(&project.build(&dockerfile, &[])), 2);
    assert!(server.heard().is_empty());
    assert_eq!(cached_steps(&project.build(&dockerfile, &["--host-port", &server.port()])), 1);
    assert_eq!(server.heard().len(), 1);
}

#[test]
#[ignore]
fn builds_at_once_run_each_step_once() {
    let project = Project::new();
    project.write_dockerfile(&format!("FROM base\n{RANDOM}\nCOPY src /src\n{RANDOM}"));
    let builds = [(); 3].map(|()| start(&project)).map(|build| build.finish(""));
    assert!(builds.iter().all(|build| build.ok() == builds[0].ok()));
    assert_eq!(builds.iter().map(cached_steps).sum::<usize>(), 6);
}

#[test]
#[ignore]
fn a_build_that_is_interrupted_or_killed_leaves_its_finished_steps_and_no_process() {
    let project = Project::new();
    let nap = crate::embedding::nap(417);
    project.write_dockerfile(&format!("FROM base\n{RANDOM}\nRUN echo waiting; sleep {nap}"));
    for signal in [Signal::INT, Signal::KILL] {
        let mut build = start(&project);
        let mut lines = BufReader::new(build.child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "    waiting"));
        build.signal(signal);
        build.finish("").exits(-signal.as_raw());
        assert!(soon(|| !is_running(&nap)));
    }
    assert_eq!(cached_steps(&project.build(&format!("FROM base\n{RANDOM}"), &[])), 1);
}

#[test]
#[ignore]
fn gc_removes_the_steps_and_keeps_what_was_built() {
    let project = Project::new();
    let dockerfile = format!("FROM base\n{RANDOM}\n{RANDOM}");
    let count =
        || project.cli(&["image", "list", "--json"]).json()["images"].as_array().unwrap().len();
    let before = count();
    let image = project.build(&dockerfile, &[]).ok();
    assert_eq!(count(), before + 1);
    project.cli(&["gc", "--older-than", "1ms"]).ok();
    assert_eq!(project.look(&image, "wc -l < /random"), "2");
    assert_eq!(cached_steps(&project.build(&dockerfile, &[])), 0);
}
