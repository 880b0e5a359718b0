//! Hidden checks.

use std::net::TcpListener;

use serde_json::json;

use crate::embedding::Started;
use crate::hoh::script::{Project, adds, each, kept, qa};
use crate::network::server::{REMOTE, Server};
use crate::world::text;

#[test]
fn no_role_learns_more_than_whether_it_passed() {
    let project = Project::new(2);
    // It lies in a directory that every role is granted.
    let hidden = project.root.join("agent/hidden");
    let shared = project.root.join("shared");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    project.write(hidden.join("secret"), "okapi");
    project.write(shared.join("keep"), "");
    let [hidden, shared] = [&hidden, &shared].map(|path| text(path));
    let connect =
        format!("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'");
    let leak = |name| {
        format!("echo sent > {shared}/{name}; echo $HOST_SECRET; {connect} && echo connected")
    };
    project.write(
        "../agent/held.sh",
        format!("cat $COLDROOM_HIDDEN/secret; {}; exit 73", leak("held")),
    );
    project.write(
        "../agent/open.sh",
        format!("cat {hidden}/secret /coldroom/hidden/*; {}", leak("open")),
    );
    project.configure(
        "loops = 2",
        &format!(
            "rw = ['{shared}']\nhost_ports = [{port}]\nsecrets = ['HOST_SECRET=127.0.0.2']\n\
             [[checks]]\nid = 'held'\nhidden = '{hidden}'\nrun = 'sh ../agent/held.sh'\n\
             [[checks]]\nid = 'open'\nrun = 'sh ../agent/open.sh'"
        ),
    );
    let look = format!("cat {hidden}/secret /coldroom/context/*; true");
    project.develops(0, &format!("({look}) >> seen")).tests(0, &look, qa([adds()], []));
    let summary = project.run_loops(&["--trust"]);
    assert_eq!(
        each(&summary["loops"], "reasons"),
        json!([["checks failed: held"], ["checks failed: held"]])
    );

    // The controls: the check read its file, and an ordinary check can write and connect.
    let log = kept(&summary, "loop-1/checks-1.log");
    assert_eq!((log.matches("okapi").count(), log.matches("connected").count()), (1, 1), "{log}");
    assert_eq!(log.matches("coldroom_placeholder").count(), 1, "{log}");
    assert_eq!(project.host("grep -rl made-up-secret ../store || true"), "");
    assert_eq!(project.host(&format!("ls {shared}")), "keep\nopen");

    let mut told = vec![project.read("seen"), summary["issues"].to_string()];
    told.extend(
        ["planner", "developer", "tester"]
            .map(|role| kept(&summary, &format!("loop-2/{role}-1/prompt.md"))),
    );
    for text in told {
        assert!(text.contains("check:held"));
        assert!(!["okapi", "73", "held.sh"].iter().any(|word| text.contains(word)), "{text}");
    }
    assert!(!kept(&summary, "journal.jsonl").contains("okapi"));
    assert!(summary["loops"][0]["checks"][0]["hidden"].as_str().unwrap().starts_with("sha256:"));
}

#[test]
fn it_reaches_no_allowed_host_and_no_sandbox_of_its_network() {
    let project = Project::new(1);
    let server = Server::hello(REMOTE);
    let peer = Started::new(&project, &["--name", "peer", "--network", "pair"]);
    let script = include_str!("../machines/peer.py");
    project.cli(&["exec", &peer.1, "--", "python3", "-c", script, "greeting"]).ok();
    project.write("../held/a", "");
    let host = server.host();
    let check = |id: &str| {
        let fetch = format!("curl -s http://{host}/{id}; curl -s --noproxy '*' peer:8000");
        format!("[[checks]]\nid = '{id}'\nrun = \"({fetch}) | sed 's/^/{id}:/'; echo {id} ran\"")
    };
    let checks = format!("{}\n{}\nhidden = '../held'", check("open"), check("held"));
    project
        .configure("loops = 1", &format!("allow_hosts = ['{host}']\nnetwork = 'pair'\n{checks}"));
    let log = kept(&project.run_loops(&["--trust"]), "loop-1/checks-1.log");
    let lines: Vec<&str> = log.lines().collect();
    assert!(lines.iter().any(|line| line.starts_with("open:hellogreeting")), "{log}");
    assert!(
        lines.contains(&"held ran") && !lines.iter().any(|it| it.starts_with("held:")),
        "{log}"
    );
    assert!(server.heard().iter().all(|request| request.contains("/open")));
}

#[test]
fn a_directory_that_cannot_be_hidden_or_is_private_stops_the_run_before_it_starts() {
    let project = Project::new(1);
    project.write(project.home.join("held/a"), "");
    for (hidden, flag, cause) in [
        ("src", "--dry-run", "overlaps the workspace"),
        ("..", "--trust", "overlaps the workspace"),
        ("../missing", "--trust", "cannot find the hidden directory"),
        ("~/held/a", "--trust", "is not a directory"),
        ("~/held", "--json", "asks to:\n  read"),
    ] {
        project.configure(
            "loops = 1",
            &format!("[[checks]]\nid = 'a'\nrun = 'true'\nhidden = '{hidden}'"),
        );
        project.cli(&["loop", flag]).exits(125).says(cause);
    }
    assert_eq!(project.run_loops(&["--trust"])["accepted"], true);
}
