//! Published projects' own test suites under `qa`, with no extra flag.
//!
//! xtask/needs/projects.toml fetches them. Each is run inside first, so that it gains nothing
//! from what the run outside leaves in the tree.

mod needs_projects {
    use std::env;
    use std::path::PathBuf;

    use serde_json::json;

    use crate::world::{TESTER, World, text, tool};

    /// A world whose workspace is a copy of one of the projects.
    fn project(name: &str) -> World {
        let mut world = World::new();
        world.patience *= 3;
        world.set_env("FETCHED", tool("projects"));
        world.set_env("TMPDIR", world.canary.with_file_name(""));
        world.set_env("NO_COLOR", "1");
        world.host(&format!("rm -r src; cp -R \"$FETCHED/{name}/.\" ."));
        world
    }

    /// Each number in a test runner's output that a word such as `passed` follows.
    fn counts(output: &str) -> Vec<(u32, &str)> {
        let words: Vec<&str> = output.split([' ', '\n', ';', ',']).collect();
        let outcomes = ["passed", "failed", "ignored", "skipped", "error", "errors"];
        let pairs = words.array_windows().filter(|[_, word]| outcomes.contains(word));
        pairs.filter_map(|[number, word]| Some((number.parse().ok()?, *word))).collect()
    }

    #[track_caller]
    fn passes_as_it_does_outside(world: &World, suite: &str, at_least: u32) {
        let (done, report) = world.report(TESTER, &[], suite);
        let inside = done.ok();
        let outside = world.host(suite);
        println!("{suite}: {:?}", counts(&inside));
        assert_eq!(counts(&inside), counts(&outside));
        assert!(counts(&inside).iter().any(|&(n, word)| word == "passed" && n >= at_least));
        assert_eq!((&report["verdict"], &report["violations"]), (&json!("pass"), &json!([])));
    }

    #[test]
    #[ignore]
    fn walkdir_passes_cargo_test_with_its_dependencies_under_home() {
        let mut world = project("crate");
        let home = env::home_dir().unwrap();
        world.host("cp -R \"$FETCHED/cargo-home\" ~/.cargo");
        world.set_env("PATH", env::var_os("PATH").unwrap());
        world.set_env(
            "RUSTUP_HOME",
            env::var_os("RUSTUP_HOME").map_or(home.join(".rustup"), PathBuf::from),
        );
        // rustup's own programs go where its installer puts them.
        let cargo = PathBuf::from(world.host("command -v cargo"));
        if cargo.with_file_name("rustup").exists() {
            let rustup = cargo.with_file_name("rustup");
            world.host(&format!(
                "mkdir ~/.cargo/bin; cd ~/.cargo/bin; cp '{}' .
                 for name in cargo rustc rustdoc; do ln -s rustup $name; done",
                text(&rustup)
            ));
            world.set_env("PATH", format!("{}/.cargo/bin:/usr/bin:/bin", text(&world.home)));
        }
        passes_as_it_does_outside(&world, "cargo test --offline", 40);
    }

    /// inflection, with pytest in a virtual environment at `folder`.
    fn inflection(folder: &str) -> World {
        let world = project("python");
        world.host(&format!(
            r#"python3 -m venv --without-pip {folder}
               PYTHONPATH=$(echo "$FETCHED"/installer/lib/*/site-packages) {folder}/bin/python -m pip \
                   install --quiet --no-index --no-compile --find-links "$FETCHED/wheels" pytest"#
        ));
        world
    }

    #[test]
    #[ignore]
    fn inflection_passes_pytest_from_a_virtual_environment_in_the_project() {
        passes_as_it_does_outside(&inflection(".venv"), ".venv/bin/pytest -q", 400);
    }

    #[test]
    #[ignore]
    fn inflection_passes_pytest_from_an_active_virtual_environment_under_home() {
        let mut world = inflection("~/envs/app");
        world.set_env("PATH", format!("{}/envs/app/bin:/usr/bin:/bin", text(&world.home)));
        passes_as_it_does_outside(&world, "pytest -q", 400);
    }

    #[test]
    #[ignore]
    fn zod_passes_vitest() {
        let mut world = project("npm");
        world.set_env("PATH", env::var_os("PATH").unwrap());
        // The suite of zod's version 3 interface, in one worker so that it loads once.
        let suite =
            "npx --offline vitest run --no-isolate --maxWorkers=1 --testTimeout=60000 src/v3/";
        passes_as_it_does_outside(&world, suite, 500);
    }

    #[test]
    #[ignore]
    fn a_loop_on_inflection_is_not_accepted_until_a_planted_bug_is_mended() {
        let world = inflection(".venv");
        let right = "word.replace('_', '-')";
        let wrong = "word.replace('_', '+')";
        let source = world.read("inflection/__init__.py");
        assert!(source.contains(right));
        world.write("inflection/__init__.py", source.replace(right, wrong));

        // Scripted: the Tester always reports success, and the Developer waits for loop 2.
        let priority =
            json!({"title": "dasherize", "instructions": "mend", "done_when": "tests pass"});
        let plan = json!({"objective": "pass", "priorities": [priority], "preserve": [], "acceptance": ["pass"]});
        let record = json!({"type": "command", "run": ".venv/bin/pytest -q -k ordinal", "observation": "ok"});
        let claim = json!({"claim_id": "ordinals", "claim": "ordinals work", "execution_records": [record]});
        let claims = json!({"verified_records": [claim], "gap_records": []});
        let agent = format!(
            r#"cat >/dev/null
            case $COLDROOM_ROLE in
            planner) echo '{plan}';;
            tester) echo '{claims}';;
            developer)
                [ $COLDROOM_LOOP = 1 ] || sed -i "s/'_', '+'/'_', '-'/" inflection/__init__.py
                echo '{{"summary": "done"}}';;
            esac"#
        );
        world.write("SPEC.md", "The tests pass.\n");
        world.write(
            "coldroom.toml",
            format!(
                "spec = 'SPEC.md'\nloops = 2\n[agent]\nharness = 'command'\ncommand = {}\n\
                 [[checks]]\nid = 'tests'\nrun = '.venv/bin/pytest -q'\n",
                json!(["sh", "-ec", agent])
            ),
        );
        let run = world.cli(&["loop", "--json"]).exits(0).json();
        assert_eq!([0, 1].map(|index| &run["loops"][index]["accepted"]), [false, true]);
        assert_eq!(world.read("inflection/__init__.py"), source);
    }
}
