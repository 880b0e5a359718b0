//! The layouts of tasks, and the examples.

use serde_json::json;

use super::{eval, out, rewards, task, world};
use crate::world::{World, checkout, text};

#[test]
fn each_examples_grader_passes_its_solution_and_not_the_untouched_task() {
    let examples = checkout().join("examples/tasks");
    let trials =
        World::new().cli(&["eval", text(&examples), "--solutions", "--json"]).exits(0).json();
    let expected = [("intervals", 0.3), ("rpn", 0.0), ("wordfreq", 0.0)]
        .map(|(task, untouched)| json!({"task": task, "untouched": untouched, "solved": 1.0}));
    assert_eq!(trials["solutions"], json!(expected));
}

#[test]
fn a_task_that_cannot_run_stops_the_matrix_before_any_agent_is_called() {
    let world = world(1, "");
    task(&world, "a", "42", "");
    let dir = task(&world, "b", "42", "");
    eval(&world, "vanilla", &["--image=b=build"]).exits(125).says("no environment/Dockerfile");
    world.write(dir.join("tests/test.sh"), "#!/bin/sh\r\ntrue\r\n");
    eval(&world, "vanilla", &["--image=host"]).exits(125).says("CRLF");
    eval(&world, "vanilla", &["--task=c"]).exits(125).says("no task `c`");
    assert!(!out(&world).exists());
    assert_eq!(rewards(&eval(&world, "vanilla", &["--task=a"])), json!([[1.0]]));
}

#[test]
fn a_task_runs_in_its_image_and_starts_from_the_images_working_folder() {
    let world = world(1, "");
    world.host(include_str!("image.sh"));
    let dir = task(&world, "a", "42", "pass");
    let image = format!("docker-archive:{}/image.tar", text(&world.workspace));
    world.write(dir.join("task.toml"), format!("environment.docker_image = '{image}'"));
    world.write(dir.join("environment/develop.sh"), "test -e .git && cat seed /marker >made");
    let grade =
        "test -e /marker && echo >/root-is-writable && cat /src/made >/logs/verifier/reward.txt";
    world.write(dir.join("tests/test.sh"), grade);
    eval(&world, "hoh", &[]).exits(125).says("use the image");
    let done = eval(&world, "hoh", &["--trust"]);
    assert_eq!(rewards(&done), json!([[0.25]]));
    assert_eq!(done.json()["results"][0]["loops"][0]["accepted"], true);
}

#[test]
fn a_programbench_task_gives_a_submission_and_no_score() {
    let world = world(1, "");
    world.write("tasks/org__calc.abc1234/task.yaml", "repository: org/calc\nlanguage: bash\n");
    let develop = "test $PWD = /workspace && touch executable compile.sh && ln -s /etc/passwd link";
    world.write(
        "coldroom.toml",
        format!("agent = {{ harness = 'command', command = ['sh', '-c', '{develop}'] }}"),
    );
    let done = eval(&world, "vanilla", &["--image=host"]);
    assert_eq!(rewards(&done), json!([[]]));
    let archive =
        "../out/submissions/coldroom-vanilla-1/loop-1/org__calc.abc1234/submission.tar.gz";
    let listed = world.host(&format!("tar tzvf {archive} | cut -d: -f2 | cut -c4-"));
    assert_eq!(listed, "compile.sh\nlink -> /etc/passwd");
}

mod needs_root {
    mod needs_harbor {
        use super::super::*;
        use crate::world::tool;

        #[test]
        #[ignore = "needs harbor"]
        fn harbor_accepts_the_examples_and_its_new_task_loads_here() {
            let world = world(1, "");
            let mut python = world.command(tool("harbor").join("bin/python"));
            python
                .args(["-c", include_str!("with_harbor.py")])
                .arg(checkout().join("examples/tasks"));
            assert!(world.run(&mut python, "").ok().ends_with("\nintervals rpn wordfreq"));

            eval(&world, "hoh", &["--plan"]).exits(125).says("--trust");
            let plan =
                eval(&world, "hoh", &["--plan", "--image=host", "--grader-image=host", "--trust"]);
            assert_eq!(plan.exits(0).json()["cells"][0]["cell"], "new/coldroom/hoh/1");
        }
    }
}
