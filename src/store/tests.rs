//! Properties over random trees, and the parts of the store that no command shows.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::Duration;

use proptest::prelude::*;

use super::manifest::Manifest;
use super::*;
use crate::policy::selection::Selection;

#[derive(Debug, Clone, PartialEq)]
enum Node {
    File(Vec<u8>, bool),
    Link(Vec<u8>),
    Folder(Tree),
}

type Tree = BTreeMap<Vec<u8>, Node>;

/// Few names, so that two trees overlap; and ones that sort either side of `/`, or strain tar.
fn trees() -> impl Strategy<Value = Tree> {
    let pick =
        |all: &[&[u8]]| prop::sample::select(all.iter().map(|it| it.to_vec()).collect::<Vec<_>>());
    let names = move || pick(&[b"a", b"a-", b"a0", b"..a", b"\xff\n", &[b'n'; 92], &[0xc3; 130]]);
    let contents = pick(&[b"", b"a", b"a/.", &[0; 9000], &[1; 512]]);
    let targets = pick(&[b"a", b"a/.", b"a//", b"../..", b"/etc", &[b'/'; 101]]);
    let leaf = prop_oneof![
        (contents, any::<bool>()).prop_map(|(bytes, exec)| Node::File(bytes, exec)),
        targets.prop_map(Node::Link),
    ];
    let folder = move |node| prop::collection::btree_map(names(), node, 0..4);
    folder(leaf.prop_recursive(3, 12, 3, move |node| folder(node).prop_map(Node::Folder)).boxed())
}

struct Fixture {
    store: Store,
    workspace: PathBuf,
    folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("store")).unwrap();
        Self { store, workspace: folder.path().join("app"), folder }
    }

    fn freeze(&self, tree: &Tree) -> Candidate {
        remove_tree(&self.workspace).unwrap();
        plant(&self.workspace, tree);
        self.store.freeze(&self.workspace).unwrap()
    }

    /// Adds files that hold their own paths, and freezes.
    fn freeze_with(&self, paths: &[&str]) -> Candidate {
        for path in paths {
            fs::create_dir_all(self.workspace.join(path).parent().unwrap()).unwrap();
            fs::write(self.workspace.join(path), path).unwrap();
        }
        self.store.freeze(&self.workspace).unwrap()
    }
}

fn plant(dir: &Path, tree: &Tree) {
    fs::create_dir(dir).unwrap();
    for (name, node) in tree {
        let path = dir.join(OsStr::from_bytes(name));
        match node {
            Node::Folder(inner) => plant(&path, inner),
            Node::Link(target) => symlink(OsStr::from_bytes(target), path).unwrap(),
            Node::File(bytes, exec) => {
                fs::write(&path, bytes).unwrap();
                let mode = if *exec { 0o4700 } else { 0o611 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
    }
}

fn survey(dir: &Path) -> Tree {
    let node = |entry: fs::DirEntry| {
        let path = entry.path();
        let status = entry.metadata().unwrap();
        let node = if status.is_symlink() {
            Node::Link(tree::bytes(&fs::read_link(path).unwrap()).to_vec())
        } else if status.is_dir() {
            Node::Folder(survey(&path))
        } else {
            Node::File(fs::read(path).unwrap(), status.mode() & 0o100 != 0)
        };
        (entry.file_name().as_bytes().to_vec(), node)
    };
    fs::read_dir(dir).unwrap().flatten().map(node).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::policy::seeded() })]

    #[test]
    fn a_view_patched_from_any_other_is_exact(first in trees(), second in trees()) {
        let fixture = Fixture::new();
        let old = fixture.freeze(&first);
        drop(old.view()?);
        let new = fixture.freeze(&second);
        prop_assert_eq!(old.id() == new.id(), first == second);
        prop_assert_eq!(diff(&old, &new).is_empty(), first == second);

        let view = new.view()?;
        prop_assert_eq!(names_in(&layout::views(&fixture.store.path))?.len(), 1);
        prop_assert_eq!(survey(view.path()), second);
        prop_assert_eq!(view.rehash()?.id, new.id());
        let mut inodes = HashSet::new();
        for entry in new.walk().chain([&Entry::new("".into(), Kind::Folder)]) {
            let status = fs::symlink_metadata(view.path().join(&entry.path))?;
            prop_assert_eq!(status.mtime(), write::FIXED_TIME.tv_sec);
            prop_assert!(status.is_symlink() || status.mode() & 0o7777 == entry.kind.mode());
            prop_assert!(inodes.insert(status.ino()));
        }
    }

    #[test]
    fn any_tree_survives_gc_export_import_and_checkout(garbage in trees(), tree in trees()) {
let here = Fixture::new();
let there = Fixture::new();
let mut archive = Vec::new();
        drop(here.freeze(&garbage));
        let candidate = here.freeze(&tree);
        here.store.gc(Duration::ZERO, &Released::default(), GcMode::Remove)?;
        candidate.export(&[], &mut archive)?;
        let imported = there.store.import(&archive[..], |_, _| Ok(()))?;
        prop_assert_eq!(imported.id(), candidate.id());
        imported.checkout(&there.workspace)?;
        prop_assert_eq!(survey(&there.workspace), tree);
    }

    #[test]
    fn a_changed_record_never_passes_for_another_tree(
        tree in trees(),
        place: prop::sample::Index,
        byte in prop::sample::select(&b"\0\x01\x02./dfl\xff"[..]),
    ) {
        let fixture = Fixture::new();
        let candidate = fixture.freeze(&tree);
        let path = layout::candidate(fixture.store.path(), candidate.id());
        let mut encoded = fs::read(&path)?;
        let decoded = Manifest::decode(&encoded, &path)?;
        prop_assert_eq!(&decoded.entries, candidate.entries());
        *place.get_mut(&mut encoded) = byte;
        fs::write(path, encoded)?;
        let out = fixture.folder.path().join("out");
        if fixture.store.load(candidate.id()).and_then(|it| it.checkout(&out)).is_ok() {
            prop_assert_eq!(survey(&out), tree);
        }
    }
}

