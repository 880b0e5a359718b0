//! The timeline in the formats of other tools. `formats-4.tar.gz` has every kind of event.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::timeline::Timeline;
use crate::released::unpacked;
use crate::world::{DEVELOPER, World, checkout, soon, text, tool};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

const OK: &str = "200 OK\r\n\r\n";

/// Gives the head and the body of each request. The first ones get `answers`, and the rest 200.
///
/// By "OTLP/HTTP" in <https://opentelemetry.io/docs/specs/otlp/>.
fn collector(world: &mut World, answers: &'static [&str]) -> mpsc::Receiver<(String, Vec<u8>)> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set_env(ENDPOINT, format!("http://{}/base/", listener.local_addr().unwrap()));
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (client, number) in listener.incoming().flatten().zip(0..) {
            let mut client = BufReader::new(client);
            let mut head = String::new();
            while client.read_line(&mut head).unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            client.read_exact(&mut body).unwrap();
            let answer = *answers.get(number).unwrap_or(&OK);
            write!(client.get_mut(), "HTTP/1.0 {answer}").unwrap();
            _ = sender.send((head, if answer == OK { body } else { Vec::new() }));
        }
    });
    requests
}

#[test]
fn a_collector_that_never_answers_holds_up_no_run_and_the_trace_can_be_sent_later() {
    let mut world = World::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set_env(ENDPOINT, format!("http://{}", silent.local_addr().unwrap()));
    // Longer than the world's patience.
    world.set_env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000");
    world.sh(DEVELOPER, &["--trace"], "ls");
    drop((silent.accept().unwrap(), silent));
    let log = |world: &World| world.host("cat $COLDROOM_STORE/runs/*/export.log 2>&- || :");
    assert!(soon(|| log(&world).contains("--export")));
    assert_eq!(Timeline::of(&world).all("exec").len(), 2);
    world.cli(&["verify", "last"]).ok();

    let requests = collector(&mut world, &["400 No\r\n\r\n"]);
    world.cli(&["audit", "last", "--export"]).exits(125).says("400");
    world.cli(&["audit", "last", "--export"]).ok();
    assert!(requests.iter().any(|(_, body)| String::from_utf8_lossy(&body).contains("exec ls")));
    assert_eq!(log(&world), "");
}

/// The protobuf is that of `trace_service.proto` in open-telemetry/opentelemetry-proto.
#[test]
fn a_good_status_is_no_success_with_rejected_spans_or_a_web_page() {
    let mut world = World::new();
    world.sh(DEVELOPER, &["--trace"], ":");
    let _requests = collector(
        &mut world,
        &[
            "200 OK\r\n\r\n\n\x07\x08\x02\x12\x03old",
            "200 OK\r\n\r\n{\"partialSuccess\": {\"rejectedSpans\": \"3\"}}",
            "200 OK\r\nContent-Type: text/html\r\n\r\nPlease <b>log in</b>",
            "200 OK\r\n\r\n\n<!doctype html>",
            "200 OK\r\n\r\n\n\x06\x12\x04hint",
            "200 OK\r\n\r\n{\"partialSuccess\": {}}",
            "200 OK\r\nContent-Type: text/html\r\n\r\nOK",
        ],
    );
    let export = || world.cli(&["audit", "last", "--export"]);
    for words in ["rejected 2 of the spans: old", "rejected 3", "web page", "web page"] {
        export().exits(125).says(words);
    }
    (0..3).for_each(|_| _ = export().ok());
}

#[test]
fn a_refused_request_stops_no_later_one_and_is_logged() {
    let mut world = World::new();
    let requests = collector(&mut world, &["500 Oops\r\n\r\n"]);
    let running = world.spawn(&mut world.sandbox(DEVELOPER, &["--trace"], "ls; read _; id"));
    let next = || requests.recv_timeout(world.patience).unwrap().1;
    next();
    running.finish("\n").ok();
    while !String::from_utf8_lossy(&next()).contains("exec id") {}
    assert!(soon(|| world.host("cat $COLDROOM_STORE/runs/*/export.log 2>&- || :").contains("500")));
}

