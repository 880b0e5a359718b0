//! A model server that fails. Each case ends, and names its cause.

use std::time::Duration;

use super::*;

for_each_cli!(a_rejected_key_stops_the_run_at_once: codex claude pi);
for_each_cli!(half_a_reply_is_never_an_answer: codex claude opencode pi gemini);
for_each_cli!(a_lasting_outage_is_named_and_gives_no_verdict: codex claude pi);
for_each_cli!(a_passing_outage_costs_only_time: codex claude pi);
for_each_cli!(an_agent_that_never_finishes_meets_the_request_limit: claude);

/// Runs a loop whose every request meets `step`, and gives the number of requests.
#[track_caller]
fn stops(cli: &str, step: Step, keys: &str, cause: &str) -> usize {
    let model = Model::start(move |_| vec![step.clone()]);
    let done = run_loop(&project(cli, &model, keys));
    done.exits(125).says(cause);
    assert!(!done.stderr.contains(KEY));
    assert!(model.requests().iter().all(|request| request.role() == PLANNER));
    model.requests().len()
}

fn a_rejected_key_stops_the_run_at_once(cli: &str) {
    // A server may quote the key.
    assert_eq!(stops(cli, Step::Refuse(401, "", KEY), "", "answered 401"), 1);
}

fn half_a_reply_is_never_an_answer(cli: &str) {
    assert_eq!(stops(cli, Step::EndEarly, "retries = 1", "ended early"), 2);
}

fn a_lasting_outage_is_named_and_gives_no_verdict(cli: &str) {
    for (step, keys, cause) in [
        (Step::Refuse(429, "", "rate_limit_error"), "retries = 1", "answered 429"),
        (Step::Refuse(500, "", "api_error"), "retries = 0", "answered 500"),
        (Step::Cut, "retries = 0", "cut off"),
        (Step::Stall, "retries = 0\nstall_timeout = '1s'", "stalled"),
    ] {
        assert!((1..=2).contains(&stops(cli, step, keys, cause)), "{cause}");
    }
}

fn a_passing_outage_costs_only_time(cli: &str) {
    let model = Model::start(|role| match role {
        PLANNER => vec![Step::Refuse(429, "retry-after: 2\r\n", "rate_limit_error"), answer(role)],
        DEVELOPER => vec![Step::Refuse(500, "", "api_error"), answer(role)],
        _ => vec![Step::Cut, answer(role)],
    });
    run_loop(&project(cli, &model, "")).exits(0).says("retry 1 of 6 in 2s").says("cut off");
    let requests = model.requests();
    assert_eq!(requests.len(), 6);
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
}

fn an_agent_that_never_finishes_meets_the_request_limit(cli: &str) {
    let model = Model::start(|_| vec![Step::Shell("true".into())]);
    let done = single::ask(&world_with_clis(), cli, &model, &["--max-requests", "3"]);
    done.exits(124).says("request limit");
    assert_eq!(model.requests().len(), 3);
}

/// This agent gives up at the first broken reply, so the whole call is made again.
#[test]
fn a_command_agent_rides_out_a_passing_outage() {
    a_passing_outage_costs_only_time("command");
}

#[test]
fn what_waiting_cannot_mend_is_not_retried() {
    for (step, cause) in [
        (Step::Refuse(429, "", "insufficient_quota"), "add credit"),
        (Step::Refuse(429, "retry-after: 86400\r\n", "rate_limit_error"), "a wait of 1day"),
        (Step::Refuse(404, "", "model_not_found"), "model_not_found"),
    ] {
        assert_eq!(stops("command", step, "", cause), 1);
    }
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let model = Model::start(|role| vec![answer(role)]);
    let world = project("command", &model, "retries = 0");
    let config = world.read("coldroom.toml");
    world.write("coldroom.toml", config.replace("http://", "https://"));
    let port = model.port;
    drop(model);
    assert!(world::soon(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_err()));
    run_loop(&world).exits(125).says("cannot be reached: https://127.0.0.1:");
}

#[test]
fn a_missing_key_or_cli_is_named_before_any_call() {
    let model = Model::start(|role| vec![answer(role)]);
    let mut world = project("codex", &model, "");
    // The Developer could have put this one there.
    write_program(&world, "bin/codex", "true");
    world.set_env("PATH", world.workspace.join("bin"));
    run_loop(&world).exits(125).says("codex is not on PATH").says("@openai/codex");
    world.set_env("MODEL_KEY", "");
    run_loop(&world).exits(125).says("MODEL_KEY is not set");
    assert_eq!(model.requests().len(), 0);
}
