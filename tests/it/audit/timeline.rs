//! What `--trace` records.

use std::io::{BufRead, BufReader};
use std::sync::Barrier;

use serde_json::{Value, json};

use crate::embedding::Started;
use crate::network::secrets::service::{CURL, Service, TOKEN};
use crate::network::server::{LOCAL, REMOTE, Server, reply};
use crate::world::{DEVELOPER, PLANNER, TESTER, World, binary, soon};

const TRACE: &[&str] = &["--trace"];

/// The last run's timeline.
pub struct Timeline(pub Vec<Value>);

impl Timeline {
    #[track_caller]
    pub fn of(world: &World) -> Self {
        let lines = world.cli(&["audit", "last", "--timeline", "--json"]).ok();
        Self(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn all(&self, event: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line["event"] == event).collect()
    }

    /// The one program that has this argument.
    #[track_caller]
    pub fn program(&self, word: &str) -> &Value {
        let has = |exec: &&Value| exec["argv"].as_array().unwrap().contains(&word.into());
        let found: Vec<&Value> = self.all("exec").into_iter().filter(has).collect();
        assert_eq!(found.len(), 1, "{word} in {:#?}", self.0);
        found[0]
    }

    /// The one event of a kind that is directly under `line`.
    #[track_caller]
    pub fn under(&self, line: &Value, event: &str) -> &Value {
        let mut found = self.all(event);
        found.retain(|it| it["under"] == line["id"] && it["sandbox_id"] == line["sandbox_id"]);
        assert_eq!(found.len(), 1, "{event} under {line} in {:#?}", self.0);
        found[0]
    }
}

/// The arguments of each program that strace has seen start, in the files `world.root/strace.*`.
pub fn seen_by_strace(world: &World) -> Vec<Vec<String>> {
    let word =
        |text: &str| String::from_utf8(hex::decode(text.replace("\\x", "")).unwrap()).unwrap();
    let log = world.host("cat ../strace.*");
    let calls = log.lines().filter(|line| line.starts_with("execve") && line.ends_with("= 0"));
    // For a user, init's memory is closed to strace too.
    let lists = calls.filter_map(|line| Some(line.split_once(" [")?.1.split_once(']')?.0));
    lists.map(|list| list.split('"').skip(1).step_by(2).map(word).collect()).collect()
}

pub fn under_strace(world: &World) -> std::process::Command {
    let mut command = world.command("strace");
    let flags = "-ff -qq -xx -s 65536 -e trace=execve,execveat -e signal=none -o ../strace";
    command.args(flags.split(' ')).arg(binary());
    command
}

#[test]
fn each_program_has_its_arguments_its_parent_and_its_end() {
    let world = World::new();
    world.write("bare.c", "void _start() { __builtin_trap(); }");
    world.host(
        "cc -static -nostdlib -o bare bare.c; echo '/bin/echo script' > plain; chmod +x plain",
    );
    let script = "cd src; (:; env ls 'two words' '') || :; ../bare no-libc || :; ../plain
        env absent 2>&- || :";
    world.sh(DEVELOPER, TRACE, script);
    let seen = Timeline::of(&world);
    let shell = seen.program(script);
    let [env, ls] = [1, 2].map(|index| seen.all("exec")[index]);
    assert_eq!(
        (&env["argv"], &ls["argv"]),
        (&json!(["env", "ls", "two words", ""]), &json!(["ls", "two words", ""]))
    );
    assert_eq!([&ls["pid"], &ls["under"], &ls["parent"]], [&env["pid"], &env["id"], &shell["pid"]]);
    assert_eq!(ls["cwd"], json!(world.workspace.join("src")));
    // Before Linux 6.15 a status is lost if the parent is the quicker.
    let exit = seen.under(ls, "exit");
    assert!(exit["code"] == 2 || exit["code"].is_null());
    assert!(seen.under(seen.program("no-libc"), "exit")["code"].is_null());
    // The kernel refused the file with no `#!`, and the shell then gave it to another shell.
    assert_eq!(seen.program("../plain")["argv"][0], "/bin/sh");
    assert_eq!(seen.program("absent")["argv"][0], "env");
}

#[test]
fn an_orphan_keeps_its_place_and_a_file_in_memory_is_a_program_too() {
    let world = World::new();
    let in_memory = "import os; f = os.memfd_create(\"m\"); os.write(f, open(\"/bin/sh\", \"rb\").read()); \
        os.execve(f, [\"unnamed\", \"-c\", \":\"], {})";
    let script = format!(
        "mkfifo /tmp/go /tmp/done; setsid -w sh -c '(read _ </tmp/go; exec tee /tmp/done </dev/null) &' leader
        echo >/tmp/go; cat </tmp/done; python3 -c '{in_memory}'"
    );
    world.sh(DEVELOPER, TRACE, &script);
    let seen = Timeline::of(&world);
    let leader = seen.all("exec").into_iter().rfind(|exec| exec["argv"][3] == "leader").unwrap();
    assert_eq!(seen.program("tee")["under"], leader["id"]);
    assert!(seen.program("unnamed")["path"].as_str().unwrap().starts_with("/memfd:m"));
}

#[test]
fn each_way_out_gives_the_host_the_bytes_and_the_program() {
    let world = World::new();
    let answer = |_: &str, client: &_| reply(client, "200 OK", &[b'x'; 50_000]);
    let [remote, local] = [REMOTE, LOCAL].map(|ip| Server::new(ip, answer));
    let flags = ["--trace", "--allow-host", &remote.host(), "--host-port", &local.port()];
    let ways = [
        ("proxied", "", &remote),
        ("tunnel", "-p", &remote),
        ("direct", "--noproxy '*'", &remote),
        ("bridged", "", &local),
    ];
    let curl = |(name, flags, server): &(&str, &str, &Server)| {
        format!("curl -sSf -o /dev/null -A {name} --data-binary @body {flags} {}\n", server.host())
    };
    world.write("body", [b'y'; 3000]);
    let script =
        ways.iter().map(curl).collect::<String>() + "! curl -sf -A refused http://absent.test";
    world.sh(DEVELOPER, &flags, &script);
    let seen = Timeline::of(&world);
    for (name, _, server) in ways {
        let connect = seen.under(seen.program(name), "connect");
        assert_eq!(connect["target"], server.host());
        let [sent, received] =
            ["sent", "received"].map(|key| seen.under(connect, "close")[key].as_u64().unwrap());
        let heard = server.heard().into_iter().find(|request| request.contains(name)).unwrap();
        assert_eq!((sent, received), (heard.len() as u64, 50_042), "{name}");
    }
    assert_eq!(seen.under(seen.program("refused"), "violation")["target"], "absent.test:80");
}

#[test]
fn a_granted_socket_and_a_published_port_are_connections_too() {
    let world = World::new();
    let path = world.root.join("outside/daemon");
    let _daemon = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let code = format!(
        "import socket; socket.socket(socket.AF_UNIX).connect({path:?})
server = socket.create_server(('', 8000)); print(flush=True); server.accept()[0].send(b'hello')"
    );
    let flags = ["--trace", "--socket", crate::world::text(&path), "--publish", "0:8000"];
    let sandbox = Started::new(&world, &flags);
    let mut exec =
        world.spawn(&mut world.coldroom(&["exec", &sandbox.1, "--", "python3", "-c", &code]));
    BufReader::new(exec.child.stdout.take().unwrap()).lines().next();
    let port = &crate::embedding::running(&world)[0]["published"][0]["host"];
    let outside = std::net::TcpStream::connect(format!("{LOCAL}:{port}")).unwrap();
    assert_eq!(std::io::read_to_string(outside).unwrap(), "hello");
    drop(sandbox);
    let seen = Timeline::of(&world);
    let [socket, published] = seen.all("connect")[..] else { panic!("{:#?}", seen.0) };
    assert_eq!((&socket["target"], &socket["under"]), (&json!(path), &seen.program(&code)["id"]));
    assert_eq!(
        (&published["inbound"], &seen.under(published, "close")["sent"]),
        (&json!(true), &json!(5))
    );
}

#[test]
fn connections_that_are_made_at_once_are_told_apart() {
    let world = World::new();
    let all_there = Barrier::new(12);
    let server = Server::new(LOCAL, move |request, client| {
        all_there.wait();
        reply(client, "200 OK", &vec![b'x'; request[5..9].parse().unwrap()]);
    });
    let urls = (1000..1012).map(|size| (size, format!("{}/{size}", server.host())));
    let script: String =
        urls.clone().map(|(_, url)| format!("curl -s -o /dev/null {url} &\n")).collect();
    world.sh(DEVELOPER, &["--trace", "--host-port", &server.port()], &(script + "wait"));
    let seen = Timeline::of(&world);
    for (size, url) in urls {
        assert_eq!(
            seen.under(seen.under(seen.program(&url), "connect"), "close")["received"],
            size + 41
        );
    }
}

#[test]
fn a_secret_is_named_where_it_is_used_and_masked_wherever_it_turns_up() {
    let service = Service::new();
    let world = &service.world;
    world.write("leaked", TOKEN);
    let script = format!(
        "{CURL} https://{}/path; for value in $(cat leaked) $OWN_TOKEN $PLAIN; do
        /bin/echo $value $(printf %s $value | base64 -w0); touch /usr/$value || curl -s http://$value.test; done",
        service.at.host
    );
    let variables = ["--env", "OWN_TOKEN=made-up-inside", "--env", "PLAIN=ordinary-value"];
    world.sh(
        DEVELOPER,
        &[&["--trace", "--secret", &service.rule()][..], &variables].concat(),
        &script,
    );
    let seen = Timeline::of(world);
    let used = seen.under(seen.program("-H"), "secret");
    assert_eq!(
        (&used["name"], &used["target"]),
        (&json!("TOKEN"), &json!(format!("GET https://{}/path", service.at.host)))
    );
    let search = |text: &str| world.host(&format!("grep -rliF {text} \"$COLDROOM_STORE\" | wc -l"));
    let encoded = world.host("base64 -w0 leaked");
    assert_eq!(
        [TOKEN, &encoded, "made-up-inside", "ordinary-value"].map(search),
        ["0", "0", "0", "3"]
    );
}

#[test]
fn what_a_program_chose_stays_text_in_every_view_and_is_cut_at_its_limit() {
    let world = World::new();
    let script = r#"word=$(printf '\033[2J\302\233\342\200\256\377\n<script>x'); touch "/usr/$word" || :
        /bin/echo "$word" $(seq 5000) >/dev/null"#;
    world.sh(DEVELOPER, TRACE, script);
    for view in [
        &["audit", "last", "--timeline"][..],
        &["audit", "last", "--timeline", "--follow"],
        &["audit", "last", "--timeline", "--json"],
        &["audit", "last", "--format", "ocsf"],
        &["report", "last", "--html", "-"],
    ] {
        let shown = world.cli(view).ok();
        assert!(
            shown.contains("script") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{view:?}"
        );
        assert!(view[0] == "audit" || !shown.contains("<script"));
    }
    let seen = Timeline::of(&world);
    let echo = seen.program("/bin/echo");
    assert!(echo["cut"] == true && echo["argv"].as_array().unwrap().len() < 2000);
}

#[test]
fn those_who_read_violations_get_nothing_else_and_an_untraced_run_has_only_those() {
    let world = World::new();
    world.sh(PLANNER, TRACE, "! touch a; ! touch a");
    let listed = world.cli(&["audit", "last", "--json"]).json();
    assert_eq!((&listed["count"], &listed["event"]), (&json!(2), &Value::Null));
    assert_eq!(Timeline::of(&world).all("violation").len(), 2);
    assert_eq!(
        world.cli(&["audit", "last", "--timeline", "--json", "--op", "write"]).ok().lines().count(),
        2
    );

    let (_, report) = world.report(PLANNER, &[], "! touch a");
    assert!(report["enforced"].get("trace").is_none());
    let seen = Timeline::of(&world);
    assert_eq!((seen.0.len(), seen.all("violation").len()), (1, 1));
    assert_eq!(world.host("ls $COLDROOM_STORE/runs/*/timeline.jsonl | wc -l"), "1");
}

#[test]
fn a_testers_receipt_binds_its_timeline() {
    let world = World::new();
    world.sh(
        TESTER,
        &["--trace", "--build", "touch built", "--receipt", "../receipt"],
        "cat built",
    );
    let seen = Timeline::of(&world);
    assert_ne!(seen.program("touch")["sandbox_id"], seen.program("cat")["sandbox_id"]);
    let receipt = world.cli(&["verify", "../receipt", "--json"]).json();
    let digest = world.host("sha256sum $COLDROOM_STORE/runs/*/timeline.jsonl | cut -c -64");
    assert_eq!(
        receipt["statement"]["predicate"]["digests"]["timeline"],
        format!("sha256:{digest}")
    );
    world.cli(&["verify", "last"]).ok();
    world.host("sed -i s/cat/cut/ $COLDROOM_STORE/runs/*/timeline.jsonl");
    world.cli(&["verify", "last"]).exits(1).says("timeline.jsonl was changed");
}

#[test]
fn a_started_sandbox_is_followed_through_its_commands_and_its_grants() {
    let world = World::new();
    let server = Server::hello(LOCAL);
    let sandbox = Started::new(&world, TRACE);
    let mut follower =
        world.spawn(&mut world.coldroom(&["audit", &sandbox.1, "--follow", "--format", "ocsf"]));
    world.cli(&["exec", &sandbox.1, "--", "true", "first"]).ok();
    let mut live = BufReader::new(follower.child.stdout.take().unwrap()).lines();
    assert!(live.any(|line| line.unwrap().contains("true first")));
    world.cli(&["allow", &sandbox.1, "--host-port", &server.port()]).ok();
    assert_eq!(world.cli(&["exec", &sandbox.1, "--", "curl", "-s", &server.host()]).ok(), "hello");
    world.cli(&["stop", &sandbox.1]).ok();
    assert!(live.last().unwrap().unwrap().contains(r#""activity_name":"Stop""#));
    follower.finish("").ok();
    let seen = Timeline::of(&world);
    assert_eq!(seen.all("grant")[0]["grants"], json!([format!("--host-port {}", server.port())]));
    assert_eq!(seen.under(seen.program("curl"), "connect")["target"], server.host());
    world.cli(&["verify", "last"]).ok();
}

#[test]
fn a_run_that_is_killed_keeps_what_it_had_done() {
    let world = World::new();
    let running = world.paused(DEVELOPER, TRACE, "");
    running.signal(rustix::process::Signal::KILL);
    assert!(soon(|| world.cli(&["verify", "last", "--json"]).json()["state"] == "interrupted"));
    let seen = Timeline::of(&world);
    assert_eq!((seen.program("sh")["pid"].is_u64(), seen.all("end").len()), (true, 0));
    assert!(world.cli(&["verify", "last"]).ok().contains("since that record are not signed"));
    let page = world.cli(&["report", "last", "--html", "-"]).ok();
    assert!(page.contains("was interrupted") && page.contains("are not signed"));
}

#[test]
fn a_damaged_line_is_named_and_hides_no_other() {
    let world = World::new();
    world.sh(DEVELOPER, TRACE, "/bin/true one; /bin/true two");
    let page = || world.cli(&["report", "last", "--html", "-"]).ok();
    assert!(!page().contains("class=\"alarm\""));
    world.host(
        "cd $COLDROOM_STORE/runs/*/; (head -2 timeline.jsonl; echo '{oops'; head -c 5000000 /dev/zero
        echo; tail -n +3 timeline.jsonl) >new; mv new timeline.jsonl",
    );
    for view in [&["audit", "last", "--timeline"][..], &["audit", "--format", "ocsf"]] {
        let done = world.cli(view);
        done.exits(125).says("line 3 of").says("1 more");
        assert!(done.stdout.contains("true two") && !done.stderr.contains("line 1"));
    }
    assert!(page().contains("line 3 of") && page().contains("true two"));
}

#[test]
fn a_password_is_masked_by_its_names_end_in_a_url_and_as_a_shell_quotes_it() {
    let world = World::new();
    world.write(
        "script",
        r#"/bin/true "$PGPASSWORD" "$DATABASE_URL" made-up@url "$MONKEY"
        sh -c ": 'made-up'\\''quote' 'made-up'\"'\"'quote' made-up\\'quote""#,
    );
    let variables = [
        "PGPASSWORD=made-up-plain",
        "DATABASE_URL=postgres://app:made-up%40url@db.test/app",
        "MYTOKEN=made-up'quote",
        "MONKEY=ordinary-value",
    ];
    let flags = [TRACE, &variables.map(|it| ["--env", it]).concat()].concat();
    world.sh(DEVELOPER, &flags, "sh script");
    let seen = world.cli(&["audit", "last", "--timeline", "--json"]).ok();
    assert!(!seen.contains("made-up"), "{seen}");
    assert!(seen.contains("*@db.test/app") && seen.contains("ordinary-value"), "{seen}");
}

#[test]
fn a_program_from_outside_the_systems_folders_is_shown_with_its_file() {
    let world = World::new();
    world.sh(DEVELOPER, TRACE, "cp /bin/true /tmp/ls; PATH=/tmp; ls -V");
    let tree = world.cli(&["audit", "last", "--timeline"]).ok();
    assert!(tree.contains("] /tmp/ls: ls -V") && tree.contains("] cp /bin/true"), "{tree}");
}

#[test]
fn tracing_needs_a_listener_and_no_audit() {
    let world = World::new();
    let (_, report) = world.report(PLANNER, &["--trace", "--audit", "off"], "! touch a");
    assert_eq!((&report["enforced"]["trace"], &report["violations"]), (&json!("full"), &json!([])));
    Timeline::of(&world).program("touch");

    world
        .cli(&["run", "--trace", "--without", "seccomp", "--", "true"])
        .exits(125)
        .says("without seccomp");
    let host = crate::doctor::supervised(&world);
    world
        .run(&mut host(&["run", "--trace", "--audit", "off", "--", "true"]), "")
        .exits(125)
        .says("`--trace`");
}

#[test]
fn more_programs_at_once_than_can_be_waited_for_are_all_recorded() {
    let world = World::new();
    let script = "mkfifo /tmp/gate; exec 3<>/tmp/gate 4</tmp/gate
        for n in $(seq 40); do sh -c 'echo; read _ <&4' waiter 3>&- & done | (exec 3>&-; head -40 >/dev/null; seq 40 >/tmp/gate); wait";
    let mut command = world.command("sh");
    command.args(["-c", "ulimit -n 160; exec \"$@\"", "sh"]).arg(binary());
    world.run(command.args(["run", "--trace", "--", "sh", "-c", script]), "").ok();
    let seen = Timeline::of(&world);
    let programs = seen.all("exec");
    assert_eq!(programs.iter().filter(|exec| exec["argv"][3] == "waiter").count(), 40);
    let lost: u64 = seen.all("dropped").iter().map(|it| it["count"].as_u64().unwrap()).sum();
    assert!(lost > 0);
    assert_eq!(seen.all("exit").len() + lost as usize, programs.len());
}

mod needs_strace {
    use super::*;

    #[test]
    #[ignore]
    fn the_programs_of_a_build_are_those_that_strace_sees() {
        let world = World::new();
        world.write("main.c", "int main() {}");
        let script = "for n in 1 2 3; do cc -o /tmp/$n main.c && /tmp/$n & done; wait
            find . -name '*.c' -exec wc {} \\; | xargs -n1 nice echo; python3 -c 'import os; os.system(\"id\")'";
        world.run(under_strace(&world).args(["run", "--trace", "--", "sh", "-c", script]), "").ok();
        let mut expected = seen_by_strace(&world);
        expected.retain(|argv| argv.last().unwrap() != script);
        let seen = Timeline::of(&world);
        let argv = |exec: &&Value| serde_json::from_value(exec["argv"].clone()).unwrap();
        let mut recorded: Vec<Vec<String>> = seen.all("exec")[1..].iter().map(argv).collect();
        expected.sort();
        recorded.sort();
        assert!(recorded.len() > 25);
        assert_eq!(recorded, expected);
    }
}

mod needs_busybox {
    use super::*;
    use crate::machines::fixture::busybox_image;

    #[test]
    #[ignore]
    fn a_machine_is_traced_and_its_files_are_watched_only_where_one_could_be_denied() {
        let world = World::new();
        let image = busybox_image(&world, &[]);
        let flags = ["--trace", "--writable-root", "--image", &image];
        let script = "/bin/touch /etc/new; ! /bin/mkdir /coldroom/new; /bin/rm src/calc.py || :";
        for (more, denied) in [(&["--protect", "src"][..], 2), (&[], 0)] {
            world.sh(DEVELOPER, &[&flags, more].concat(), script);
            let seen = Timeline::of(&world);
            assert_eq!(seen.program("/etc/new")["path"], "/bin/busybox");
            assert_eq!(seen.all("violation").len(), denied);
        }
    }
}