#[test]
fn a_view_in_use_is_shared_and_neither_patched_nor_collected() {
    let fixture = Fixture::new();
    let old = fixture.freeze_with(&["a"]);
    let view = old.view().unwrap();
    let again = old.view().unwrap();
    assert_eq!(view.path(), again.path());
    drop((old, again));
    drop(fixture.freeze_with(&["b"]).view().unwrap());
    let collected = fixture.store.gc(Duration::ZERO, &Released::default(), GcMode::Remove).unwrap();
    assert_eq!((collected.views, collected.removed.len(), collected.kept), (1, 1, 1));
    assert!(view.rehash().unwrap().changed.is_empty());
}

#[test]
fn a_rehash_names_what_changed_and_the_next_view_is_whole() {
    let fixture = Fixture::new();
    let candidate = fixture.freeze_with(&["edited", "gone", "same"]);
    let view = candidate.view().unwrap();
    fs::write(view.path().join("edited"), "EDITED").unwrap();
    fs::remove_file(view.path().join("gone")).unwrap();
    fs::create_dir(view.path().join("__pycache__")).unwrap();
    nix::unistd::mkfifo(&view.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let rehash = view.rehash().unwrap();
    assert_ne!(rehash.id, candidate.id());
    assert_eq!(rehash.changed, ["__pycache__", "edited", "gone", "pipe"].map(Path::new));
    assert_eq!(candidate.view().unwrap().rehash().unwrap().id, candidate.id());
    assert_eq!(view.rehash().unwrap().id, rehash.id, "its user still sees the damage");
}

#[test]
fn damage_to_an_idle_view_does_not_reach_the_next_candidate() {
    let fixture = Fixture::new();
    let path = fixture.freeze_with(&["a"]).view().unwrap().path().join("a");
    fs::write(path, "A").unwrap();
    let (view, rehash) = fixture.freeze_with(&["b"]).checked_view().unwrap();
    assert!(rehash.changed.is_empty());
    assert_eq!(fs::read(view.path().join("a")).unwrap(), b"a");
}

#[test]
fn scratch_folders_follow_the_projects_and_hide_nothing() {
    let fixture = Fixture::new();
    fixture.freeze_with(&["Cargo.toml", "a/Cargo.toml", "a/target/stale", "vendor/v/Cargo.toml"]);
    symlink("a", fixture.workspace.join("target")).unwrap();
    let candidate = fixture.freeze_with(&["js/package.json", "src/lib.rs"]);
    let scratch = |path: &str| {
        let selection = Selection::new(&[], &[], &[path.into()]).unwrap();
        candidate.scratch_folders(&selection.at(&fixture.workspace))
    };
    let automatic = ["a/target", "js/.nyc_output"].map(Path::new);
    assert_eq!(scratch("a/target/inner").unwrap(), automatic);
    assert_eq!(scratch("src/out").unwrap().last().unwrap(), "src/out");
    for (path, why) in [("src", "hide src/lib.rs"), ("target/x", "cross the link target")] {
        assert!(scratch(path).unwrap_err().to_string().contains(why));
    }
}

#[test]
fn a_pin_holds_while_its_owner_exists_even_in_a_moved_store() {
    let fixture = Fixture::new();
    let id = fixture.freeze_with(&["a"]).id();
    fs::create_dir_all(fixture.store.path.join("runs/1")).unwrap();
    fixture.store.pin(fixture.store.path.join("runs/1"), id).unwrap();
    let moved = fixture.folder.path().join("moved");
    fs::rename(&fixture.store.path, &moved).unwrap();
    let store = Store::open(&moved).unwrap();
    assert_eq!(store.gc(Duration::ZERO, &Released::default(), GcMode::Remove).unwrap().removed, []);
    assert_eq!(store.candidate(id.short()).unwrap().read("a", 1).unwrap().unwrap(), b"a");
    remove_tree(moved.join("runs/1")).unwrap();
    assert_eq!(
        store.gc(Duration::ZERO, &Released::default(), GcMode::Remove).unwrap().removed,
        [id]
    );
}

#[test]
fn removal_copes_with_depth_and_locked_folders_and_follows_no_link() {
    let fixture = Fixture::new();
    fixture.freeze_with(&["canary"]);
    let temp = fixture.store.temp_dir().unwrap();
    symlink(&fixture.workspace, temp.path().join("link")).unwrap();
    let mut here = File::open(temp.path()).unwrap();
    for _ in 0..3000 {
        use rustix::fs::{Mode, OFlags};
        rustix::fs::mkdirat(&here, "deeper", Mode::RWXU).unwrap();
        let next = rustix::fs::openat(&here, "deeper", OFlags::CLOEXEC, Mode::empty()).unwrap();
        rustix::fs::fchmod(here, Mode::empty()).unwrap();
        here = next.into();
    }
    drop(here);
    assert_eq!(
        fixture.store.gc(Duration::ZERO, &Released::default(), GcMode::Remove).unwrap().leftovers,
        0,
        "it is in use"
    );
    drop(temp);
    assert!(names_in(&layout::tmp(&fixture.store.path)).unwrap().is_empty());
    assert!(fixture.workspace.join("canary").exists());
}

#[test]
fn the_entry_after_the_last_allowed_is_refused() {
    let mut budget = tree::Budget::default();
    let entry = Entry::new("a".into(), Kind::File);
    (0..2_000_000).for_each(|_| budget.spend(&entry).unwrap());
    assert!(budget.spend(&entry).unwrap_err().to_string().contains("2000000 entries"));
}

#[test]
fn a_variant_is_the_tree_that_its_edits_would_make_on_disk_and_leaves_no_record() {
    let state = tempfile::tempdir().unwrap();
    let store = Store::open(state.path()).unwrap();
    let made_by = |script: &str| {
        let dir = tempfile::tempdir().unwrap();
        let status =
            std::process::Command::new("sh").args(["-ec", script]).current_dir(&dir).output();
        assert!(status.unwrap().status.success());
        store.freeze(dir.path()).unwrap()
    };
    let old = made_by("mkdir -p deep/er was-folder; echo 1 | tee deep/er/a was-folder/b was-file");
    let new = made_by(
        "mkdir gone kept was-file; echo 2 | tee gone/a kept/a was-file/a was-folder x; chmod +x x",
    );
    let expected = made_by(
        "mkdir -p deep/er was-folder kept; echo 1 | tee deep/er/a was-folder/b was-file; \
         echo 2 > kept/a; echo 3 > x; chmod +x x",
    );
    let paths = ["deep/er/a", "gone", "gone/a", "kept", "was-file", "was-folder", "was-folder/b"];
    let edits = paths.map(|path| (path.into(), super::Edit::AsIn(old.clone())));
    let variant =
        new.variant(edits.into_iter().chain([("x".into(), super::Edit::Write("3\n".into()))]));
    assert_eq!(variant.id(), expected.id());

    let variant = new.variant([("x".into(), super::Edit::Write("in no pack".into()))]);
    let (view, hash) = variant.checked_view().unwrap();
    assert_eq!(hash.id, variant.id());
    let path = view.path().to_owned();
    drop(view);
    assert!(!path.exists() && store.ids().unwrap().len() == 3);
}
