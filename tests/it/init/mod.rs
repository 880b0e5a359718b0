//! `coldroom init`, and the projects in examples/.

mod stale;

use crate::world::{TESTER, World, checkout, fixtures, text};

fn config(world: &World) -> toml::Table {
    world.read("coldroom.toml").parse().unwrap()
}

fn checks(world: &World) -> Vec<String> {
    let checks = config(world).remove("checks").and_then(|it| it.as_array().cloned());
    checks.iter().flatten().map(|check| check["run"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn dry_run(world: &World) {
    let preview = world.cli(&["loop", "--dry-run", "--json"]).exits(0).json();
    let title = world.host("head -1 SPEC.md");
    assert!(preview["roles"][2]["prompt"].as_str().unwrap().contains(&title));
}

#[test]
fn the_proposals_follow_the_project_and_the_loop_accepts_them() {
    let django = "echo \"os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'site.dev')\" >";
    let venv = "python3 -m venv --without-pip";
    let install = "cd */lib/*/site-packages; mkdir";
    for (files, expected) in [
        ("true", &[][..]),
        (
            "touch Cargo.toml setup.py; echo {} > package.json",
            &["cargo test --offline", "python3 -m unittest"],
        ),
        ("echo pytest > requirements.txt; mkdir -p tests/acceptance", &["python3 -m pytest"]),
        (&format!("echo pytest > setup.py; {venv} 'my env'"), &["'my env/bin/python' -m unittest"]),
        (&format!("touch setup.py; {venv} py; {install} pytest"), &["py/bin/python -m pytest"]),
        ("touch setup.py; echo 'def test_a(): pass' > test_a.py", &["python3 -m pytest"]),
        (
            &format!("{django} manage.py; {venv} .venv"),
            &[".venv/bin/python manage.py test --noinput"],
        ),
        (
            &format!("mkdir web; {django} web/manage.py; {venv} env; {install} pytest"),
            &["cd ./web && ../env/bin/python manage.py test --noinput"],
        ),
        (
            &format!("{django} manage.py; {venv} env; {install} pytest pytest_django"),
            &["DJANGO_SETTINGS_MODULE=site.dev env/bin/python -m pytest"],
        ),
        (r#"printf '\357\273\277{"scripts": {"test": "jest"}}' > package.json"#, &["npm test"]),
        (
            r#"echo '{"scripts": {"pretest": "npm run lint", "lint": "x", "test": "xo && c8 ava"}}' > package.json"#,
            &["npm exec --offline -c ava"],
        ),
        (r#"echo '{"scripts": {"test": "eslint ."}}' > package.json"#, &[]),
        (r"printf 'test: lint\r\n\t./run\r\nlint:\r\n' > Makefile", &["make test -o lint"]),
        (r"printf 'A = $(A) $(A) $(shell touch ran)\ntest: $(A)\n' > Makefile", &["make test"]),
    ] {
        let world = World::new();
        world.host(&format!("rm -r src; {files}"));
        let done = world.cli(&["init"]);
        assert_eq!(done.exits(0).stderr.contains("no test command"), expected.is_empty());
        assert_eq!(checks(&world), expected);
        world.host("test ! -e ran");
        dry_run(&world);
    }
}

#[test]
fn the_commented_keys_are_valid_too() {
    let world = World::new();
    world.cli(&["init"]).ok();
    world.host(r"git init -q; mkdir -p tests/acceptance; sed -Ei 's/^# ([a-z_]+ = |\[\S*\]$)/\1/' coldroom.toml");
    assert_eq!(checks(&world), ["./run-tests"]);
    dry_run(&world);
}

#[test]
fn the_agent_is_one_on_path_and_preferably_one_with_a_key() {
    let mut world = World::new();
    let bin = world.root.join("bin");
    world.set_env("PATH", bin.clone());
    let choice = |world: &World| {
        _ = std::fs::remove_file(world.workspace.join("coldroom.toml"));
        let warned = world.cli(&["init"]).exits(0).stderr.contains("no agent CLI");
        (config(world)["agent"]["harness"].as_str().unwrap().to_owned(), warned)
    };
    assert_eq!(choice(&world), ("codex".into(), true));
    world.write(bin.join("pi"), "");
    world.write(bin.join("claude"), "");
    assert_eq!(choice(&world), ("claude".into(), false));
    world.set_env("OPENAI_API_KEY", "made-up");
    assert_eq!(choice(&world), ("pi".into(), false));
}

#[test]
fn nothing_is_overwritten_or_written_through_a_link() {
    let world = World::new();
    world.write("SPEC.md", "mine");
    world.host("ln -s ../outside/new coldroom.toml");
    world.cli(&["init"]).exits(125).says("exists already");
    world.host("test ! -e ../outside/new; rm coldroom.toml");
    assert_eq!(world.cli(&["init"]).ok(), "wrote coldroom.toml");
    world.write("coldroom.toml", "edited");
    world.cli(&["init"]).exits(125);
    assert_eq!(world.host("cat SPEC.md coldroom.toml"), "mineedited");
}

/// Its checks must fail as it is shipped, pass once it is solved, and fail with a bug planted.
fn try_example(name: &str, plant_bug: &str) {
    let world = World::new();
    let copy =
        |from: std::path::PathBuf| world.host(&format!("cp -r {}/. .", text(&from.join(name))));
    copy(checkout().join("examples"));
    dry_run(&world);
    let passes = || checks(&world).iter().all(|check| world.can(TESTER, &[], check));
    assert!(!passes());
    copy(fixtures().join("examples"));
    assert!(passes());
    world.host(plant_bug);
    assert!(!passes());
}

#[test]
fn the_command_line_example_tells_a_solution_from_none() {
    try_example("todo", "sed -i 's/items, 1/items, 0/' todo.py");
}

mod needs_godot {
    #[test]
    #[ignore]
    fn the_game_example_tells_a_solution_from_none() {
        super::try_example("snake", "sed -i 's/score += 1/self.missing += 1/' Main.gd");
    }
}

#[test]
fn a_spec_that_was_never_filled_in_is_warned_of() {
    let world = World::new();
    world.host("rm -f SPEC.md");
    world.cli(&["init"]).exits(0);
    let warns = || world.cli(&["loop", "--dry-run"]).stderr.contains("still the empty form");
    assert!(warns());
    world.write("SPEC.md", "A calculator.\n");
    assert!(!warns());
}