#[test]
fn a_collector_gets_the_wait_that_it_asks_for_and_nothing_meant_for_another_exporter() {
    let mut world = World::new();
    world.sh(DEVELOPER, &["--trace"], ":");
    let _requests = collector(&mut world, &["429 Later\r\nRetry-After: 2\r\n\r\n"]);
    world.set_env("OTEL_TRACES_EXPORTER", "console");
    world.cli(&["audit", "last", "--export"]).exits(125).says("turned off");
    world.set_env("OTEL_TRACES_EXPORTER", "console, otlp");
    let start = std::time::Instant::now();
    world.cli(&["audit", "last", "--export"]).ok();
    // Load can only make it longer.
    assert!(start.elapsed().as_secs() >= 2);
}

#[test]
fn the_last_runs_page_is_the_newest_and_any_other_choice_is_named() {
    let world = World::new();
    world.cli(&["run", "--checkpoint", "--", "true"]).ok();
    assert_eq!(world.cli(&["report", "last"]).exits(0).stderr, "");
    world.cli(&["qa", "--trace", "--", "true", "newest"]).ok();
    assert!(world.cli(&["report", "last", "--html", "-"]).ok().contains("true newest"));
    world.cli(&["report", "last"]).exits(0).says("-run-").says("the store's newest is");

    let world = unpacked("formats-3.tar.gz");
    world.cli(&["qa", "-w", "src", "--", "true"]).ok();
    world.cli(&["report", "last", "--html", "-"]).exits(0).says("-loop-");
}

#[test]
fn a_collector_that_cannot_be_used_is_a_warning_that_quotes_no_value() {
    for (name, value, words) in [
        (ENDPOINT, "made-up.test:4318", "not an http"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "not over gRPC"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "made-up key", "NAME=VALUE"),
    ] {
        let mut world = World::new();
        world.set_env(ENDPOINT, "http://127.0.0.1:1");
        world.set_env(name, value);
        let done = world.cli(&["run", "--trace", "--", "true"]);
        assert!(!done.exits(0).says("not exported").says(words).stderr.contains("made-up"));
        assert_eq!(world.cli(&["run", "--", "true"]).stderr, "");
    }
}

#[test]
fn a_page_leads_from_a_violation_to_its_tool_call_and_its_prompt() {
    let world = unpacked("formats-4.tar.gz");
    let page = world.cli(&["report", "agent", "--html", "-"]).ok();
    let item = page
        .lines()
        .find(|line| line.starts_with("<li>") && line.contains("DENIED write"))
        .unwrap();
    let rows = item.split("href=\"#").skip(1).map(|rest| {
        let id = format!("id=\"{}\"", rest.split('"').next().unwrap());
        page.lines().find(|line| line.contains(&id)).unwrap()
    });
    let [violation, call, prompt] = rows.collect::<Vec<_>>()[..] else { panic!("{item}") };
    assert!(
        violation.contains("DENIED") && call.contains("tool Bash") && prompt.contains("Tidy up.")
    );
}

mod needs_standards {
    use super::*;

    #[track_caller]
    fn checked(world: &World, arguments: &[&str], input: impl AsRef<[u8]>) -> Value {
        let mut python = world.command(tool("standards").join("bin/python"));
        python.args(["-c", include_str!("standards.py")]).args(arguments);
        world.run(&mut python, input).exits(0).json()
    }

    fn kinds(list: &Value) -> Vec<String> {
        let mut kinds: Vec<String> =
            list.as_array().unwrap().iter().map(Value::to_string).collect();
        kinds.sort();
        kinds.dedup();
        kinds
    }

