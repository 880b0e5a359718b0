//! The host follows no link that a sandbox planted, and waits on none of its FIFOs.

use crate::hoh::script::Project;
use crate::world::{CANARY, DEVELOPER, SOURCE, World, binary, text};

const PLANTED: &str = "a link that a sandbox could have made";

/// A sandbox named `box`, which is stopped even if the test fails.
struct Started<'a>(&'a World);

impl<'a> Started<'a> {
    fn new(world: &'a World, flags: &[&str], script: &str) -> Self {
        world.cli(&[&["start", "--name", "box"], flags].concat()).ok();
        let started = Self(world);
        world.cli(&["exec", "box", "--", "sh", "-ec", script]).ok();
        started
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.0.cli(&["stop", "box"]);
    }
}

#[test]
fn no_command_follows_a_planted_link_and_each_follows_one_that_stays_inside() {
    let world = World::new();
    let _box = Started::new(&world, &[], "ln -s ../outside out; ln -s src in; echo x > /tmp/f");
    let id = world.cli(&["freeze"]).ok();
    world.cli(&["export", &id, "../outside/a.tar"]).ok();
    world.cli(&["qa", "--receipt", "../outside/receipt", "--", "true"]).ok();
    world.write("../outside/key", world.cli(&["key"]).ok());
    world.write("../outside/p.toml", "");
    world.host("cp ../outside/* src");
    let before = world.host("ls -A ../outside");
    for command in [
        "cp box:/tmp/f @/",
        "cp box:/tmp/f @/g",
        "cp @/canary box:/tmp/",
        "export ID @/c.tar",
        "import @/a.tar",
        "checkout ID @/new/deep",
        "verify @/receipt",
        "verify src/receipt --key @/key",
        "init @",
        "run --report @/r.json -- true",
        "run --learn=@/l.toml -- true",
        "run --policy @/p.toml -- true",
        "qa --receipt @/r.json -- true",
        "exec box --report @/r.json -- true",
        "stop box --report @/r.json",
    ] {
        let run = |link| {
            let command = command.replace('@', link).replace("ID", &id);
            world.cli(&command.split(' ').collect::<Vec<_>>())
        };
        run("out").exits(125).says(PLANTED);
        run("in").exits(0);
    }
    assert_eq!(world.host("ls -A ../outside"), before);
    assert_eq!(world.read("src/new/deep/src/calc.py"), SOURCE);
}

#[test]
fn a_planted_link_is_refused_from_another_directory_and_in_a_grant() {
    let world = World::new();
    world.host("mkdir ../grant");
    let plant = "ln -s ../outside out; ln -s ../outside ../grant/out";
    let _box = Started::new(&world, &["--rw", "../grant"], plant);
    let id = world.cli(&["freeze"]).ok();
    let from_home = |args: &[&str]| world.run(world.coldroom(args).current_dir(&world.home), "");
    from_home(&["cp", "../grant/out/canary", "box:/tmp/"]).exits(125).says(PLANTED);
    from_home(&["cp", "box:src", "../app/out/"]).exits(125).says(PLANTED);
    from_home(&["export", &id, "../app/out/a.tar"]).exits(125).says(PLANTED);
    from_home(&["checkout", &id, "../app/out/new"]).exits(125).says(PLANTED);
    from_home(&["run", "-w", "../app", "--report", "../app/out/r", "true"])
        .exits(125)
        .says(PLANTED);
    world.host("ln -s ../outside ~/mine");
    from_home(&["cp", "mine/canary", "box:/tmp/"]).ok();
    assert_eq!(world.cli(&["cp", "box:/tmp/canary", "-"]).ok(), CANARY.trim());
}

#[test]
fn a_planted_link_leads_to_nothing_hidden_or_protected() {
    let world = World::new();
    world.host("git init -q; mkdir secrets; echo s > secrets/key");
    let plant = "ln -s secrets a; ln -s src b; ln -s .git/hooks c; touch /tmp/f";
    let _box = Started::new(&world, &["--hide", "secrets", "--protect", "src"], plant);
    world.cli(&["cp", "a/key", "box:/tmp/"]).exits(125).says(PLANTED);
    world.cli(&["cp", "box:/tmp/f", "b/"]).exits(125).says(PLANTED);
    world.cli(&["cp", "box:/tmp/f", "c/"]).exits(125).says(PLANTED);
    world.cli(&["cp", "secrets/key", "box:/tmp/"]).ok();
}

