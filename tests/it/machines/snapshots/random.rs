//! Seeded edits with snapshots between them. `COLDROOM_SEED` and `COLDROOM_SEQUENCES` give others.

use fastrand::Rng;

const ROUNDS: usize = 8;
const EDITS: usize = 20;

/// So few names that edits often meet each other, and the image's files.
fn path(random: &mut Rng) -> String {
    let names: Vec<&str> = (0..[1, 2, 2, 2, 3, 3][random.usize(..6)])
        .map(|_| ["a", "b", "c"][random.usize(..3)])
        .collect();
    format!("/t/{}", names.join("/"))
}

/// A command that may well fail. None opens a FIFO or leaves /t.
fn edit(random: &mut Rng) -> String {
    let here = path(random);
    let there = path(random);
    let number = random.u16(1000..10_000);
    let change = match random.u8(..16) {
        0 | 1 => format!("test -p {here} || echo {number} > {here}"),
        2 => format!("test -p {here} || echo {number} >> {here}"),
        3 | 4 => format!("mkdir -p {here}"),
        5 => format!("rm -rf {here}"),
        6 => format!("rm -rf {here}; mkdir {here}; echo {number} > {here}/b"),
        7 | 8 => format!("mv {here} {there}"),
        9 => format!("rm -rf {there}; mv {here} {there}"),
        10 => format!("ln {here} {there}"),
        11 => format!("ln -s {} {here}", ["a", "b", "nowhere"][random.usize(..3)]),
        12 => format!("chmod {:o} {here}", random.u16(..0o10000)),
        13 => format!("chown -h {}:{} {here}", random.u16(..), random.u16(..)),
        14 => format!("mkfifo {here}"),
        _ => format!("test -p {here} || truncate -s {}K {here}", number / 20),
    };
    // Otherwise most edits would find no directory to work in.
    let parents = [&here, &there].map(|path| path.rsplit_once('/').unwrap().0).join(" ");
    if random.bool() { format!("mkdir -p {parents}; {change}") } else { change }
}

mod needs_busybox {
    use super::super::*;
    use super::{EDITS, ROUNDS, Rng, edit};

    #[test]
    #[ignore]
    fn a_forks_tree_is_the_machines() {
        let setting = |name| std::env::var(name).map_or(1, |text| text.parse::<u64>().unwrap());
        let world = World::new();
        let image = base(&world);
        for seed in (setting("COLDROOM_SEED")..).take(setting("COLDROOM_SEQUENCES") as usize) {
            let mut random = Rng::with_seed(seed);
            let first = machine(&world, &image, &[]);
            let mut history = String::new();
            for _ in 0..ROUNDS {
                let edits: Vec<String> = (0..EDITS).map(|_| edit(&mut random)).collect();
                let script = format!("set +e; {}; set -e", edits.join("\n"));
                history += &format!("{script}\n# snapshot\n");
                let tree = first.exec(&[], &format!("{script}; {TREE}")).ok();
                let forked = in_fork(&world, &snapshot(&world, &first), TREE);
                assert!(
                    forked == tree,
                    "seed {seed}:\n{history}\nmachine:\n{tree}\nfork:\n{forked}"
                );
            }
        }
    }
}
