//! `image save`.

use crate::world::*;

/// What `tar -tv` says of each layer in `app.tar`.
fn members(world: &World) -> String {
    world.host(
        "tar -xf app.tar; for blob in blobs/sha256/*; do
        tar --numeric-owner -tvzf $blob 2> /dev/null || true; done",
    )
}

#[test]
fn an_image_that_release_0_1_0_unpacked_is_saved_as_roots() {
    let world = World::new();
    let store = fixtures().join("released/images-1.tar.gz");
    world.host(&format!("tar --no-same-owner -C .. -xpzf {}", text(&store)));
    world.cli(&["image", "save", "127.0.0.1:1/legacy", "app.tar"]).ok();
    let listed = members(&world);
    assert!(listed.contains("etc/twin link to etc/kept"), "{listed}");
    assert!(listed.lines().all(|line| line.contains(" 0/0 ")), "{listed}");
    world.cli(&["image", "pull", "oci-archive:app.tar"]).ok();
    // Without an entry for its one layer, podman builds nothing on it.
    world.host(r#"grep -aq '"history":\[{[^{]*}\]' app.tar"#);
}

mod needs_busybox {
    use super::super::contents::{NOTES, ODD_FILES};
    use super::super::*;

    /// Saves a snapshot of odd files as `app.tar`, and gives its tree.
    fn save_odd_files(world: &World) -> String {
        let first = machine(world, &base_with_tool(world), &[]);
        first.exec(&[], ODD_FILES).ok();
        world.cli(&["snapshot", &first.1, "--tag", "app:v2"]).ok();
        assert_eq!(world.cli(&["image", "save", "app:v2", "app.tar"]).ok(), "");
        first.exec(&[], TREE).ok()
    }

    #[test]
    #[ignore]
    fn another_store_pulls_an_archive_to_the_same_tree() {
        let world = World::new();
        let tree = save_odd_files(&world);
        world.host(&format!("{} image save app:v2 - | cmp - app.tar", text(&binary())));
        let other = World::new();
        let fork = machine(&other, &format!("oci-archive:{}/app.tar", text(&world.workspace)), &[]);
        assert_eq!(fork.exec(&[], TREE).ok(), tree);
        assert_eq!(fork.exec(&[], NOTES).ok(), "two\nlines\ndirectory");
        assert_eq!(fork.exec(&[], "echo $GREETING; pwd").ok(), "a=b\n/srv");
    }

    #[test]
    #[ignore]
    fn owners_are_saved_even_by_a_caller_who_cannot_give_them() {
        let world = World::new();
        let owners = [("t/ordinary", 1000, 1001), ("t/large", 100_000, 3_000_000)];
        let mut tar = tar::Builder::new(Vec::new());
        for (path, uid, gid) in owners {
            let mut header = header(EntryType::Regular, path, 0o4750, 0);
            header.set_uid(uid);
            header.set_gid(gid);
            header.set_cksum();
            tar.append(&header, std::io::empty()).unwrap();
        }
        let image = busybox_image(&world, &[tree(), tar.into_inner().unwrap()]);
        world.cli(&["image", "save", &image, "app.tar"]).ok();
        let listed = super::members(&world);
        for (path, uid, gid) in owners {
            let line = listed.lines().find(|line| line.ends_with(path)).unwrap();
            assert!(line.starts_with(&format!("-rwsr-x--- {uid}/{gid} ")), "{line}");
        }
    }

    #[test]
    #[ignore]
    fn a_failed_save_leaves_the_earlier_file() {
        let world = World::new();
        world.write("app.tar", "earlier");
        world.cli(&["image", "save", "0123456789abcdef", "app.tar"]).exits(125).says("no image");
        assert_eq!(world.host("cat app.tar; ls -A"), "earlierapp.tar\nsrc");
    }

    mod needs_root {
        mod needs_registry {
            use super::super::*;

            #[test]
            #[ignore]
            fn skopeo_and_umoci_unpack_an_archive_to_the_same_files() {
                let world = World::new();
                let tree = save_odd_files(&world);
                world.host(
                    "skopeo --insecure-policy copy -q oci-archive:app.tar:v2 oci:layout:copy
                    umoci unpack --image layout:copy bundle",
                );
                let inside = |script| {
                    let mut chroot = world.command("/usr/sbin/chroot");
                    world.run(chroot.args(["bundle/rootfs", "/bin/sh", "-ec", script]), "").ok()
                };
                assert_eq!(inside(TREE), tree);
                assert_eq!(inside(NOTES), "two\nlines\ndirectory");
            }
        }
    }
}
