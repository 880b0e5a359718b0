//! Random stacks of layers give the tree that umoci gives.

mod needs_registry {
    use std::collections::BTreeMap;

    use coldroom_jail::Ownership;
    use fastrand::Rng;

    use super::super::layout::{Layout, layer};
    use super::super::{inspect, pull, with_mounts};
    use crate::world::World;

    /// Never anything but directories, so a path through them and through [`LINK`] always unpacks.
    const DIRECTORIES: [&str; 2] = ["a", "b"];
    const LINK: &str = "l";
    const LINK_TARGETS: [&str; 5] = ["a", "/b", "../a/b", "/../b/./a", "."];
    /// A directory in one layer, and a file or a symlink in the next.
    const CHANGING: &str = "x";
    const FILES: [&str; 3] = ["f", "g", CHANGING];

    /// The fields of each entry that must be equal, then its time and its inode.
    const DESCRIBE: &str = r"find . -mindepth 1 ! -type d -printf '%p|%y %m %s %l|%U %G|%Ts|%i\n' \
        -o ! -name . -printf '%p|d %m|%U %G|%Ts|%p\n'";

    fn pick<'a>(rng: &mut Rng, among: &[&'a str]) -> &'a str {
        among[rng.usize(..among.len())]
    }

    fn attributes(rng: &mut Rng) -> String {
        let mode = pick(rng, &["755", "700", "2775", "4755", "1777"]);
        format!(" #{mode} @{}", pick(rng, &["0", "0", "7", "1000"]))
    }

    /// Adds a member, and perhaps the directories above it.
    fn add_member(rng: &mut Rng, members: &mut Vec<String>) {
        let mut parent = String::new();
        for _ in 0..rng.usize(..4) {
            let name = pick(rng, &["a", "a", "b", LINK, CHANGING]);
            parent.push_str(name);
            parent.push('/');
            if name == CHANGING || rng.u8(..4) == 0 {
                members.push(format!("{parent}{}", attributes(rng)));
            }
        }
        let file = pick(rng, &FILES);
        members.push(match rng.u8(..12) {
            0 | 1 => format!("{parent}.wh.{}", pick(rng, &["a", "b", "f", LINK, CHANGING])),
            2 if !parent.is_empty() => format!("{parent}.wh..wh..opq"),
            3 | 4 => format!("{parent}{LINK} -> {}", pick(rng, &LINK_TARGETS)),
            5 => format!("{parent}{CHANGING} -> {}", pick(rng, &DIRECTORIES)),
            6 => format!("{parent}{file} = lasting/{}", rng.u8(..2)),
            _ => format!("{parent}{file}{}", attributes(rng)),
        });
    }

    fn random_stack(rng: &mut Rng, height: usize) -> Vec<Vec<String>> {
        let mut stack = vec![vec!["lasting/0".to_owned(), "lasting/1".to_owned()]];
        while stack.len() < height {
            let mut members = Vec::new();
            match rng.u8(..12) {
                0 => members = stack[rng.usize(..stack.len())].clone(),
                1 => members.push("lasting/1".into()),
                _ => {}
            }
            // A layer that comes twice is one directory, so a hard link to its file would still be
            // one after the second time. Such layers are made to differ.
            if members.iter().any(|member| member.starts_with("lasting/")) {
                members.push(format!("mark-{}", stack.len()));
            }
            if members.len() < 2 {
                (0..rng.usize(..8)).for_each(|_| add_member(rng, &mut members));
            }
            stack.push(members);
        }
        stack
    }

    struct Entry {
        description: String,
        time: u64,
    }

    /// By path. A hard link is described by the first name of its inode.
    fn entries(listing: &str, has_owners: bool) -> BTreeMap<String, Entry> {
        let mut lines: Vec<Vec<&str>> = listing.lines().map(|it| it.split('|').collect()).collect();
        lines.sort();
        let mut first_names = BTreeMap::new();
        let mut entries = BTreeMap::new();
        for line in lines {
            let [path, shape, owner, time, inode] = line[..] else { panic!("{line:?}") };
            // Root stores an id at a multiple of 65,536 plus that id.
            let owner = owner.split(' ').map(|id| id.parse::<u32>().unwrap() % 65536);
            let owner: Vec<u32> = owner.filter(|_| has_owners).collect();
            let first = first_names.entry(inode).or_insert(path);
            let description = format!("{shape} {owner:?} {first}");
            entries.insert(path.into(), Entry { description, time: time.parse().unwrap() });
        }
        entries
    }

    /// `COLDROOM_SEED` gives other stacks, and `COLDROOM_STACKS` another number of them.
    #[test]
    #[ignore]
    fn random_layers_give_the_tree_that_umoci_gives() {
        let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
        let mut rng = Rng::with_seed(setting("COLDROOM_SEED", 1));
        // One store for all, so that a layer which is wrongly shared shows too.
        let world = World::new();
        let has_owners = !matches!(Ownership::detect().unwrap(), Ownership::Single { .. });
        let mut flattened = 0;
        for case in 0..setting("COLDROOM_STACKS", 16) {
            let stack = random_stack(&mut rng, if case % 8 == 7 { 50 } else { 5 });
            let tar =
                |members: &Vec<String>| layer(&Vec::from_iter(members.iter().map(|it| &it[..])));
            Layout(&world).image_of(&stack.iter().map(tar).collect::<Vec<_>>());
            let image = pull(&world, Layout::REFERENCE);
            let ours = entries(&inspect(&world, &image, DESCRIBE), has_owners);
            flattened += usize::from(image["layers"].as_array().unwrap().len() + 25 < stack.len());

            let rootless = if has_owners { "" } else { "--rootless" };
            let unpack =
                format!("umask 22; umoci raw unpack {rootless} --image ../oci:v1 ../{case}");
            let theirs = with_mounts(&world, &format!("{unpack}; cd ../{case}; {DESCRIBE}"));
            let theirs = entries(&theirs, has_owners);
            assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()), "{stack:?}");
            for ((path, ours), theirs) in ours.iter().zip(theirs.values()) {
                assert_eq!(ours.description, theirs.description, "{path} of {stack:?}");
                // umoci gives the present time to some directories.
                let is_from_a_layer = theirs.time == 1_000_000;
                assert!(!is_from_a_layer || ours.time == theirs.time, "{path} of {stack:?}");
            }
        }
        assert!(flattened > 0);
    }
}