#[test]
fn a_planted_fifo_is_not_waited_on_and_the_users_pipes_work() {
    let project = Project::new(1);
    let id = project.cli(&["freeze"]).ok();
    project.sh(DEVELOPER, &[], "mkfifo pipe");
    let refused = |args: &[&str]| _ = project.cli(args).exits(125).says("not a regular file");
    refused(&["loop", "-c", "pipe"]);
    refused(&["run", "--policy", "pipe", "true"]);
    refused(&["import", "pipe"]);
    project.cli(&["key"]).ok();
    refused(&["verify", "pipe"]);
    project.configure("spec = 'pipe'", "");
    refused(&["loop"]);
    project.configure("", "[prompts]\ntester = 'pipe'");
    refused(&["loop"]);
    project.cli(&["export", &id, "pipe"]).ok();
    assert_eq!(project.cli(&["import", "pipe"]).ok(), id);

    let binary = binary();
    let coldroom = text(&binary);
    let substituted = format!("{coldroom} run --policy <(echo env=[\\\"A=b\\\"]) printenv A");
    assert_eq!(project.host(&format!("bash -c '{substituted}'")), "b");
    let piped = format!("{coldroom} export {id} /dev/stdout | {coldroom} import /dev/stdin");
    assert_eq!(project.host(&piped), id);
    let both = format!("{coldroom} run --report - echo first > ../both; head -n 2 ../both");
    assert_eq!(project.host(&both), "first\n{");
}

#[test]
fn no_copy_waits_on_a_fifo_inside() {
    let world = World::new();
    let _box = Started::new(&world, &[], "mkdir d; mkfifo d/p; ln d/p d/q; ln -s p d/l; touch d/f");
    for (from, to) in [("box:d/p", "-"), ("box:d/l", "-"), ("box:d/p", "../p"), ("-", "box:d/p")] {
        world.cli(&["cp", from, to]).exits(125).says("not a regular file");
    }
    world.cli(&["cp", "box:d", "../d"]).ok();
    assert_eq!(world.host("test ! -e ../p && ls ../d"), "f\nl");
}

#[test]
fn a_copy_out_has_the_umask_and_can_be_removed() {
    let world = World::new();
    let tree =
        "mkdir -p d/ro; touch d/run d/ro/f; chmod 777 d d/run; chmod 444 d/ro/f; chmod 555 d/ro";
    let _box = Started::new(&world, &[], &format!("cd /tmp; {tree}"));
    let copy = format!("umask 027; {} cp box:/tmp/d ../d", text(&binary()));
    let modes = world.host(&format!("{copy}; cd ../d; stat -c %a . run ro ro/f"));
    assert_eq!(modes, "750\n750\n750\n440");
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let project = Project::new(1);
    project.run_loops(&[]);
    let id = project.cli(&["freeze"]).ok();
    for args in
        [&["export", &id, "-"][..], &["report", "--html", "-"], &["run", "--report", "-", "true"]]
    {
        let status = |stdout: std::process::Stdio| {
            let mut command = project.coldroom(args);
            command
                .stdin(std::process::Stdio::null())
                .stdout(stdout)
                .output()
                .unwrap()
                .status
                .code()
        };
        let closed = std::io::pipe().unwrap().1;
        assert_eq!(status(closed.into()), Some(0), "{args:?}");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        assert_eq!(status(full.into()), Some(125), "{args:?}");
    }
}

#[test]
fn a_copy_that_fails_leaves_nothing_and_one_that_succeeds_is_exact() {
    let world = World::new();
    let tree = "mkdir -p /tmp/d/ro; cd /tmp/d; echo a > ro/a; ln ro/a b; chmod 555 ro .";
    let _box = Started::new(&world, &["--tmpfs-size", "1M"], tree);
    world.host("mkdir ../big; touch ../big/a; head -c 2000000 /dev/urandom > ../big/b");
    world.cli(&["cp", "../big", "box:/tmp/"]).exits(125);
    let left = world.cli(&["exec", "box", "ls", "-A", "/tmp"]).ok();
    assert!(!left.contains("big") && !left.contains(".coldroom-"), "{left}");

    world.host("mkdir -p ../to/d/taken");
    world.cli(&["cp", "box:/tmp/d", "../to"]).exits(125).says("copy to a new name");
    assert_eq!(world.host("cd ../to; find ."), ".\n./d\n./d/taken");
    world.cli(&["cp", "box:/tmp/d", "../to/e"]).ok();
    let modes = "cd ../to/e; stat -c %A . ro | cut -c -4; stat -c %h b; cat b";
    assert_eq!(world.host(modes), "drwx\ndrwx\n2\na");

    world.host("touch -d 1960-01-01 src/calc.py");
    for _ in ["new", "already there"] {
        world.cli(&["cp", "src", "box:/tmp/"]).ok();
        assert_eq!(world.cli(&["cp", "box:/tmp/src/calc.py", "-"]).ok(), SOURCE.trim());
    }
}

#[test]
fn a_checkout_keeps_an_empty_directory_and_leaves_no_draft() {
    let world = World::new();
    let id = world.cli(&["freeze"]).ok();
    let inode = world.host("mkdir ../empty; stat -c %i ../empty");
    world.cli(&["checkout", &id, "../empty"]).ok();
    assert_eq!(world.host("stat -c %i ../empty; ls -A ../empty"), format!("{inode}\nsrc"));
    world.host("truncate -s 10 ../store/packs/*; mkdir ../other");
    world.cli(&["checkout", &id, "../other/a/b"]).exits(125);
    assert_eq!(world.host("ls -A ../other"), "");
}
