//! Programs that speak to Docker, unmodified. Their tests are in tests/docker_clients.

use std::time::Duration;

use crate::docker::fixture::{Server, world};
use crate::world::{World, checkout, text, tool};

/// It also has the image `debian`.
fn world_with_debian() -> World {
    let mut world = world();
    world.patience = Duration::from_secs(400);
    world.set_env("PYTHONDONTWRITEBYTECODE", "1");
    let image = format!("oci:{}/debian:latest", text(&tool("stand_in")));
    let digest = world.cli(&["image", "pull", &image]).ok();
    world.cli(&["image", "tag", &digest, "debian"]).ok();
    world
}

/// Runs a file with the Python of the need `tools`, and checks pytest's last line.
#[track_caller]
fn pytest(world: &World, tools: &str, file: &str, counts: &str) {
    let mut pytest = world.command(tool(tools).join("bin/python"));
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--asyncio-mode=auto"]);
    pytest.arg("--basetemp").arg(world.root.join("app/pytest"));
    pytest.arg(checkout().join("tests/docker_clients").join(file));
    let summary = world.run(&mut pytest, "").ok();
    assert!(summary.lines().last().is_some_and(|line| line.starts_with(counts)), "{summary}");
}

mod needs_stand_in {
    use super::*;

    mod needs_docker_clients {
        use super::*;
        use crate::docker::fixture::{own_flags, words};

        #[test]
        #[ignore]
        fn docker_py_swe_rex_and_the_openai_agents_sdk_work() {
            let world = world_with_debian();
            let _server = Server::start(&world, &[]);
            pytest(&world, "docker_clients", "test_sdks.py", "5 passed");
        }

        #[test]
        #[ignore]
        fn programbench_scores_what_eval_made() {
            const TASK: &str = "testorg__calculator.abc1234";
            const AGENT: &str = r#"
                echo 'echo $(($1 $2 $3))' > calculate
                echo '(echo \#!/bin/sh; cat calculate) > executable' > compile.sh"#;
            let mut world = world_with_debian();
            // ProgramBench's package has this toy task, with its tests.
            let package =
                format!("{}/lib/*/site-packages/programbench", text(&tool("docker_clients")));
            world.host(&format!(
                "mkdir -p tasks ../blobs/{TASK}/tests; cp -r {package}/data/tasks/{TASK} tasks
                cd tasks/{TASK}/tests
                for branch in *; do tar -C $branch -czf ../../../../blobs/{TASK}/tests/$branch.tar.gz .; done"
            ));
            let published =
                format!("programbench/{}:task_cleanroom_v6", TASK.replace("__", "_1776_"));
            world.cli(&["image", "tag", "debian", &published]).ok();
            for (name, operator) in [("right", "$2"), ("adds", "+")] {
                let script = AGENT.replace("$2", operator);
                let agent =
                    format!("[agent]\nharness = 'command'\ncommand = ['sh', '-c', '''{script}''']");
                world.write(format!("{name}.toml"), format!("loops = 1\n{agent}\n"));
            }
            let agents = ["-c", "right.toml", "-c", "adds.toml", "--modes", "vanilla", "--trust"];
            world.cli(&[&["eval", "tasks", "--out", "../out"], &agents[..]].concat()).ok();

            world.set_env("PROGRAMBENCH_BLOB_DIR", world.root.join("blobs"));
            let _server = Server::start(&world, &[]);
            for (name, passed) in [("right", 3), ("adds", 1)] {
                let folder = format!("../out/submissions/{name}-vanilla-1/loop-1");
                let mut runner = world.command(tool("docker_clients").join("bin/programbench"));
                world.run(runner.args(["eval", &folder]), "").ok();
                let result = world.read(format!("{folder}/{TASK}/{TASK}.eval.json"));
                assert_eq!(result.matches(r#""status": "passed""#).count(), passed, "{result}");
            }
        }

        /// PostgreSQL does not run as root, so its container needs a second id.
        fn a_suite_starts_postgresql() {
            let world = world_with_debian();
            let project = checkout().join("tests/docker_clients/shop");
            world.host(&format!("cp -r {}/. .", text(&project)));
            world.cli(&["image", "build", "database", "--tag", "postgres:15"]).ok();
            let tools = tool("docker_clients");
            let flags = own_flags(&["--ro", text(&tools)]);
            let suite = format!("{}/bin/python -m pytest -q -p no:cacheprovider", text(&tools));
            let frozen = world.cli(&["freeze"]).ok();
            let (done, report) = world.report(crate::world::TESTER, &words(&flags), &suite);
            assert!(done.ok().contains("2 passed"), "{done:?}");
            for when in ["hash_before", "hash_after"] {
                assert_eq!(report[when], frozen, "{report}");
            }
        }

        mod needs_root {
            #[test]
            #[ignore]
            fn under_qa_a_suite_starts_postgresql_with_testcontainers() {
                super::a_suite_starts_postgresql();
            }
        }
    }

    mod needs_orchestrators {
        use super::*;

        #[test]
        #[ignore]
        fn inspects_docker_sandbox_passes_its_self_checks_and_mini_swe_agent_runs() {
            let mut world = world_with_debian();
            let plugins = tool("docker").join("compose-2");
            world.host(&format!("ln -sfn {} ~/.docker/cli-plugins", text(&plugins)));
            // Compose 2 has BuildKit's client built in.
            world.set_env("DOCKER_BUILDKIT", "0");
            let _server = Server::start(&world, &[]);
            let ids = world.host("docker run --rm base cat /proc/self/uid_map");
            let has_users = ids.split_whitespace().last() != Some("1");
            let counts = if has_users { "52 passed" } else { "46 passed, 6 xfailed" };
            pytest(&world, "orchestrators", "test_inspect.py", counts);
        }

        mod needs_root {
            mod needs_uidmap {
                #[test]
                #[ignore]
                fn with_a_range_of_ids_an_ordinary_user_passes_all_of_inspects_checks() {
                    crate::machines::fixture::again_with_a_range(&["inspects_docker_sandbox"]);
                }
            }
        }
    }

    mod needs_harbor {
        use super::*;

        #[test]
        #[ignore]
        fn harbors_default_environment_scores_its_oracle_one_and_nop_zero() {
            let world = world_with_debian();
            // Harbor binds its log folders.
            let _server = Server::start(&world, &["--rw", text(&world.workspace)]);
            pytest(&world, "harbor", "test_harbor.py", "1 passed");
        }
    }
}
