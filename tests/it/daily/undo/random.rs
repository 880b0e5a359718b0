//! Seeded sequences of edits, each undone and compared with a record made without Coldroom.
//!
//! `cargo xtask undo` sets `COLDROOM_SEQUENCES`, `COLDROOM_SEED` and `COLDROOM_CASE`.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap())
}

#[test]
fn random_edits_are_undone_and_nothing_is_lost() {
    let seed = setting("COLDROOM_SEED").unwrap_or(1);
    let count = setting("COLDROOM_SEQUENCES").unwrap_or(12);
    let cases = setting("COLDROOM_CASE").map_or(0..count, |case| case..case + 1);
    let mut tally = Tally::default();
    for case in cases {
        let random = Rng::with_seed(seed << 32 | case);
        let play = std::panic::AssertUnwindSafe(|| play(case, random, &mut tally));
        assert!(std::panic::catch_unwind(play).is_ok(), "case {case} of seed {seed} failed");
    }
    println!("{tally:?}");
}

#[derive(Debug, Default)]
struct Tally {
    sequences: u64,
    conflicts: u64,
    killed_runs: u64,
    killed_undos: u64,
    /// Those of them that left the workspace neither as it was nor as it was to be.
    half_done: u64,
}

fn play(case: u64, mut random: Rng, tally: &mut Tally) {
    let random = &mut random;
    let has_git = random.bool() || case == 1;
    let world = if has_git { crate::git::repository() } else { World::new() };
    let [is_run_killed, is_undo_killed] = [0, 1].map(|rest| case % 20 == rest);
    let mut setup = edits(random, 20, has_git);
    let mut script = edits(random, 12, has_git);
    if is_undo_killed {
        // Enough work for the kill to land in.
        let bulk = "for d in $(seq 30); do mkdir -p bulk/$d; for f in 1 2 3 4; do echo $d > bulk/$d/$f; done; done";
        script.extend(has_git.then(|| "git gc".into()));
        setup.push(format!("{bulk}; chmod 555 bulk/1*"));
        script
            .push("chmod -R u+w bulk; rm -r bulk/?? bulk/5; echo > bulk/5; chmod 500 bulk".into());
    }
    world.host(&lenient(&setup));
    let before = tree(&world);

    if is_run_killed {
        script.insert(random.usize(..script.len()), "echo >&3".into());
        let script = format!("exec 3>&1; {}; read _", lenient(&script));
        kill_at_first_output(world.spawn(&mut world.sandbox(
            DEVELOPER,
            &["--checkpoint"],
            &script,
        )));
        // The next sandbox takes the guards' placeholders away.
        world.sh(DEVELOPER, &[], "true");
        tally.killed_runs += 1;
    } else {
        run(&world, &[], &lenient(&script));
    }
    let name = world.cli(&["changes", "--json"]).json()["run"].as_str().unwrap().to_owned();
    let after = tree(&world);

    let mut expected = before.clone();
    let mut flags = vec![&*name];
    if !is_run_killed {
        work_on(&world, random, &after, &mut expected);
        if !is_undo_killed && make_conflict(&world, random, &before, &after) {
            let now = tree(&world);
            undo(&world, &[]).exits(1);
            tree(&world).assert_is(&now);
            flags.push("--force");
            tally.conflicts += 1;
        }
    }
    let now = tree(&world);
    if is_undo_killed {
        kill_undo(&world, random);
        let left = tree(&world);
        tally.killed_undos += 1;
        tally.half_done +=
            u64::from([&now, &expected].iter().all(|it| !it.differences(&left).is_empty()));
    }
    let done = undo(&world, &flags);
    done.exits(0);
    tree(&world).assert_is(&expected);
    // An undo that ended before the kill has left this one nothing to do.
    if done.stderr.contains("to take that back") {
        undo(&world, &[]).exits(0);
        tree(&world).assert_is(&now);
    }
    tally.sequences += 1;
}

