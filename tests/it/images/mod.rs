//! Images: what unpacks, and what is refused or confined.

mod layers;
pub mod layout;
mod registry;
mod root;
mod umoci;
mod upkeep;

use std::fs;

use coldroom_jail::Steward;
use serde_json::{Value, json};
use tar::EntryType;

use crate::world::{CANARY, World, text};
use layout::{HERE, Layout, digest, header, layer};

/// Pulls an image, and gives what `image list` says of it.
#[track_caller]
fn pull(world: &World, reference: &str) -> Value {
    let digest = world.cli(&["image", "pull", reference]).ok();
    let listed = world.cli(&["image", "list", "--json", "--no-root"]).json();
    let mut images = listed["images"].as_array().unwrap().iter();
    images.find(|image| image["digest"] == *digest).unwrap().clone()
}

/// Runs a script in a mount namespace of its own, as root over all the caller's ids.
#[track_caller]
fn with_mounts(world: &World, script: &str) -> String {
    let run = |_| world.command("unshare").args(["--mount", "sh", "-ec", script]).output();
    let done = Steward::new().unwrap().act(run).unwrap().unwrap();
    assert!(done.status.success(), "{script}\n{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().into()
}

/// Runs the host's shell in a bare overlay of an image's layers, where owners are as on disk.
#[track_caller]
fn inspect(world: &World, image: &Value, script: &str) -> String {
    let layers = image["layers"].as_array().unwrap().iter().map(|layer| layer.as_str().unwrap());
    let layers = layers.map(|layer| layer.rsplit_once("/store/").unwrap().1).collect::<Vec<_>>();
    let root = text(&world.root);
    with_mounts(
        world,
        &format!(
            "mkdir -p {root}/empty {root}/merged; cd \"$COLDROOM_STORE\"
             mount -t overlay -o userxattr,lowerdir={}:{root}/empty overlay {root}/merged
             cd {root}/merged; {script}",
            layers.join(":")
        ),
    )
}

fn paths(world: &World, image: &Value) -> String {
    inspect(world, image, "echo $(find . -mindepth 1 -printf '%P\n' | LC_ALL=C sort)")
}

#[track_caller]
fn assert_refused(world: &World, complaint: &str) {
    world.cli(&["image", "pull", Layout::REFERENCE]).exits(125).says(complaint);
    assert_eq!(world.host("find ../store/tmp ../store/images -mindepth 1 2>/dev/null || true"), "");
}

#[test]
fn whiteouts_hide_only_what_lower_layers_left() {
    let world = World::new();
    Layout(&world).image(&[
        &["gone/deep/f", "kept", "opaque/old", "opaque/sub/old", "to-file/f", "to-folder"],
        &[".wh.gone", ".wh.absent", "new", ".wh.new", "to-file", "to-folder/"],
        &["opaque/early", "opaque/sub/new", "opaque/.wh..wh..opq", "opaque/late"],
    ]);
    assert_eq!(
        paths(&world, &pull(&world, Layout::REFERENCE)),
        "kept new opaque opaque/early opaque/late opaque/sub opaque/sub/new to-file to-folder"
    );
}

#[test]
fn modes_times_links_and_settings_arrive() {
    let world = World::new();
    let manifest = Layout(&world).image(&[
        &[
            "ro/ #555",
            "locked/ #0",
            "locked/f",
            "secret #0",
            "su #6755",
            "tmp/ #1777",
            "a",
            "b = a",
        ],
        &["usr/bin/", "bin -> /usr/bin", "bin/sh", "ro/late", "locked/late", "twin = secret", "b"],
    ]);
    let image = pull(&world, Layout::REFERENCE);
    assert_eq!(
        inspect(
            &world,
            &image,
            "echo $(stat -c %a:%Y ro locked secret su tmp usr/bin/sh | sed s/:1000000//)"
        ),
        "555 0 0 6755 1777 755"
    );
    assert_eq!(inspect(&world, &image, "cat ro/late a b; test twin -ef secret"), "ro/lateab");
    assert_eq!(
        (&image["env"], &image["working_dir"]),
        (&json!({"GREETING": "a=b"}), &json!("/srv"))
    );
    assert_eq!(image["digest"], manifest["digest"]);

    assert_eq!(world.cli(&["image", "rm", Layout::REFERENCE]).ok(), manifest["digest"]);
    assert_eq!(world.host("find ../store/images ../store/layers ../store/tmp ! -type d"), "");
    world.cli(&["image", "rm", Layout::REFERENCE]).exits(125).says("no image");
}

#[test]
fn an_index_gives_this_platforms_layers_whether_zstd_or_plain() {
    let world = World::new();
    let oci = Layout(&world);
    let first = layer(&["zstd"]);
    let second = layer(&["plain"]);
    let zstd = oci.blob("layer.v1.tar+zstd", zstd::encode_all(&first[..], 1).unwrap());
    let own = oci.manifest(
        HERE,
        &[(zstd, digest(first)), (oci.blob("layer.v1.tar", &second), digest(second))],
    );
    let foreign = oci.manifest("s390x", &[oci.gzipped(&layer(&["foreign"]))]);
    let index =
        |manifests: &[&Value]| {
            oci.tag(oci.blob(
                "index.v1+json",
                json!({"schemaVersion": 2, "manifests": manifests}).to_string(),
            ))
        };
    index(&[&foreign]);
    assert_refused(&world, "it has [linux/s390x]");
    index(&[&foreign, &own]);
    assert_eq!(paths(&world, &pull(&world, "oci:../oci")), "plain zstd");
    world.cli(&["image", "pull", "oci:../oci:v2"]).exits(125).says("the tags are [v1]");
    world.host("tar -C ../oci -czf ../oci.tar.gz .");
    assert_eq!(pull(&world, "oci-archive:../oci.tar.gz")["digest"], own["digest"]);
}

#[test]
fn no_name_or_link_in_a_layer_reaches_outside() {
    let world = World::new();
    let outside = text(world.canary.parent().unwrap());
    let canary = text(&world.canary);
    let up = "../../../../../../outside";
    let cases = [
        (format!("twin = {up}/canary"), Some("cannot unpack twin")),
        (format!("twin = {canary},twin"), Some("cannot unpack twin")),
        (format!("out -> {outside},twin = out/canary"), Some("cannot unpack twin")),
        ("loop -> loop,loop/canary".to_owned(), Some("levels of symbolic links")),
        ("file,file/canary".to_owned(), Some("Not a directory")),
        ("d/,d/.wh...".to_owned(), Some("names nothing")),
        (format!("{up}/canary"), None),
        (format!("out -> {outside},out/canary"), None),
        (format!("out -> {up},out/canary"), None),
        (canary.to_owned(), None),
        (format!("{outside}/,out -> {outside},out/canary"), None),
        (format!("outside/,out -> {up},out/canary,out/.wh..wh..opq"), None),
        (format!("out -> {outside},out/.wh.canary,.wh.out"), None),
        (format!("file -> {canary},twin = file,file #0,twin #0"), None),
        (format!("out -> {outside},out/ #0"), None),
    ];
    let state = || world.host("stat -c '%n %a %h %z' ../outside ../outside/*");
    let before = state();
    for (members, complaint) in &cases {
        // One layer for each member, so that whiteouts apply.
        let members: Vec<&str> = members.split(',').collect();
        Layout(&world).image(&members.chunks(1).collect::<Vec<_>>());
        match complaint {
            Some(complaint) => assert_refused(&world, complaint),
            None => drop(pull(&world, Layout::REFERENCE)),
        }
        assert_eq!((state(), world.read(canary)), (before.clone(), CANARY.into()), "{members:?}");
    }
}

#[test]
fn every_digest_is_checked() {
    let world = World::new();
    let oci = Layout(&world);
    let manifest = oci.image(&[&["a"]]);
    let parts: Value = serde_json::from_str(&world.read(Layout::path(&manifest))).unwrap();
    for part in [&manifest, &parts["config"], &parts["layers"][0]] {
        let path = world.workspace.join(Layout::path(part));
        let good = fs::read(&path).unwrap();
        let mut bad = good.clone();
        bad[good.len() / 2] ^= 1;
        world.write(&path, bad);
        assert_refused(&world, "has the wrong digest");
        world.write(&path, &good[1..]);
        assert_refused(&world, "is not the stated");
        world.write(&path, good);
    }
    oci.tag(oci.manifest(HERE, &[(parts["layers"][0].clone(), digest("another"))]));
    assert_refused(&world, "unpacks to the wrong digest");
    oci.tag(manifest);
    assert_eq!(paths(&world, &pull(&world, Layout::REFERENCE)), "a");
}

#[test]
fn a_decompression_bomb_is_refused() {
    let world = World::new();
    let oci = Layout(&world);
    // zstd frames may be joined, so 320 MiB take a few kilobytes.
    let filled = |byte| zstd::encode_all(&vec![byte; 8 << 20][..], 1).unwrap().repeat(40);
    let announced = |kind, size| header(kind, "bomb", 0o644, size).as_bytes().to_vec();
    for (start, rest, complaint) in [
        (announced(EntryType::Regular, 320 << 20), filled(1), "past the limit"),
        (announced(EntryType::Regular, 33 << 30), filled(0), "past the limit"),
        (announced(EntryType::GNULongName, 320 << 20), filled(0), "headers pass 1 MiB"),
        (layer(&["then-padding"]), filled(0), "past the limit"),
    ] {
        let bomb = [zstd::encode_all(&start[..], 1).unwrap(), rest].concat();
        oci.tag(oci.manifest(HERE, &[(oci.blob("layer.v1.tar+zstd", bomb), digest(""))]));
        assert_refused(&world, complaint);
    }
}
