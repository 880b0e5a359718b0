//! Hidden means hidden, and a score is never guessed.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use super::{GRADE, configure, eval, out, rewards, task, world};
use crate::world::{CANARY, text};

#[test]
fn no_role_sees_tests_solutions_or_history_even_under_a_grant() {
    let world = world(1, "ro = ['.']");
    let dir = task(&world, "a", "42", "pass");
    let granted = text(&world.workspace);
    world.write(task(&world, "unchosen", "0", "pass").join("solution/solve.sh"), "hidden-words");
    for history in [".git/packed", "tasks/a/environment/.git/packed", "control"] {
        world.write(history, "hidden-words");
    }
    let look = format!("grep -rsl 'hidden-word[s]' {granted} /app /tests /logs >seen; pwd >>seen");
    world.write(dir.join("environment/develop.sh"), look);
    let summary = eval(&world, "hoh", &["--task", "a"]).exits(0).json();
    let candidate = summary["results"][0]["loops"][0]["candidate"].as_str().unwrap();
    world.cli(&["checkout", candidate, "copy"]).ok();
    assert_eq!(world.read("copy/seen"), format!("{granted}/control\n/app\n"));
}

#[test]
fn a_results_folder_that_the_roles_could_read_is_refused() {
    let world = world(1, "ro = ['.']");
    task(&world, "a", "42", "pass");
    world.cli(&["eval", "tasks", "--out", "results"]).exits(125).says("could read the scores");
}

#[test]
fn each_score_has_a_receipt_and_the_graders_changes_are_thrown_away() {
    let world = world(2, "");
    let script = format!("{GRADE}test ! -e /app/mark -a ! -e /tests/mark || rm /logs/verifier/*\n");
    world.write(
        task(&world, "a", "42 42", "").join("tests/test.sh"),
        script + "touch mark /tests/mark",
    );
    let done = eval(&world, "continuation", &[]);
    assert_eq!(rewards(&done), json!([[1.0, 1.0]]));
    let second = &done.json()["results"][0]["loops"][1];
    let receipt = out(&world).join(second["file"].as_str().unwrap());
    let key = receipt.with_file_name("key.pem");
    let checked = world.cli(&["verify", text(&receipt), "--key", text(&key), "--json"]);
    let statement = &checked.exits(0).json()["statement"];
    assert_eq!(statement["predicate"]["reward"], 1.0);
    let subject = statement["subject"][0]["digest"]["sha256"].as_str().unwrap();
    assert_eq!(second["candidate"], format!("sha256:{subject}"));
}

#[test]
fn the_grader_is_a_role_that_records_name_and_users_cannot_choose() {
    let world = world(1, "[grader]\nrole = 'tester'");
    let script = format!("{GRADE}touch /usr/denied; touch written");
    world.write(task(&world, "a", "42", "").join("tests/test.sh"), script);
    let summary = eval(&world, "vanilla", &[]).exits(0).json();
    let receipt = out(&world).join(summary["results"][0]["loops"][0]["file"].as_str().unwrap());
    let checked = world.cli(&["verify", text(&receipt), "--json"]).json();
    let predicate = &checked["statement"]["predicate"];
    assert_eq!(predicate["policy"]["role"], "grader");
    assert_eq!(predicate["report"]["role"], "grader");
    assert_eq!(predicate["report"]["outcome"]["code"], 0);
    assert!(world.cli(&["audit", "--role", "grader"]).ok().contains("/usr/denied"));

    let choices = "`grader` is not one of: planner, developer, tester";
    world.cli(&["run", "--role", "grader", "true"]).exits(2).says(choices);
    world.write("grader.toml", "role = 'grader'");
    world.cli(&["run", "--policy", "grader.toml", "true"]).exits(125).says(choices);
    let sandbox = coldroom::Sandbox::new(coldroom::Role::Grader, &world.workspace);
    let store = coldroom::Store::open(&world.store).unwrap();
    let refusal = sandbox.store(&store).command(["true"]).run().unwrap_err();
    assert_eq!(refusal.kind(), coldroom::ErrorKind::Refused);

    configure(&world, 1, "[grader]\nbuild = 'make'");
    eval(&world, "vanilla", &[]).exits(125).says("`[grader]` takes no");
}