/// Few names, so that edits meet. No symlink leads out of the workspace.
fn edits(random: &mut Rng, most: usize, has_git: bool) -> Vec<String> {
    let path = |random: &mut Rng| {
        let names = (0..random.usize(1..4)).map(|_| ["a", "b", "c", "'d e'"][random.usize(..4)]);
        names.collect::<Vec<_>>().join("/")
    };
    let count = random.usize(1..=most);
    let edit = |_| {
        let (path, other, number) = (path(random), path(random), random.u32(..));
        let mode = ["0", "200", "400", "500", "555", "600", "700", "755", "1777", "2750"]
            [random.usize(..10)];
        match random.usize(..if has_git { 19 } else { 15 }) {
            0..3 => format!("mkdir -p {path}; echo {number} > {path}/a"),
            3 => format!("test -p {path} || echo {number} >> {path}"),
            4 => format!("rm -rf {path}; echo {number} > {path}"),
            5 => format!("rm -rf {path}; mkdir -p {path}"),
            6 => format!("rm -rf {path}"),
            7 => format!("mv -fT {path} {other}"),
            8 => format!("rm -rf {path}; ln -sT {other} {path}"),
            9 => format!("ln -fT {path} {other}"),
            10 | 11 => format!("chmod {mode} {path}"),
            12 => format!("mkfifo $(dirname {path})/pipe"),
            13 => format!("test -p {path} || seq {} > {path}", number % 70_000),
            14 => "chmod -R u+rwx *; rm -rf *".into(),
            15 => "git add -A; git commit -m more".into(),
            16 => format!("git switch -c branch/{number}"),
            17 => "git stash -u".into(),
            _ => "git gc --prune=now".into(),
        }
    };
    (0..count).map(edit).collect()
}

/// An edit that does not fit the tree just fails.
fn lenient(edits: &[String]) -> String {
    format!("(set +e; {}; true) >/dev/null 2>&1", edits.join("\n"))
}

fn is_project_path(path: &std::path::Path) -> bool {
    !path.starts_with(".git")
}

/// The user adds files, and edits some that the run left alone.
fn work_on(world: &World, random: &mut Rng, after: &Tree, expected: &mut Tree) {
    for (path, entry) in after.0.iter().filter(|(path, _)| is_project_path(path)) {
        let on_disk = world.workspace.join(path);
        if expected.0.get(path) != Some(entry) || random.usize(..4) > 0 {
            continue;
        }
        match entry.mode & libc::S_IFMT {
            libc::S_IFDIR => _ = std::fs::write(on_disk.join("mine"), "mine"),
            libc::S_IFREG if random.bool() => _ = std::fs::remove_file(on_disk),
            libc::S_IFREG => _ = replace(&on_disk),
            _ => {}
        }
    }
    let now = tree(world);
    for path in after.differences(&now) {
        match now.0.get(&path) {
            Some(entry) => expected.0.insert(path, entry.clone()),
            None => expected.0.remove(&path),
        };
    }
}

/// By a new inode, since the old one may have other names.
fn replace(path: &std::path::Path) -> bool {
    std::fs::remove_file(path).and_then(|()| std::fs::write(path, "the user's")).is_ok()
}

fn make_conflict(world: &World, random: &mut Rng, before: &Tree, after: &Tree) -> bool {
    let is_file =
        |path| after.0.get(path).is_some_and(|entry| entry.mode & libc::S_IFMT == libc::S_IFREG);
    let changed = before.differences(after);
    let files: Vec<_> =
        changed.iter().filter(|path| is_project_path(path) && is_file(*path)).collect();
    random.usize(..3) == 0
        && random.choice(files).is_some_and(|path| replace(&world.workspace.join(path)))
}

/// Soon after it has stored its checkpoints. Where the kill lands does not matter to the result.
fn kill_undo(world: &World, random: &mut Rng) {
    let history = world.store.join("checkpoints/workspaces").read_dir().unwrap().next();
    let history = history.unwrap().unwrap().path();
    let mut running = world.spawn(&mut world.coldroom(&["undo"]));
    let start = Instant::now();
    while history.read_dir().unwrap().count() < 2 && running.child.try_wait().unwrap().is_none() {
        assert!(start.elapsed() < world.patience, "the undo hung");
        std::thread::sleep(Duration::from_micros(200));
    }
    std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
}
