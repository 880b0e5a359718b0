//! The public Rust API.

use std::alloc::{GlobalAlloc, Layout, System};
use std::time::Duration;
use std::{fs, thread};

use coldroom::*;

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
        let (command, input) = (["sh", "-c", "cat; touch /usr/x || true"], number.to_string());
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
    let report = shell("sleep 60").idle_timeout(Duration::from_millis(100)).run().unwrap();
    assert_eq!((report.outcome(), report.limits_hit()), (Outcome::Timeout, &[Limit::Idle][..]));
    let report = shell("seq 100000").policy(Policy::new().max_output(4)).run().unwrap();
    assert_eq!((report.stdout(), report.limits_hit()), (&b"1\n2\n"[..], &[Limit::Output][..]));
}

#[test]
fn a_session_keeps_its_state_freezes_and_ends_when_dropped() {
    let (world, nap) = (World::new(), format!("302.{}", std::process::id()));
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
    let (world, nap) = (World::new(), format!("303.{}", std::process::id()));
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
