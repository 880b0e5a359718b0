//! The bounds and the errors of a session's file transfers.

use std::io;

use coldroom::{Error, Exec, Policy, Role, Sandbox, Session, Store};

use crate::embedding::Started;
use crate::world::{World, binary, text};

fn start(world: &World, policy: &str) -> Session {
    let store = Store::open(&world.store).unwrap();
    let policy = Policy::read(world.write("../policy.toml", policy)).unwrap();
    Sandbox::new(Role::Developer, &world.workspace).store(&store).policy(policy).start().unwrap()
}

#[track_caller]
fn errno<T: std::fmt::Debug>(result: Result<T, Error>) -> i32 {
    let error = result.unwrap_err();
    let source = std::error::Error::source(&error).unwrap_or_else(|| panic!("no source: {error}"));
    source.downcast_ref::<io::Error>().unwrap().raw_os_error().unwrap()
}

#[test]
fn max_output_limits_commands_and_no_transfer() {
    let world = World::new();
    let session = start(&world, "max_output = '1000'");
    let large = "x".repeat(2 << 20);
    session.write_file("large", large.clone()).unwrap();
    assert!(session.read_file("large", u64::MAX).unwrap() == large.as_bytes());
    session.copy_out("large", world.root.join("back")).unwrap();
    assert!(world.read("../back") == large);
    assert_eq!(errno(session.read_file("large", 1 << 20)), libc::EFBIG);
    assert_eq!(errno(session.read_file("nope", 1)), libc::ENOENT);
    assert_eq!(session.exec(Exec::new(["cat", "large"])).unwrap().stdout().len(), 1000);
}

#[test]
fn a_failed_transfer_has_the_errno_of_its_cause() {
    let world = World::new();
    let session = start(&world, "tmpfs_size = '1M'");
    let prepare = "cd /tmp; mkfifo fifo; mkdir -p d/shut; chmod 0 d/shut";
    assert!(session.exec(Exec::new(["sh", "-ec", prepare])).unwrap().success());
    let small = world.write("../small", "x");
    let large = world.write("../large", vec![1; 3 << 20]);
    let out = world.root.join("out");

    for (path, expected) in [
        ("nope", libc::ENOENT),
        ("/no/such/file", libc::ENOENT),
        ("src/calc.py/a", libc::ENOTDIR),
        ("/tmp/fifo", libc::EINVAL),
        ("/tmp/d/shut/a", libc::EACCES),
    ] {
        assert_eq!(errno(session.read_file(path, 10)), expected, "{path}");
        let copied = session.copy_out(path, &out);
        assert!(copied.as_ref().unwrap_err().to_string().contains(path), "{copied:?}");
        assert_eq!(errno(copied), expected, "{path}");
    }
    assert_eq!(errno(session.copy_out("/tmp/d", &out)), libc::EACCES);
    assert!(!out.exists());

    for (path, expected) in [
        ("src/calc.py/a", libc::ENOTDIR),
        ("src/calc.py/a/b", libc::ENOTDIR),
        ("/tmp/d/shut/a", libc::EACCES),
    ] {
        assert_eq!(errno(session.write_file(path, "x")), expected, "{path}");
        assert_eq!(errno(session.copy_in(&small, path)), expected, "{path}");
    }
    assert_eq!(errno(session.write_file("/tmp/fifo", "x")), libc::EINVAL);
    assert_eq!(errno(session.copy_in(&small, "/usr/x")), libc::EROFS);
    assert_eq!(errno(session.copy_in(&large, "/tmp/large")), libc::ENOSPC);
    assert_eq!(errno(session.write_file("/tmp/large", vec![1; 3 << 20])), libc::ENOSPC);
}

#[test]
fn a_write_past_the_limit_on_a_files_size_is_too_large() {
    let world = World::new();
    let start = format!("ulimit -f 4096; {} start", text(&binary()));
    let sandbox = Started(&world, world.host(&start));
    let copy = || world.coldroom(&["cp", "-", &format!("{}:/tmp/file", sandbox.1)]);
    world.run(&mut copy(), vec![1; 1 << 20]).ok();
    let error = world.root.join("error.json");
    world.run(copy().env("COLDROOM_ERROR_FILE", &error), vec![1; 5 << 20]).exits(125);
    let error: serde_json::Value = serde_json::from_str(&world.read(error)).unwrap();
    assert_eq!(error["cause"]["errno"], libc::EFBIG);
}

#[test]
fn a_directory_that_is_named_with_a_dot_is_copied_whole_with_a_warning() {
    let world = World::new();
    let sandbox = Started::new(&world, &[]);
    world.cli(&["cp", "src/.", &format!("{}:/tmp", sandbox.1)]).exits(0).says("tar -C DIR");
    assert_eq!(sandbox.exec(&[], "ls /tmp/src").ok(), "calc.py");
}