    #[test]
    #[ignore]
    fn every_kind_of_event_fits_ocsf_and_the_timelines_own_schema() {
        let world = unpacked("formats-4.tar.gz");
        let types = checked(&world, &["ocsf"], world.cli(&["audit", "--format", "ocsf"]).ok());
        let expected = "100102 100103 100304 100701 100702 300403 400101 400102 400105 600203 600204 600399 99";
        assert_eq!(kinds(&types).join(" "), expected);

        let schema = checkout().join("schemas/timeline.json");
        let lines = world.cli(&["audit", "--timeline", "--json"]).ok();
        assert_eq!(kinds(&checked(&world, &["timeline", text(&schema)], lines)).len(), 14);

        let old = unpacked("formats-1.tar.gz");
        assert_ne!(
            checked(&old, &["ocsf"], old.cli(&["audit", "--format", "ocsf"]).ok()),
            json!([])
        );
    }

    #[test]
    #[ignore]
    fn the_spans_of_an_agent_decode_and_have_the_conventions_names() {
        let world = unpacked("formats-4.tar.gz");
        let bytes = world.coldroom(&["audit", "--format", "otlp"]).output().unwrap().stdout;
        let spans = checked(&world, &["otlp"], &bytes);
        let named =
            |name: &str| spans.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        let chat = named("chat scripted");
        assert_eq!(
            (&chat["parent"], &chat["gen_ai.usage.input_tokens"]),
            (&json!("invoke_agent developer"), &json!(700))
        );
        assert_eq!(named("execute_tool Bash")["gen_ai.tool.call.id"], "call_0");
        assert_eq!(named("exec bash")["parent"], "execute_tool Bash");
        assert_eq!(named("denied write")["failed"], true);
        assert!(!String::from_utf8_lossy(&bytes).contains("Tidy up."));
    }

    #[test]
    #[ignore]
    fn a_busy_collector_gets_every_span_once_even_of_a_run_that_is_killed() {
        let mut world = World::new();
        let requests = collector(&mut world, &["503 Busy\r\n\r\n"]);
        world.set_env("OTEL_EXPORTER_OTLP_HEADERS", "x-team = one, authorization=Basic%20a+b==");
        world.set_env("OTEL_SERVICE_NAME", "agents");
        let script = "ls >/dev/null; /bin/true; echo; read _";
        let mut running = world.spawn(&mut world.sandbox(DEVELOPER, &["--trace"], script));
        running.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let next = || requests.recv_timeout(world.patience).unwrap();
        let (head, _) = next();
        for line in [
            "POST /base/v1/traces ",
            "x-team: one",
            "authorization: Basic a+b==",
            "application/x-protobuf",
        ] {
            assert!(head.contains(line), "{head}");
        }
        running.signal(rustix::process::Signal::KILL);
        let mut sent = Vec::new();
        while !String::from_utf8_lossy(&sent).contains("sandbox developer") {
            sent.extend(next().1);
        }
        let spans = checked(&world, &["otlp"], sent);
        assert_eq!(
            (spans.as_array().unwrap().len(), &spans[0]["service.name"]),
            (4, &json!("agents"))
        );
    }

    /// The script is the one that the manual gives.
    #[test]
    #[ignore]
    fn in_totos_library_verifies_a_receipt_and_no_changed_one() {
        let mut world = World::new();
        let (_, section) =
            include_str!("../../../docs/receipts.md").split_once("in-toto's library").unwrap();
        let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
        world.cli(&["qa", "--receipt", "receipt.json", "--", "true"]).ok();
        world.write("coldroom.pub", world.cli(&["key"]).stdout);
        world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", text(&tool("standards"))));
        assert_eq!(world.host(script), "verified");
        world.write(
            "receipt.json",
            world.read("receipt.json").replacen(r#""payload":"e"#, r#""payload":"f"#, 1),
        );
        world
            .run(world.command("sh").args(["-ec", script]), "")
            .exits(1)
            .says("SignatureVerificationError");
    }
}
