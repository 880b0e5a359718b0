//! The Python package, and the orchestrators that it plugs into. The tests are in python/tests.

mod needs_orchestrators {
    use std::time::Duration;

    use crate::world::*;

    fn pytest(file: &str) -> String {
        let mut world = World::new();
        world.patience = Duration::from_secs(400);
        world.set_env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        world.set_env("COLDROOM_BIN", binary());
        world.set_env("PYTHONPATH", checkout().join("python"));
        world.set_env("PYTHONDONTWRITEBYTECODE", "1");
        let mut pytest = world.command(tool("orchestrators").join("bin/python"));
        pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--asyncio-mode=auto"]);
        pytest.arg("--basetemp").arg(world.root.join("pytest"));
        world.run(pytest.arg(checkout().join("python/tests").join(file)), "").ok()
    }

    #[test]
    #[ignore]
    fn the_package_runs_commands_and_sandboxes() {
        assert!(pytest("test_package.py").contains("21 passed"));
    }

    #[test]
    #[ignore]
    fn inspects_own_fifty_checks_pass_and_both_orchestrators_run_an_episode() {
        let summary = pytest("test_orchestrators.py");
        let expected = if is_root() { "52 passed" } else { "49 passed, 3 xfailed" };
        assert!(summary.contains(expected), "{summary}");
    }
}
