//! The Python package, and the orchestrators that it plugs into. The tests are in python/tests.

use std::time::Duration;

use crate::world::*;

/// Runs some files with the Python of the need `tools`, and checks pytest's last line.
#[track_caller]
fn pytest(tools: &str, files: &[&str], counts: &str) {
    let mut world = World::new();
    world.patience = Duration::from_secs(400);
    world.set_env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    world.set_env("COLDROOM_BIN", binary());
    world.set_env("PYTHONPATH", checkout().join("python"));
    world.set_env("PYTHONDONTWRITEBYTECODE", "1");
    let mut pytest = world.command(tool(tools).join("bin/python"));
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--asyncio-mode=auto"]);
    pytest.arg("--basetemp").arg(world.root.join("pytest"));
    pytest.args(files.iter().map(|file| checkout().join("python/tests").join(file)));
    let summary = world.run(&mut pytest, "").ok();
    assert!(summary.lines().last().is_some_and(|line| line.starts_with(counts)), "{summary}");
}

mod needs_orchestrators {
    use super::*;

    #[test]
    #[ignore]
    fn the_package_runs_commands_and_sandboxes() {
        pytest("orchestrators", &["test_package.py", "test_processes.py"], "32 passed");
    }

    #[test]
    #[ignore]
    fn inspects_own_fifty_checks_pass_and_both_orchestrators_run_an_episode() {
        let counts = if is_root() { "52 passed" } else { "49 passed, 3 xfailed" };
        pytest("orchestrators", &["test_orchestrators.py"], counts);
    }

    mod needs_busybox {
        use super::*;

        #[test]
        #[ignore]
        fn the_package_builds_forks_and_resets_machines() {
            pytest("orchestrators", &["test_machines.py"], "7 passed");
        }

        mod needs_root {
            use super::*;

            #[test]
            #[ignore]
            fn inspect_and_the_swe_bench_runner_get_their_images() {
                pytest("orchestrators", &["test_images_in_orchestrators.py"], "11 passed");
            }
        }
    }
}

mod needs_harbor {
    mod needs_busybox {
        use crate::python::pytest;

        #[test]
        #[ignore]
        fn harbor_scores_its_oracle_one_and_nop_zero() {
            pytest("harbor", &["test_harbor.py"], "7 passed");
        }
    }
}

mod needs_deepagents {
    mod needs_rootless {
        use crate::python::pytest;

        #[test]
        #[ignore]
        fn langchains_suite_passes_but_for_what_fails_on_any_backend() {
            pytest("deepagents", &["test_deepagents.py"], "83 passed, 7 xfailed");
        }
    }
}
