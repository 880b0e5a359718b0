//! The public Rust API.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use coldroom::*;
use serde_json::json;

use crate::world::*;

/// Ends a sandbox's init, a copy of this program, if it ever touches the heap. With another thread
/// inside the allocator at the moment of the copy, that would hang.
struct Watchful;

impl Watchful {
    fn check() {
        let mut buffer = [0u8; 16];
        // SAFETY: the call writes at most 16 bytes, and `_exit` touches no memory.
        #[allow(unsafe_code)]
        unsafe {
            libc::prctl(libc::PR_GET_NAME, buffer.as_mut_ptr());
            if buffer.starts_with(b"coldroom-init") {
                libc::_exit(99);
            }
        }
    }
}

// SAFETY: each call goes on to the system's allocator unchanged.
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::check();
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        Self::check();
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

fn sandbox(world: &World, store: &Store, role: Role) -> Sandbox {
    Sandbox::new(role, &world.workspace).store(store)
}

#[test]
fn fifty_sandboxes_from_eight_threads_leak_no_descriptor_and_no_child() {
    // Other tests open descriptors of their own, so this one counts in a process by itself.
    if std::env::var_os("ALONE").is_none() {
        let world = World::new();
        let mut alone = world.command(std::env::current_exe().unwrap());
        let name = thread::current().name().unwrap().to_owned();
        let done = world.run(alone.args(["--exact", &name]).env("ALONE", "1"), "");
        return assert!(done.ok().contains("1 passed"));
    }
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let candidate = store.freeze(&world.workspace).unwrap();
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let run = |number: usize| {
        let command = ["sh", "-c", "cat; touch /usr/x || true"];
        let input = number.to_string();
        let stdin = Input::Bytes(input.clone().into());
        let report = match number % 3 {
            0 => Qa::new(&candidate).command(command).stdin(stdin).run(),
            1 => sandbox(&world, &store, Role::Planner).command(command).stdin(stdin).run(),
            _ => sandbox(&world, &store, Role::Developer).command(command).stdin(stdin).run(),
        };
        let report = report.unwrap();
        assert!(report.success() && report.stdout() == input.as_bytes(), "{report:?}");
        assert_eq!(report.violations()[0].target, "/usr/x");
    };
    thread::scope(|scope| {
        for first in 0..8 {
            scope.spawn(move || (first..50).step_by(8).for_each(run));
        }
    });
    assert!(soon(|| descriptors() == before), "{} descriptors became {}", before, descriptors());
    assert_eq!(world.host("cat /proc/$PPID/task/*/children | wc -w"), "1");
}

