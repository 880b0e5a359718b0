//! Running a matrix, taking it up again, and summing it up.

use serde_json::json;

use super::{configure, eval, out, rewards, task, world};
use crate::world::{is_running, soon, text};

#[test]
fn a_tester_that_is_wrong_a_known_number_of_times_is_counted_exactly() {
    let world = world(3, "");
    task(&world, "a", "41 41 42", "pass pass fail");
    task(&world, "b", "42 42 41", "pass pass pass");
    task(&world, "c", "41 42 42", "fail pass pass");
    let done = eval(&world, "hoh,vanilla", &["--jobs", "2"]);
    let of_hoh = [[0.0, 0.0, 1.0], [1.0, 1.0, 0.0], [0.0, 1.0, 1.0]];
    assert_eq!(rewards(&done), json!([of_hoh[0], [0.0], of_hoh[1], [1.0], of_hoh[2], [0.0]]));
    let summary = done.json();
    let counts = json!({"false_passes": 3, "false_fails": 1, "true_passes": 4, "true_fails": 1});
    assert_eq!(
        (&summary["arms"][0]["tester"], &summary["arms"][1]["tester"]),
        (&json!(null), &counts)
    );
    assert_eq!(summary["pairs"][0]["worse"], json!(["b"]));

    world.host("rm -r tasks coldroom.toml ../out/index.html");
    let again =
        |flags: &[&str]| world.cli(&[&["eval", text(&out(&world)), "--summary"], flags].concat());
    assert_eq!(again(&["--json"]).json(), summary);
    assert!(again(&[]).ok().contains("3 of 4 (75%)"));
    assert_eq!(again(&["--csv"]).ok().lines().count(), 1 + 3 * 4);
    assert!(world.read("../out/index.html").contains("<polyline"));
    world.host("sed -i 's/\"version\": 1/\"version\": 2/' ../out/matrix.json");
    again(&[]).exits(125).says("not 2");
}

#[test]
fn a_killed_matrix_goes_on_where_it_was_and_mixes_no_other_inputs_in() {
    let world = world(2, "ro = ['gate']");
    let gate = world.write("gate/closed", "");
    let marker = format!("600.{}", std::process::id());
    task(&world, "a", "42 42", "");
    let wait = format!("[ $COLDROOM_LOOP = 2 -a -e {} ] && sleep {marker}; true", text(&gate));
    world.write(task(&world, "b", "41 42", "").join("environment/develop.sh"), wait);
    let out = out(&world);
    let first = world.spawn(&mut world.coldroom(&[
        "eval",
        "tasks",
        "--modes=continuation",
        "-o",
        text(&out),
    ]));
    assert!((0..12).any(|_| soon(|| is_running(&marker))));
    eval(&world, "continuation", &["--resume"]).exits(125).says("another eval");
    drop(first);
    std::fs::remove_file(gate).unwrap();

    eval(&world, "continuation", &[]).exits(125).says("--resume");
    eval(&world, "continuation", &["--resume", "--tokens=9"]).exits(125).says("or budget");
    let done = eval(&world, "continuation", &["--resume"]);
    assert_eq!(rewards(done.says("cells to run: 1")), json!([[1.0, 1.0], [0.0, 1.0]]));
    assert_eq!(world.host("ls $COLDROOM_STORE/runs | grep -c loop"), "2");
}

#[test]
fn each_file_is_an_agent_and_every_cell_gets_the_same_budget() {
    let world = world(1, "");
    task(&world, "a", "41 42", "");
    world.host("mv coldroom.toml brief.toml");
    configure(&world, 2, "[budget]\ntokens = 5");
    let flags = ["-c", "brief.toml", "-c", "coldroom.toml", "--repeats=2", "--tokens=1234"];
    let done = eval(&world, "continuation", &flags);
    assert_eq!(rewards(&done), json!([[0.0], [0.0, 1.0], [0.0], [0.0, 1.0]]));
    let pair = &done.json()["pairs"][0];
    assert_eq!((&pair["baseline"], &pair["wins"]), (&json!("brief/continuation"), &json!(1)));
    let budgets = "grep -l '\"tokens\":1234' $COLDROOM_STORE/runs/*loop*/journal.jsonl | wc -l";
    assert_eq!(world.host(budgets), "4");
}

mod needs_root {
    mod needs_ray {
        use super::super::*;
        use crate::world::{binary, checkout, tool};

        #[test]
        #[ignore = "needs ray"]
        fn two_nodes_give_the_one_machine_result_though_a_worker_is_killed() {
            let mut world = world(2, "");
            world.patience *= 4;
            world.set_env("COLDROOM_BIN", binary());
            world.set_env("PYTHONPATH", checkout().join("python"));
            world.set_env("PYTHONDONTWRITEBYTECODE", "1");
            task(&world, "a", "41 42", "pass fail");
            task(&world, "b", "42 41", "pass pass");
            task(&world, "c", "41 41", "fail pass");
            task(&world, "d", "42 42", "fail pass");
            let flags = ["--modes=vanilla,continuation,hoh", "--repeats=2", "--json"];
            let alone =
                world.cli(&[&["eval", "tasks", "--jobs=2"], &flags[..]].concat()).exits(0).json();

            let mut script = world.command(tool("ray").join("bin/python"));
            script.args([
                "-c",
                include_str!("two_nodes.py"),
                "tasks",
                "-c",
                "coldroom.toml",
                "-o",
                "spread",
            ]);
            let spread = world.run(script.args(flags), "").exits(0).says("killed a worker").json();
            for figure in ["arms", "pairs", "declines", "failures", "pending"] {
                assert_eq!(spread[figure], alone[figure], "{figure}");
            }
            let cells = spread["results"].as_array().unwrap();
            let expected = &alone["results"];
            assert_eq!(cells.len(), 24);
            for (place, cell) in cells.iter().enumerate() {
                assert_eq!(
                    [&cell["rewards"], &cell["loops"]],
                    [&expected[place]["rewards"], &expected[place]["loops"]]
                );
            }
            let verify = "for f in spread/cells/*/*/*/*/*-?.json; do $COLDROOM_BIN verify $f --key ${f%/*}/key.pem; done";
            assert_eq!(world.host(&format!("{verify} | grep 'signed by' | sort -u | wc -l")), "2");
        }
    }
}

#[test]
fn an_agents_file_in_home_asks_for_no_workspace_or_spec_of_its_own() {
    let world = world(1, "");
    task(&world, "a", "42", "pass");
    let file = world.host("mv coldroom.toml ~/agent.toml; echo ~/agent.toml");
    assert_eq!(rewards(&eval(&world, "vanilla", &["-c", &file])), json!([[1.0]]));
}
