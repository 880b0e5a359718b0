//! `coldroom eval` on tasks that run in an image, with a scripted agent.

mod needs_busybox {
    use std::path::PathBuf;

    use serde_json::{Value, json};

    use crate::images::layout::layer;
    use crate::machines::fixture::busybox_image;
    use crate::world::{Done, World, soon, text};

    /// Each role runs its function from the file that the test writes.
    const AGENT: &str = r#"
        cat >/dev/null
        $COLDROOM_ROLE >&2
        case $COLDROOM_ROLE in
        planner) echo '{"objective": "o", "preserve": [], "acceptance": ["a"],
            "priorities": [{"title": "t", "instructions": "i", "done_when": "d"}]}' ;;
        developer) echo '{"summary": "done"}' ;;
        tester) echo '{"verified_records": [{"claim_id": "site", "claim": "it is there",
            "execution_records": [{"type": "command", "run": "test -f /etc/site", "observation": "0"}]}]}' ;;
        esac"#;
    const SERVE: &str = "echo up >/tmp/index.html; httpd -p 8080 -h /tmp";
    const IS_SERVED: &str = "wget -Y off -qO- http://127.0.0.1:8080/";

    /// A world whose store has the image `base:1`, with a repository in /srv.
    fn world() -> World {
        with_base(World::new())
    }

    fn with_base(world: World) -> World {
        let image = busybox_image(&world, &[layer(&["srv/.git/", "srv/.git/HEAD"])]);
        world.cli(&["image", "tag", &image, "base:1"]).ok();
        world
    }

    /// `functions` may define `planner`, `developer` and `tester`.
    fn agent(world: &World, settings: &str, functions: &str) {
        let script = format!("planner() {{ :; }}; tester() {{ :; }}\n{functions}\n{AGENT}");
        let agent = format!("[agent]\nharness = 'command'\ncommand = ['sh', '-c', '''{script}''']");
        world.write("coldroom.toml", format!("{settings}\n{agent}\n"));
    }

    /// The reward is 1 if `test` succeeds.
    fn task(world: &World, name: &str, solution: &str, test: &str) -> PathBuf {
        let dir = world.workspace.join("tasks").join(name);
        world.write(dir.join("instruction.md"), "Do it.\n");
        world.write(dir.join("task.toml"), "[environment]\ndocker_image = 'base:1'\n");
        world.write(dir.join("solution/solve.sh"), format!("#!/bin/sh\n{solution}\n"));
        let grade =
            format!("if {test}; then r=1; else r=0; fi; echo $r >/logs/verifier/reward.txt");
        world.write(dir.join("tests/test.sh"), format!("#!/bin/sh\n{grade}\n"));
        dir
    }

    fn eval(world: &World, mode: &str, flags: &[&str]) -> Done {
        let out = world.root.join("out");
        let usual = ["eval", "tasks", "--json", "--trust", "--modes", mode, "--out", text(&out)];
        world.cli(&[&usual, flags].concat())
    }

    fn solutions(world: &World, flags: &[&str]) -> Done {
        world.cli(&[&["eval", "tasks", "--solutions", "--trust"], flags].concat())
    }

    fn has_image(world: &World, digest: &Value) -> bool {
        world.cli(&["image", "inspect", digest.as_str().unwrap()]).code == 0
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_solution_is_graded_in_its_own_machine_whatever_it_exits_with() {
        let world = world();
        task(&world, "etc", "touch /etc/site; exit 3", "test -f /etc/site -a -f .git/HEAD");
        task(&world, "service", SERVE, IS_SERVED);
        world.write(task(&world, "compose", "", "").join("environment/docker-compose.yaml"), "");
        world.cli(&["eval", "tasks", "--solutions"]).exits(125).says("--trust");

        let done = solutions(&world, &["--json"]);
        let found = done.exits(0).says("compose is skipped").json();
        let sound =
            ["etc", "service"].map(|it| json!({"task": it, "untouched": 0.0, "solved": 1.0}));
        assert_eq!(found["solutions"], json!(sound));
        assert_eq!(found["skipped"][0]["task"], "compose");
        solutions(&world, &["--task", "compose"]).exits(125).says("Compose");
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_failed_solution_shows_both_outputs_and_the_denied_hosts() {
        let world = world();
        let fetch = "echo solution-said; wget -qO- http://denied.invalid/";
        let dir = task(&world, "a", fetch, "echo grader-said >&2; false");
        let network = "network_mode = 'allowlist'\nallowed_hosts = ['other.invalid']";
        world.write(
            dir.join("task.toml"),
            format!("[environment]\ndocker_image = 'base:1'\n{network}"),
        );
        let done = solutions(&world, &["--json"]);
        done.exits(1).says("| solution-said").says("| grader-said").says("denied: denied.invalid");
        let log = done.json()["solutions"][0]["why"]["grader"]["log"].as_str().unwrap().to_owned();
        assert_eq!(world.read(&log), "grader-said\n");
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_named_image_has_only_the_users_hosts_unless_the_task_asks_for_more() {
        let world = world();
        let dir = task(&world, "a", "touch done", "test -f done -a -z \"$http_proxy\"");
        let unapproved = || world.cli(&["eval", "tasks", "--solutions", "--image", "base:1"]);
        unapproved().ok();
        world.write(dir.join("task.toml"), "environment.network_mode = 'public'");
        unapproved().exits(125).says("connect to *");
        solutions(&world, &["--image", "base:1"]).exits(1);
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_dockerfile_is_built_once_on_a_stand_in_and_a_broken_one_fails_only_its_task() {
        let world = world();
        agent(&world, "", "developer() { touch done; }");
        let report = "test -f done -a -f given; then cat /once; r=1; elif false";
        for (name, run) in
            [("a", "head -c9 /dev/urandom | md5sum >/once"), ("b", "echo no$?; false")]
        {
            let dir = task(&world, name, "", report);
            world.write(dir.join("task.toml"), "schema_version = '2.0'");
            world.write(dir.join("environment/given"), "");
            let recipe = format!("FROM base:1\nWORKDIR /src\nCOPY given .\nRUN {run}\n");
            world.write(dir.join("environment/Dockerfile"), recipe);
        }
        let done = eval(&world, "vanilla", &["--repeats=2", "--jobs=4", "--retries=0"]);
        let summary = done.exits(125).says("cannot build").says("no0").json();
        assert_eq!(summary["arms"][0]["rewards"][0]["mean"], 1.0);
        let log =
            |repeat| world.read(format!("../out/cells/a/coldroom/vanilla/{repeat}/score-1.log"));
        assert!(log(1).len() > 32 && log(1) == log(2));
    }

    #[test]
    #[ignore = "needs busybox"]
    fn only_the_developers_changes_reach_the_next_call_and_the_grader() {
        let world = world();
        let functions = "
            look() { ls /etc/by-* /tests/* /solution/* 2>/dev/null; }
            planner() { touch /etc/by-planner /srv/by-planner; }
            developer() { look >>/etc/seen; echo $COLDROOM_LOOP >>/etc/site; touch mine; chmod 640 mine; }
            tester() { touch /etc/by-tester; touch /srv/by-tester || cp /etc/site $COLDROOM_EVIDENCE; }";
        agent(&world, "loops = 2\nchecks = [{ id = 'c', run = 'touch /etc/by-check' }]", functions);
        let test = "cat /etc/site /etc/seen; stat -c%a mine; ls -A | xargs; ls /etc | grep by-; \
                    touch /etc/by-grader";
        task(&world, "a", "", test);
        let summary = eval(&world, "hoh", &["--keep-snapshots"]).exits(0).json();
        let cell = "../out/cells/a/coldroom/hoh/1";
        assert_eq!(world.read(format!("{cell}/score-1.log")), "1\n640\n.git mine\n");
        assert_eq!(world.read(format!("{cell}/score-2.log")), "1\n2\n640\n.git mine\n");

        let result = &summary["results"][0];
        let run = world.store.join("runs").join(result["run"].as_str().unwrap());
        assert_eq!(world.read(run.join("loop-2/tester-1/evidence/site")), "1\n2\n");
        world.cli(&["verify", text(&run)]).ok();
        let last = &result["loops"][1];
        assert_eq!(last["accepted"], true);
        let signed = |name| {
            let checked = world.cli(&["verify", &format!("{cell}/{name}-2.json"), "--json"]);
            checked.exits(0).json()["statement"]["predicate"].take()
        };
        assert_eq!(signed("score")["snapshot"], last["snapshot"]);
        assert_eq!(signed("loop")["loop"]["snapshot"], last["snapshot"]);
        assert_eq!(signed("loop")["policy"]["image"], last["snapshot"]);
        assert_ne!(result["loops"][0]["snapshot"], last["snapshot"]);
        assert!(has_image(&world, &last["snapshot"]));
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_rollback_is_of_the_whole_machine_and_a_blind_planner_sees_no_project() {
        let world = world();
        let functions = "planner() { ls -A /srv; ls /etc/passwd; }
            developer() { echo $COLDROOM_LOOP | tee -a /etc/site >>mine; }";
        agent(&world, "loops = 2\nblind_planner = true", functions);
        task(&world, "a", "", "cat /etc/site mine");
        let summary = eval(&world, "no-warm-start", &[]).exits(0).json();
        assert_eq!(world.read("../out/cells/a/coldroom/no-warm-start/1/score-2.log"), "2\n2\n");
        let result = &summary["results"][0];
        let run = world.store.join("runs").join(result["run"].as_str().unwrap());
        assert_eq!(world.read(run.join("loop-1/planner-1/transcript.stderr")), "/etc/passwd\n");
        for each in result["loops"].as_array().unwrap() {
            assert!(!has_image(&world, &each["snapshot"]));
        }
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_service_is_graded_live_or_its_task_is_in_no_figure() {
        let world = world();
        agent(&world, "loops = 2", &format!("developer() {{ test -e /tests || {{ {SERVE}; }}; }}"));
        task(&world, "live", "", IS_SERVED);
        let toml = "environment = { docker_image = 'base:1', network_mode = 'public' }
            verifier.network_mode = 'no-network'";
        world.write(task(&world, "offline", "", IS_SERVED).join("task.toml"), toml);
        let summary = eval(&world, "continuation", &[]).exits(0).json();
        let (live, offline) = (&summary["results"][0], &summary["results"][1]);
        assert_eq!(
            (&live["rewards"], &offline["rewards"]),
            (&json!([1.0, 1.0]), &json!([0.0, 0.0]))
        );
        assert_eq!(live["loops"][0]["processes"], "live");
        assert_eq!(offline["loops"][1]["processes"], "lost");
        assert_eq!(summary["flagged"], json!(["offline"]));
        assert_eq!(summary["arms"][0]["rewards"][1]["mean"], 1.0);
        world
            .cli(&["verify", text(&world.store.join("runs").join(live["run"].as_str().unwrap()))])
            .ok();
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_killed_cell_goes_on_from_its_last_snapshot_even_after_gc() {
        let world = world();
        let signals = world.write(world.root.join("signals/wait"), "");
        let signals = text(signals.parent().unwrap());
        let functions = format!(
            "developer() {{ echo $COLDROOM_LOOP >>/etc/site; [ $COLDROOM_LOOP = 1 ] && return
                touch {signals}/reached; while [ -e {signals}/wait ]; do sleep 0.1; done; }}"
        );
        agent(&world, &format!("loops = 2\nsandbox.rw = ['{signals}']"), &functions);
        task(&world, "a", "", "cat /etc/site");
        let args = ["eval", "tasks", "--trust", "--modes=continuation", "--out=../out"];
        let first = world.spawn(&mut world.coldroom(&args));
        assert!(soon(|| world.root.join("signals/reached").exists()));
        first.signal(rustix::process::Signal::KILL);
        first.finish("");
        world.host(&format!("rm {signals}/wait"));
        world.cli(&["gc"]).ok();
        eval(&world, "continuation", &["--resume"]).exits(0);
        assert_eq!(world.read("../out/cells/a/coldroom/continuation/1/score-2.log"), "1\n2\n");
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_separate_grader_gets_the_whole_workdir_and_nothing_else() {
        let world = world();
        let test = "test -f done -a -f .git/HEAD -a -f /grader -a ! -e /etc/site";
        let dir = task(&world, "a", "touch done /etc/site", test);
        let toml = "environment.docker_image = 'base:1'\nverifier.environment_mode = 'separate'";
        world.write(dir.join("task.toml"), toml);
        world.write(dir.join("tests/Dockerfile"), "FROM base:1\nRUN touch /grader\n");
        solutions(&world, &[]).exits(0);
    }

    #[test]
    #[ignore = "needs busybox"]
    fn a_protected_path_stays_protected_at_the_price_of_the_machine() {
        let world = world();
        agent(&world, "sandbox.protect = ['kept']", "developer() { echo >kept; touch mine; }");
        let dir = task(&world, "a", "", "test ! -s kept -a -f mine");
        world.write(dir.join("environment/kept"), "");
        let done = eval(&world, "vanilla", &[]);
        let summary = done.exits(0).says("only its workdir is carried").json();
        assert_eq!(summary["results"][0]["rewards"], json!([1.0]));
    }

    mod needs_root {
        use super::*;

        mod needs_agents {
            use super::*;
            use crate::agents::model::{Model, Step};
            use crate::agents::world_with_clis;

            #[test]
            #[ignore = "needs agents"]
            fn the_hosts_codex_solves_a_task_and_leaves_no_key_or_conversation_in_the_machine() {
                let mut world = with_base(world_with_clis());
                world.set_env("MODEL_KEY", "made-up-key-okapi");
                let work = "env >/etc/variables; ln -sf false /bin/codex";
                let model = Model::start(move |_| {
                    vec![Step::Shell(work.into()), Step::Say(r#"{"summary": "okapi"}"#.into())]
                });
                let url = format!("http://127.0.0.1:{}/v1", model.port);
                world.write(
                    "coldroom.toml",
                    format!(
                        "loops = 2\n[agent]\nharness = 'codex'\nmodel = 'scripted-developer'\n\
                         base_url = '{url}'\napi_key_env = 'MODEL_KEY'\n"
                    ),
                );
                let test = "grep -q LOOP /etc/variables && ! grep -rl okapi /etc /root /srv /tmp";
                task(&world, "a", "", test);
                let summary = eval(&world, "continuation", &[]).exits(0).json();
                assert_eq!(summary["results"][0]["rewards"], json!([1.0, 1.0]));
                let last = model.requests().pop().unwrap();
                assert!(last.head.contains("made-up-key-okapi"));
                assert!(last.body.to_string().contains("okapi"));
            }
        }

        #[test]
        #[ignore = "needs root"]
        fn an_unset_user_is_the_images_and_owners_reach_the_grader() {
            let world = world();
            agent(&world, "", "developer() { touch /tmp/made; touch /etc/site; }");
            let test = "test $(stat -c%U /tmp/made)-$(id -u) = agent-0 -a ! -e /etc/site";
            let dir = task(&world, "a", "touch /tmp/made /etc/site", test);
            world.write(dir.join("task.toml"), "verifier.user = 'root'");
            world.write(dir.join("environment/Dockerfile"), "FROM base:1\nUSER agent\n");
            solutions(&world, &[]).exits(0);
            let summary = eval(&world, "vanilla", &[]).exits(0).json();
            assert_eq!(summary["results"][0]["rewards"], json!([1.0]));
        }
    }
}