#[test]
fn errors_have_kinds_and_a_failed_command_is_no_error() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let run = |role, policy| sandbox(&world, &store, role).policy(policy).command(["false"]).run();
    assert_eq!(run(Role::Planner, Policy::new()).unwrap().outcome(), Outcome::Exited { code: 1 });
    assert_eq!(run(Role::Tester, Policy::new()).unwrap_err().kind(), ErrorKind::Refused);
    let writer = Policy::new().rw(&world.workspace);
    assert_eq!(run(Role::Planner, writer).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(store.candidate("abcdef012345").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_command_is_ended_by_a_handle_by_silence_and_cut_at_its_limit() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let shell = |script| sandbox(&world, &store, Role::Developer).command(["sh", "-c", script]);
    let cancel = Cancel::new();
    let report = thread::scope(|scope| {
        scope.spawn(|| soon(|| world.workspace.join("up").exists()).then(|| cancel.cancel()));
        shell("touch up; sleep 60").cancel_on(&cancel).run().unwrap()
    });
    assert_eq!(report.outcome(), Outcome::Signaled { signal: 9 });
    assert!(report.was_cancelled());
    let report = shell("kill -KILL $$").cancel_on(&Cancel::new()).run().unwrap();
    assert!(report.outcome() == Outcome::Signaled { signal: 9 } && !report.was_cancelled());
    let report = shell("sleep 60").idle_timeout(Duration::from_millis(100)).run().unwrap();
    assert_eq!((report.outcome(), report.limits_hit()), (Outcome::Timeout, &[Limit::Idle][..]));
    let report = shell("seq 100000").policy(Policy::new().max_output(4)).run().unwrap();
    assert_eq!((report.stdout(), report.limits_hit()), (&b"1\n2\n"[..], &[Limit::Output][..]));
}

#[test]
fn a_session_keeps_its_state_freezes_and_ends_when_dropped() {
    let world = World::new();
    let nap = format!("302.{}", std::process::id());
    let store = Store::open(&world.store).unwrap();
    let session = sandbox(&world, &store, Role::Developer).start().unwrap();
    let script = format!("echo $A > note; sleep {nap} > /dev/null 2>&1 &");
    assert!(
        session
            .exec(Exec::new(["sh", "-c", &script]).env("A", "kept").cwd("src"))
            .unwrap()
            .success()
    );
    assert!(soon(|| is_running(&nap)));
    let candidate = session.freeze(&store).unwrap();
    assert_eq!(
        session.exec(Exec::new(["nothing"])).unwrap().outcome(),
        Outcome::Exited { code: 127 }
    );
    drop(session);
    assert!(!is_running(&nap));

    let tester = Qa::new(&candidate).start().unwrap();
    assert_eq!(tester.exec(Exec::new(["cat", "src/note"])).unwrap().stdout(), b"kept\n");
    let report = tester.stop().unwrap();
    assert!(report.verdict() == Some(Verdict::Pass) && report.receipt().unwrap().is_file());
}

#[test]
fn dropping_a_future_kills_its_sandbox() {
    let world = World::new();
    let nap = format!("303.{}", std::process::id());
    let store = Store::open(&world.store).unwrap();
    let start =
        |command: [&str; 2]| sandbox(&world, &store, Role::Planner).command(command).run_async();
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    assert_eq!(runtime.block_on(start(["echo", "hi"])).unwrap().stdout(), b"hi\n");
    let task = runtime.spawn(start(["sleep", &nap]));
    assert!(soon(|| is_running(&nap)));
    task.abort();
    assert!(soon(|| !is_running(&nap)));
}

#[test]
fn a_handle_cancels_a_future_and_is_not_used_up_by_one() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let cancel = Cancel::new();
    let start = |script| {
        let sandbox = sandbox(&world, &store, Role::Developer).command(["sh", "-c", script]);
        sandbox.cancel_on(&cancel).run_async()
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    assert!(runtime.block_on(start("true")).unwrap().success() && !cancel.is_cancelled());
    let task = runtime.spawn(start("touch up; sleep 60"));
    assert!(soon(|| world.workspace.join("up").exists()));
    cancel.cancel();
    assert!(runtime.block_on(task).unwrap().unwrap().was_cancelled());
}

#[test]
fn a_handle_that_was_used_already_lets_no_command_start() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let candidate = store.freeze(&world.workspace).unwrap();
    let cancel = Cancel::new();
    cancel.cancel();
    let developer = || sandbox(&world, &store, Role::Developer);
    let tester = || Qa::new(&candidate).command(["true"]).cancel_on(&cancel);

    let report = developer().command(["touch", "ran"]).cancel_on(&cancel).run().unwrap();
    assert!(report.was_cancelled() && report.warnings()[0].contains("never started"));
    for tester in [tester(), tester().policy(Policy::new().build("true"))] {
        let report = tester.run().unwrap();
        assert!(report.was_cancelled() && report.warnings()[0].contains("never started"));
        assert_eq!(report.verdict(), Some(Verdict::Fail));
    }
    let session = developer().start().unwrap();
    let finished = session.exec(Exec::new(["touch", "ran"]).cancel_on(&cancel)).unwrap();
    assert!(finished.was_cancelled() && !finished.was_executed());
    assert!(session.exec(Exec::new(["test", "!", "-e", "ran"])).unwrap().success());
}

