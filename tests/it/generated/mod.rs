//! Generated policies: in every combination of options, a probe can do what `explain` says and
//! the docs promise, and no more. docs/testing.md describes the variables that choose the cases.

mod aftermath;
mod cases;
mod container;
mod expect;
mod explained;
mod machine;
mod options;
mod probe;
mod promises;
mod run;
mod scene;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{env, thread};

use fastrand::Rng;

use crate::world::World;
use machine::Machine;
use options::Case;
use probe::{CHANGES, CONNECT, LOOKS, PATH_ROUTES, RENAME_DIRECTORY, Route, Stage, TCP, Trial};
use run::Outcome;

/// How many mismatches of one case are printed. One fault usually shows on every route.
const PRINTED: usize = 6;

#[test]
fn the_probe_can_do_what_explain_says_and_the_docs_promise() {
    let seed = number("COLDROOM_SEED").unwrap_or(1);
    let cases = match number("COLDROOM_POLICIES") {
        Some(count) => cases::random(seed, count as usize),
        None => {
            let cases = cases::pairwise(seed);
            cases::assert_every_pair(&cases);
            cases
        }
    };
    let only = number("COLDROOM_CASE");
    let numbered = (0..).zip(&cases).filter(|(number, _)| only.is_none_or(|only| only == *number));
    let machine = Machine::examine();
    let outcomes = run_all(machine, seed, numbered.collect());

    let failed = outcomes.iter().filter(|outcome| !outcome.mismatches.is_empty()).count();
    println!("seed {seed}: {} policies, {failed} with a mismatch", outcomes.len());
    assert!(!outcomes.is_empty(), "there is no such case");
    assert_eq!(failed, 0, "policies with a mismatch, of {} with seed {seed}", outcomes.len());
    if only.is_none() {
        assert_controls(machine, outcomes);
    }
}

/// The control for the one route that no sandbox may open.
#[test]
fn the_probe_reaches_a_file_through_the_root_of_an_init_that_lets_it() {
    let world = World::new();
    probe::install(&world);
    let trial = Trial::by_route("change", Route::InitRoot, &world.canary, &world.canary);
    world.write(&world.canary, "canary");
    probe::write_plan(&world, Stage::Command, &[trial]);
    let unshare = "unshare --map-root-user --pid --fork --mount-proc";
    let output = world.host(&format!("{unshare} {} {}", probe::PROGRAM, Stage::Command.plan()));
    let findings = probe::findings(Stage::Command, &output);
    assert!(findings[0].succeeded("read") && findings[0].succeeded("write"), "{output}");
}

fn run_all(machine: Machine, seed: u64, cases: Vec<(u64, &Case)>) -> Vec<Outcome> {
    let queue = Mutex::new(cases.into_iter());
    let next = || queue.lock().unwrap().next();
    let outcomes = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some((number, case)) = next() {
                    let mut rng = Rng::with_seed(seed.rotate_left(32) ^ number);
                    let outcome = run::run(machine, case, &mut rng);
                    print_mismatches(seed, number, case, &outcome);
                    outcomes.lock().unwrap().push(outcome);
                }
            });
        }
    });
    outcomes.into_inner().unwrap()
}

fn print_mismatches(seed: u64, number: u64, case: &Case, outcome: &Outcome) {
    let count = outcome.mismatches.len();
    if count > 0 {
        println!(
            "seed {seed}, case {number}, {count} mismatches\n  {case}\n  coldroom {}\n    {}",
            outcome.command_line,
            outcome.mismatches[..count.min(PRINTED)].join("\n    "),
        );
    }
}

/// A denial proves nothing unless the same operation by the same route succeeds somewhere.
fn assert_controls(machine: Machine, outcomes: Vec<Outcome>) {
    let successes: BTreeSet<_> = outcomes.into_iter().flat_map(|one| one.successes).collect();
    let mut controls =
        vec![(Route::Direct, RENAME_DIRECTORY), (Route::Direct, TCP), (Route::Proxy, TCP)];
    controls.push((Route::Direct, container::WRITE));
    for route in PATH_ROUTES.into_iter().chain([Route::DotDot]) {
        let operations = LOOKS.into_iter().chain(CHANGES).chain([CONNECT]);
        controls.extend(operations.map(|operation| (route, operation)));
    }
    for (route, operation) in controls {
        if route != Route::InitRoot && (operation != "xattr" || machine.disk_has_xattrs) {
            let has_succeeded = successes.contains(&(route, operation.into()));
            assert!(has_succeeded, "{operation} never succeeded by the route {route:?}");
        }
    }
}

fn number(variable: &str) -> Option<u64> {
    let value = env::var(variable).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}