#[test]
fn a_missing_linked_or_late_reward_is_a_failure_and_not_a_zero() {
    let world = world(1, "");
    let one = world.write(world.root.join("one"), "1");
    for (name, script) in [
        ("late", "echo 1 >/logs/verifier/reward.txt; sleep 60".into()),
        ("linked", format!("ln -s {} /logs/verifier/reward.txt", text(&one))),
        ("missing", "true".into()),
    ] {
        world.write(task(&world, name, "42", "").join("tests/test.sh"), script);
    }
    world.write("tasks/late/task.toml", "verifier.timeout_sec = 0.5");
    let done = eval(&world, "vanilla", &["--retries", "0"]);
    done.exits(125).says("timed out").says("is not a file").says("wrote no /logs/verifier/reward");
    let summary = done.json();
    assert_eq!((&summary["results"], &summary["arms"]), (&json!([]), &json!([])));
    assert_eq!(summary["failures"].as_array().unwrap().len(), 3);
}

#[test]
fn only_the_grader_gets_its_judge_and_key_and_a_failed_judge_is_asked_again() {
    let judge = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = judge.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        ["503 Busy\r\n\r\n", "200 OK\r\n\r\n0.5"].map(|answer| {
            let mut client = judge.accept().unwrap().0;
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap();
            client.write_all(format!("HTTP/1.0 {answer}").as_bytes()).unwrap();
            String::from_utf8_lossy(&request[..length]).lines().next().unwrap().to_owned()
        })
    });
    let world = world(1, &format!("[grader]\nhost_ports = [{port}]"));
    let dir = task(&world, "a", "42", "");
    let ask = format!("curl -fs 127.0.0.1:{port}/$KEY");
    world.write(dir.join("task.toml"), "verifier.env.KEY = '${HOST_SECRET}'");
    world.write(dir.join("tests/test.sh"), format!("{ask}$(cat key) >/logs/verifier/reward.txt"));
    world.write(dir.join("environment/develop.sh"), format!("echo $KEY >key; {ask}role; true"));

    eval(&world, "vanilla", &[]).exits(125).says("read the variable HOST_SECRET");
    let done = eval(&world, "vanilla", &["--trust"]);
    assert_eq!(rewards(done.says("is tried again")), json!([[0.5]]));
    assert_eq!(server.join().unwrap(), ["GET /made-up-secret HTTP/1.1"; 2]);
    assert_eq!(world.host("ls $COLDROOM_STORE/runs | grep -c loop"), "1");
}

#[test]
fn an_ordinary_loop_is_scored_by_hidden_tests_that_replace_the_developers() {
    let world = world(2, "ro = ['../hidden']\n[grader]\ntests = '../hidden'\nat = 'checks/own'");
    let outside = text(world.canary.parent().unwrap());
    world.write("../hidden/test.sh", "sh checks/own/canary >/logs/verifier/reward.txt");
    world.write("../hidden/canary", "grep -cx 42 answer");
    world.write("SPEC.md", "Answer.");
    world.host("rm src/calc.py");
    world.write("answers", "41 42");
    world.write("verdicts", "pass pass");
    let plant = "rm -rf checks; mkdir -p checks/own; echo 'echo 7' >checks/own/canary";
    let link = format!("[ $COLDROOM_LOOP = 1 ] || {{ rm -r checks; ln -s {outside} checks; }}");
    world.write("develop.sh", format!("cat ../hidden/* >seen; {plant}; {link}"));
    assert_eq!(world.cli(&["loop", "--json"]).exits(0).json()["rewards"], json!([0.0, 1.0]));
    assert_eq!((world.read("seen"), world.read(&world.canary)), (String::new(), CANARY.into()));
    assert_eq!(world.host(&format!("ls {outside}")), "canary");

    configure(&world, 1, "[grader]\ntests = 'src'");
    world.cli(&["loop"]).exits(125).says("overlap the workspace");
}
