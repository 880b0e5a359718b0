//! The store under kills, a full disk, damage, rivals and a changing tree.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{fs, thread};

use rustix::process::Signal;

use super::{freeze, kilobytes};
use crate::world::{SOURCE, World, binary, soon};

const BULK: &str = "mkdir bulk; head -c 6M /dev/urandom | split -b 20K - bulk/";

fn assert_all_verify(world: &World) {
    let listed = world.cli(&["list", "--json"]);
    assert_eq!(listed.stderr, "");
    for candidate in listed.json()["candidates"].as_array().unwrap() {
        world.cli(&["verify", candidate["id"].as_str().unwrap()]).ok();
    }
}

#[test]
fn a_kill_at_any_point_of_a_freeze_or_a_gc_leaves_the_store_valid() {
    let world = World::new();
    world.host(BULK);
    let rehearse = |command| {
        let start = Instant::now();
        (world.cli(&[command, "--store", "../other"]).ok(), start.elapsed())
    };
    let (id, freeze_time) = rehearse("freeze");
    let (_, gc_time) = rehearse("gc");
    let kill_after = |command, delay| {
        let running = world.spawn(&mut world.coldroom(&[command]));
        thread::sleep(delay);
        running.signal(Signal::KILL);
        let done = running.finish("");
        assert!(done.code == -9 || done.code == 0, "{done:?}");
        done.code == -9
    };
    let mut cut_a_freeze = false;
    let mut cut_a_gc = false;
    for step in 1..=12 {
        let was_killed = kill_after("freeze", freeze_time * step / 12);
        let left_files = !world.host("ls ../store/tmp 2>/dev/null || true").is_empty();
        cut_a_freeze |= was_killed && left_files;
        assert_all_verify(&world);
        cut_a_gc |= kill_after("gc", gc_time * step / 12);
        assert_all_verify(&world);
    }
    assert!(cut_a_freeze, "no kill came while a freeze was writing");
    assert!(cut_a_gc, "every gc ended before its kill");
    assert_eq!(freeze(&world), id);
    assert_all_verify(&world);
}

#[test]
fn gc_sweeps_what_a_killed_freeze_left() {
    let world = World::new();
    world.host("truncate -s 20G slow");
    let running = world.spawn(&mut world.coldroom(&["freeze"]));
    assert!(soon(|| !world.host("ls ../store/tmp/*/d 2>/dev/null || true").is_empty()));
    running.signal(Signal::KILL);
    running.finish("").exits(-9);
    assert_eq!(world.cli(&["gc", "--json"]).json()["leftovers"], 1);
    assert!(kilobytes(&world, "../store") < 100);
}

#[test]
fn a_full_disk_is_named_and_costs_nothing_that_was_stored() {
    let world = World::new();
    let script = format!(
        r#"mkdir ../store; mount -t tmpfs -o size=2m tmpfs ../store
        old=$("$0" freeze); {BULK}
        if "$0" freeze; then exit 1; fi
        "$0" verify "$old"; rm bulk/[b-z]*; "$0" verify "$("$0" freeze)"
        cat /dev/zero > ../store/filler 2>/dev/null || "$0" gc; "$0" freeze src"#
    );
    let mut command = world.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", &script]).arg(binary());
    world.run(&mut command, "").exits(0).says("No space left");
}

#[test]
fn freezes_share_a_new_store_with_each_other_and_with_gc() {
    let world = World::new();
    world.host("head -c 300K /dev/urandom | split -b 10K - src/");
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !finished.load(Relaxed) {
                world.cli(&["gc"]).ok();
            }
        });
        let users = [0, 1, 2].map(|user| {
            let world = &world;
            scope.spawn(move || {
                world.host(&format!("cp -r . ../{user}"));
                for round in 0..8 {
                    world.write(format!("../{user}/round"), round.to_string());
                    // Holding the candidate is all that keeps gc from it.
                    let store = coldroom::Store::open(&world.store).unwrap();
                    let candidate = store.freeze(world.root.join(user.to_string())).unwrap();
                    let id = world.cli(&["freeze", &format!("../{user}")]).ok();
                    assert_eq!(id, candidate.id().to_string());
                    world.cli(&["verify", &id]).ok();
                }
            })
        });
        let results = users.map(|user| user.join());
        finished.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
}

#[test]
fn a_changing_tree_gives_an_error_or_a_true_id_and_never_a_linked_file() {
    let world = World::new();
    let churn = "while :; do head -c 300K /dev/urandom > busy; mkdir d; echo x > d/canary; rm -r d
        ln -s ../outside d; rm d; done";
    let writer = world.spawn(world.command("sh").args(["-c", churn]));
    for round in 0..25 {
        let done = world.cli(&["freeze"]);
        if done.code != 0 {
            done.exits(125).says("changed while it was being frozen");
            continue;
        }
        let back = format!("../back{round}");
        world.cli(&["checkout", &done.ok(), &back]).ok();
        assert_eq!(world.cli(&["freeze", &back]).ok(), done.ok());
    }
    drop(writer);
    world.host("! grep -r 'canary sings' ../store");
}

#[test]
fn damage_is_named_and_never_checked_out_and_a_freeze_repairs_it() {
    let world = World::new();
    world.host("sleep 0.1");
    let id = freeze(&world);
    let only =
        |folder| fs::read_dir(world.store.join(folder)).unwrap().flatten().next().unwrap().path();
    let mut pack = fs::read(only("packs")).unwrap();
    let place = pack.windows(SOURCE.len()).position(|bytes| bytes == SOURCE.as_bytes()).unwrap();
    pack[place] ^= 1;
    fs::write(only("packs"), pack).unwrap();
    world.cli(&["checkout", &id, "../back"]).exits(125).says("src/calc.py is damaged");
    assert!(!world.root.join("back").exists());
    world.cli(&["verify", &id]).exits(1);
    world.cli(&["verify", &freeze(&world)]).ok();

    // What a power cut can leave.
    for folder in ["packs", "candidates", "stamps"] {
        world.host(&format!("truncate -s 30 ../store/{folder}/*"));
        assert_eq!(freeze(&world), id);
        if world.cli(&["verify", &id]).code != 0 {
            world.cli(&["verify", &freeze(&world)]).ok();
        }
    }
}