#[test]
fn a_shared_tester_is_stopped_with_its_verdict_while_a_command_runs() {
    let world = World::new();
    let nap = format!("309.{}", std::process::id());
    let store = Store::open(&world.store).unwrap();
    let session = Arc::new(Qa::new(&store.freeze(&world.workspace).unwrap()).start().unwrap());
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let shared = Arc::clone(&session);
    let sleep = Exec::new(["sleep", &nap]);
    let task = runtime.spawn(async move { shared.exec_async(sleep).await });
    assert!(soon(|| is_running(&nap)));

    let report = runtime.block_on(Arc::clone(&session).stop_async()).unwrap();
    assert_eq!(report.verdict(), Some(Verdict::Fail));
    assert_eq!(report.commands()[0].outcome(), Outcome::Signaled { signal: 9 });
    assert!(!runtime.block_on(task).unwrap().unwrap().success());
    assert!(session.exec(Exec::new(["true"])).is_err());
    assert_eq!(runtime.block_on(session.stop_async()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_folder_that_no_command_can_start_in_is_an_invalid_argument() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let session = sandbox(&world, &store, Role::Developer).start().unwrap();
    for (folder, cause) in
        [("nope", io::ErrorKind::NotFound), ("src/calc.py", io::ErrorKind::NotADirectory)]
    {
        let error = session.exec(Exec::new(["true"]).cwd(folder)).unwrap_err();
        assert_eq!((error.kind(), io_kind(&error)), (ErrorKind::Invalid, cause));
        assert!(json!(error)["argument"] == "path" && error.to_string().contains(folder));
    }
}

fn io_kind(error: &Error) -> io::ErrorKind {
    let source = std::error::Error::source(error).unwrap_or_else(|| panic!("no source: {error}"));
    source.downcast_ref::<io::Error>().unwrap().kind()
}

#[test]
fn an_error_keeps_the_systems_error_as_its_source() {
    let world = World::new();
    let error = Policy::read(world.root.join("missing.toml")).unwrap_err();
    assert_eq!(io_kind(&error), io::ErrorKind::NotFound);
}

#[test]
fn every_field_of_a_report_has_a_getter() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let candidate = store.freeze(&world.workspace).unwrap();
    let policy = Policy::new().build("touch built").publish(0, 80).unwrap();
    let tester = Qa::new(&candidate).policy(policy).start().unwrap();
    tester.allow(Policy::new().ro(&world.canary)).unwrap();
    tester.exec(Exec::new(["mkdir", "out"])).unwrap();
    let report = tester.stop().unwrap();

    let qa = report.qa().unwrap();
    let build = qa.build().unwrap();
    let command = &report.commands()[0];
    let enforced = report.enforced();
    let stream = |size: StreamSize| json!({"bytes": size.bytes(), "cut": size.was_cut()});
    let enforced = json!({
        "landlock_abi": enforced.landlock_abi(),
        "seccomp": enforced.seccomp(),
        "namespaces": enforced.namespaces(),
        "host_uid": enforced.host_uid(),
        "host_sockets_blocked": enforced.host_sockets_blocked(),
        "mounts_alone": enforced.mounts_alone(),
        "audit": enforced.audit(),
        "without": enforced.without(),
        "image": enforced.image(),
    });
    let usage = report.usage();
    let typed = json!({
        "version": 1,
        "role": report.role(),
        "command": report.command(),
        "commands": [{"command": command.command(), "outcome": command.outcome()}],
        "workspace": report.workspace(),
        "outcome": report.outcome(),
        "cancelled": report.was_cancelled(),
        "duration_ms": report.duration().as_millis(),
        "usage": {"cpu_ms": usage.cpu_time().as_millis(), "peak_memory": usage.peak_memory()},
        "limits_hit": report.limits_hit(),
        "enforced": enforced,
        "caches": report.caches(),
        "published": report.published(),
        "granted": report.granted(),
        "violations": report.violations(),
        "violations_dropped": report.violations_dropped(),
        "warnings": report.warnings(),
        "stdout": stream(report.stdout_size()),
        "stderr": stream(report.stderr_size()),
        "candidate": report.candidate(),
        "hash_before": qa.hash_before(),
        "hash_after": qa.hash_after(),
        "verdict": qa.verdict(),
        "changed": qa.changed(),
        "overlay": qa.overlay(),
        "build": {"command": build.command(), "outcome": build.outcome(), "layer": build.additions()},
    });
    assert_eq!(typed, json!(report));
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../schemas/report.json")).unwrap();
    let mut missing = Vec::from_iter(schema["properties"].as_object().unwrap().keys());
    missing.retain(|key| typed.get(key).is_none());
    // Only a Tester with a base has these. `proof::review` tests their getters.
    assert_eq!(missing, ["proof", "proven"]);
    assert!(report.proven().is_none() && qa.proof().is_none());

    let denied = &report.violations()[0];
    let grant = denied.grant().unwrap();
    assert_eq!((grant.key(), grant.value()), ("scratch", "out".into()));
    assert!(denied.time() > std::time::UNIX_EPOCH);
}

#[test]
fn an_explanation_is_the_sandbox_that_runs_and_shows_no_secret() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let policy = Policy::new().protect("src").tmpfs_size(0).env("TOKEN", "made-up-secret");
    let policy = policy.timeout(Duration::from_secs(90));
    let developer = || sandbox(&world, &store, Role::Developer).policy(policy.clone());
    let explanation = developer().explain().unwrap();
    assert_eq!(explanation.timeout(), Some(Duration::from_secs(90)));
    assert!(explanation.env().contains(&"TOKEN".as_ref()));
    let mounts = explanation.mounts();
    assert!(!format!("{explanation:?}{mounts:?}{}", json!(explanation)).contains("made-up-secret"));
    let at = |path: &std::path::Path| mounts.iter().find(|mount| mount.target() == path).unwrap();
    assert_eq!(at(&world.workspace).source(), Some(&*world.workspace));
    assert_eq!(at(&world.workspace.join("src")).kind(), MountKind::Protected);
    assert_eq!(at("/tmp".as_ref()).size(), Some(0));

    for (path, expected) in [("new", true), ("src/new", false), ("/usr/new", false)] {
        assert_eq!(explanation.can_write(path).unwrap().is_allowed(), expected, "{path}");
        assert_eq!(developer().command(["touch", path]).run().unwrap().success(), expected);
    }
    let filled = developer().command(["sh", "-c", "head -c 1M /dev/zero > /tmp/x"]).run().unwrap();
    assert_eq!(filled.limits_hit(), [Limit::Space]);
    let unseen = explanation.can_read(&world.canary).unwrap();
    assert_eq!(unseen.grant().unwrap().value(), text(&world.canary));

    let network = Policy::new().allow_host("a.invalid").unwrap().publish(8080, 80).unwrap();
    let explanation = developer().policy(network).explain().unwrap();
    assert!(explanation.can_connect("a.invalid").unwrap().is_allowed());
    assert!(!explanation.can_connect("b.invalid").unwrap().is_allowed());
    assert_eq!((explanation.publish()[0].host, explanation.publish()[0].inside), (8080, 80));
}

