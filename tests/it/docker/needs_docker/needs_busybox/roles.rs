//! `--docker` for `agent`, and for each role of a loop.

use crate::docker::fixture::furnish;
use crate::hoh::script::{Project, adds, by_command, each, plan, qa};
use crate::world::{PLANNER, text, tool};

#[test]
#[ignore]
fn each_role_of_a_loop_has_an_engine_with_its_own_rights() {
    let mut project = Project::new(1);
    furnish(&mut project.0);
    // Every role can read that folder.
    project.host("cp \"$(command -v docker)\" ../agent");
    let run = format!("{}/agent/docker run --rm -v $PWD:/w base", text(&project.root));
    let tables =
        format!("docker = true\n[[checks]]\nid = 'in-a-container'\nrun = '{run} ls /w/src'");
    project.configure("loops = 1\nrequire_proven = false", &tables);
    let meddle = format!("{run} touch /w/by-$COLDROOM_ROLE");
    project.step(1, PLANNER, &meddle, plan("x")).develops(1, &meddle);
    let claim = by_command("made", &format!("{run} test -e /w/by-developer"));
    project.tests(1, &meddle, qa([adds(), claim], []));
    let summary = project.run_loops(&["--trust"]);

    assert_eq!(summary["accepted"], true, "{summary}");
    assert_eq!(each(&summary["loops"][0]["checks"], "exit"), serde_json::json!([0]));
    assert_eq!(project.host("ls by-*"), "by-developer");
    assert_eq!(summary["loops"][0]["tampering"], serde_json::json!(["by-tester"]));
}

mod needs_agents {
    use super::*;
    use crate::agents::model::{Model, Step};
    use crate::agents::single::ask;
    use crate::agents::world_with_clis;

    #[test]
    #[ignore]
    fn an_agent_runs_a_container() {
        let mut world = world_with_clis();
        let path = world.env.iter().find(|(name, _)| name == "PATH").unwrap().1.clone();
        furnish(&mut world);
        world.set_env("PATH", path);
        let docker = format!("{}/bin/docker", text(&tool("docker")));
        let script =
            format!("{docker} run --rm -v $PWD:/w base sh -c 'readlink /bin/sh > /w/note'");
        let model =
            Model::start(move |_| vec![Step::Shell(script.clone()), Step::Say("Done.".into())]);
        let tools = tool("docker");
        let flags = ["--docker", "--ro", text(&tools)];
        assert_eq!(ask(&world, "codex", &model, &flags).ok(), "Done.");
        assert_eq!(world.read("note"), "busybox\n");
    }
}
