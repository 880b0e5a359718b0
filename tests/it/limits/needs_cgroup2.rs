//! Where a sandbox's group goes under cgroup v2. `cargo xtask vm` meets this need.

use std::fs;
use std::path::{Path, PathBuf};

use crate::world::{Done, World, binary, soon, text};

/// A group beside the test's own, as systemd makes one for a command.
struct Scope(PathBuf);

impl Scope {
    fn new(name: &str) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let name = format!("test-{name}-{}", std::process::id());
        let path = Path::new("/sys/fs/cgroup").join(own).with_file_name(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn set(&self, file: &str, value: &str) {
        fs::write(self.0.join(file), value).unwrap();
    }

    /// Runs `script` inside under a memory limit. Coldroom is `alone` in the scope, or has a shell for company.
    fn run(&self, alone: bool, memory: &str, script: &str) -> Done {
        let world = World::new();
        let start = if alone { "exec \"$@\"" } else { "\"$@\"; exit" };
        let mut shell = world.command("sh");
        shell.args(["-c", &format!("echo $$ >{}/cgroup.procs; {start}", text(&self.0)), "sh"]);
        shell.arg(binary()).args(["run", "--memory", memory, "--", "python3", "-c", script]);
        world.run(&mut shell, "")
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        _ = fs::remove_dir(self.0.join("coldroom-supervisor"));
        soon(|| fs::remove_dir(&self.0).is_ok());
    }
}

const TAKE_100M: &str = "x = b'x' * 100_000_000";

#[test]
#[ignore]
fn alone_in_a_delegated_group_coldroom_steps_aside_and_stays_under_its_limit() {
    let [roomy, tight] = [("roomy", "512M"), ("tight", "64M")].map(|(name, limit)| {
        let scope = Scope::new(name);
        scope.set("memory.max", limit);
        scope.set("memory.swap.max", "0");
        scope
    });
    roomy.run(true, "256M", TAKE_100M).ok();
    assert!(roomy.0.join("coldroom-supervisor").is_dir());
    tight.run(true, "256M", TAKE_100M).exits(137);
}

#[test]
#[ignore]
fn in_a_shared_group_coldroom_goes_up_unless_that_escapes_a_limit() {
    let scope = Scope::new("shared");
    scope.run(false, "64M", TAKE_100M).exits(137);
    scope.set("memory.max", "128M");
    scope.run(false, "256M", "").exits(125).says("memory.max").says("Delegate=yes");
}

#[test]
#[ignore]
fn the_limit_on_a_terminals_tasks_is_carried_over() {
    let scope = Scope::new("terminal");
    scope.set("pids.max", "20");
    assert_eq!(scope.run(false, "256M", super::COUNT_PROCESSES).ok(), "19");
}