#[test]
fn a_picked_port_is_told_before_the_command_and_in_the_report() -> Result<()> {
    let world = World::new();
    let policy = Policy::new().publish(0, 80)?.allow_host("a.invalid")?;
    let sandbox = || Sandbox::new(Role::Planner, &world.workspace).policy(policy.clone());
    let (tell, told) = std::sync::mpsc::channel();
    let hear = move |port: PublishedPort| {
        std::net::TcpStream::connect(("127.0.0.1", port.host)).unwrap();
        tell.send(port).unwrap();
    };
    let report = sandbox().on_publish(hear).command(["true"]).run()?;
    assert_eq!(report.published(), Vec::from_iter(told.try_iter()));
    assert_eq!((report.published()[0].inside, report.warnings().len()), (80, 0));

    let session = sandbox().start()?;
    let published = session.published().to_vec();
    assert!(published[0].host != 0 && session.stop()?.published() == published);
    Ok(())
}

#[test]
fn a_receipt_verifies_with_its_own_key_alone_and_tells_a_failure() {
    let world = World::new();
    let test = |store: &Store| {
        let candidate = store.freeze(&world.workspace).unwrap();
        Qa::new(&candidate).command(["false"]).run().unwrap()
    };
    let store = Store::open(&world.store).unwrap();
    let report = test(&store);
    let key = world.write("../key.pem", PublicKey::of(&store).unwrap().to_pem());
    let key = PublicKey::read(key).unwrap();
    let receipt = Receipt::verify(report.receipt().unwrap(), &key).unwrap();
    assert_eq!(Some(receipt.candidate()), report.candidate());
    assert_eq!(receipt.verdict(), Some(Verdict::Fail));
    assert_eq!(receipt.command().unwrap(), ["false"]);

    let foreign = test(&Store::open(world.root.join("other")).unwrap());
    let refusal = Receipt::verify(foreign.receipt().unwrap(), &key).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Corrupt);
    for missing in ["missing", "missing/deeper"].map(|name| world.root.join(name)) {
        assert_eq!(Receipt::verify(&missing, &key).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(PublicKey::read(&missing).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_session_moves_files_with_the_sandboxs_rights_and_follows_no_planted_link() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let session = sandbox(&world, &store, Role::Developer).start().unwrap();
    let large = vec![0xff; 17 << 20];
    session.write_file("/tmp/deep/large", large.clone()).unwrap();
    assert!(session.read_file("/tmp/deep/large", u64::MAX).unwrap() == large);
    session.copy_in(world.workspace.join("src"), "/tmp").unwrap();
    session.copy_out("/tmp/src", world.root.join("back")).unwrap();
    assert_eq!(world.read("../back/calc.py"), SOURCE);

    let unread = |path| io_kind(&session.read_file(path, 10).unwrap_err());
    assert_eq!(unread(text(&world.canary)), io::ErrorKind::NotFound);
    assert_eq!(unread("src"), io::ErrorKind::IsADirectory);
    assert_eq!(unread("/dev/zero"), io::ErrorKind::FileTooLarge);
    let unwritten = session.write_file("/usr/new", "").unwrap_err();
    assert_eq!(io_kind(&unwritten), io::ErrorKind::PermissionDenied);

    assert!(session.exec(Exec::new(["ln", "-s", "../outside", "link"])).unwrap().success());
    let planted = world.workspace.join("link/canary");
    assert_eq!(session.copy_out("src/calc.py", &planted).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(session.copy_in(&planted, "/tmp").unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(world.read(&world.canary), CANARY);
}

/// The setting that each warning says has no effect.
fn unused(warnings: &[String]) -> Vec<&str> {
    let names = warnings.iter().filter_map(|warning| warning.split_once("` has no effect"));
    names.map(|(name, _)| name.trim_start_matches('`')).collect()
}

#[test]
fn a_key_for_candidates_gets_a_warning_only_where_it_has_no_effect() {
    let world = World::new();
    world.write("a.o", "");
    world.write("kept/b.o", "");
    world.write(".git/note", "");
    let store = Store::open(&world.store).unwrap();
    let selecting = Policy::new().exclude("*.o").include("./kept/b.o").include(".git");
    let policy = selecting.clone().scratch("out").scratch_size(1 << 20);

    let planner = || sandbox(&world, &store, Role::Planner).policy(policy.clone());
    let all = ["exclude", "include", "scratch", "scratch_size"];
    assert_eq!(unused(planner().command(["true"]).run().unwrap().warnings()), all);
    assert_eq!(unused(planner().explain().unwrap().warnings()), all);
    assert_eq!(unused(planner().without_project().start().unwrap().warnings()), all);
    assert_eq!(unused(planner().start().unwrap().warnings()), ["scratch_size"]);

    let whole = store.freeze(&world.workspace).unwrap();
    let tester = || Qa::new(&whole).policy(selecting.clone().scratch_size(1 << 20));
    let report = tester().command(["test", "-e", "a.o"]).run().unwrap();
    assert!(report.success());
    assert_eq!(unused(report.warnings()), ["exclude", "include", "scratch_size"]);
    assert_eq!(tester().start().unwrap().warnings(), report.warnings());

    let selected = store.freeze_selected(&world.workspace, &policy.selection().unwrap()).unwrap();
    let report = Qa::new(&selected.candidate).policy(policy).command(["true"]).run().unwrap();
    assert_eq!(report.warnings(), [""; 0]);
}

#[test]
fn protect_gets_a_warning_with_no_project_and_no_grant() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let developer =
        || sandbox(&world, &store, Role::Developer).policy(Policy::new().protect("src"));
    let report = developer().without_project().command(["true"]).run().unwrap();
    assert_eq!(unused(report.warnings()), ["protect"]);
    assert_eq!(unused(developer().without_project().start().unwrap().warnings()), ["protect"]);
    assert_eq!(unused(developer().explain().unwrap().warnings()), [""; 0]);
}

#[test]
fn a_session_warns_of_the_settings_that_it_overrules() {
    let world = World::new();
    let store = Store::open(&world.store).unwrap();
    let planner = |policy| sandbox(&world, &store, Role::Planner).policy(policy);
    let streams = planner(Policy::new().max_output(4))
        .stdin(Input::Inherit)
        .stdout(Output::Inherit)
        .stderr(Output::Inherit);
    let builder = streams.command(["true"]).idle_timeout(Duration::MAX).cancel_on(&Cancel::new());
    let session = builder.start().unwrap();
    let all = ["command", "stdin", "stdout", "stderr", "idle_timeout", "cancel_on"];
    assert_eq!(unused(session.warnings()), all);
    let count = |bytes| session.exec(Exec::new(["seq", "100"]).max_output(bytes)).unwrap();
    assert_eq!(unused(count(1000).warnings()), ["max_output"]);
    assert_eq!(count(2).warnings(), [""; 0]);

    let session = planner(Policy::new().timeout(Duration::from_millis(50))).start().unwrap();
    let late = session.exec(Exec::new(["sleep", "60"]).timeout(Duration::MAX)).unwrap();
    assert_eq!(unused(late.warnings()), ["timeout"]);
    let blind = planner(Policy::new().audit(Audit::All).without(Layer::Seccomp));
    assert_eq!(unused(blind.explain().unwrap().warnings()), ["audit = all"]);
}
