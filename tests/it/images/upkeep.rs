//! The store's images over time: `gc`, `rm`, kills, full disks and earlier formats.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};
use tar::EntryType;

use super::layout::{Layout, header, layer};
use super::{inspect, paths, pull, with_mounts};
use crate::world::{World, binary, fixtures, soon, text};

fn stored_layers(world: &World) -> usize {
    world.host("ls ../store/layers/*/layer.json 2>/dev/null || true").lines().count()
}

fn listed(world: &World) -> Vec<Value> {
    world.cli(&["image", "list", "--json"]).json()["images"].as_array().unwrap().clone()
}

#[test]
fn rm_names_the_other_names_that_go_with_an_image() {
    let world = World::new();
    Layout(&world).image(&[&["a"]]);
    for name in ["first", "second"] {
        world.cli(&["image", "tag", Layout::REFERENCE, name]).ok();
    }
    let done = world.cli(&["image", "rm", "first"]);
    assert!(!done.exits(0).says("library/second:latest").stderr.contains("first"), "{done:?}");
    assert!(listed(&world).is_empty());
}

#[test]
fn gc_counts_the_bytes_of_layers_and_of_what_a_killed_machine_left() {
    const SIZE: u64 = 1 << 20;
    let world = World::new();
    let content = vec![1; SIZE as usize];
    let mut tar = tar::Builder::new(Vec::new());
    tar.append(&header(EntryType::Regular, "large", 0o644, SIZE), &content[..]).unwrap();
    Layout(&world).image_of(&[tar.into_inner().unwrap()]);
    pull(&world, Layout::REFERENCE);
    world.host("rm ../store/images/layered/*/kept");
    world.write("../store/tmp/killed/d/machine/changes/large", &content);
    for flags in [&["gc", "--json", "--dry-run"][..], &["gc", "--json"]] {
        assert_eq!(world.cli(flags).json()["bytes"].as_u64().unwrap() / SIZE, 2);
    }
}

#[test]
fn a_layer_goes_with_the_last_image_that_has_it() {
    let world = World::new();
    let [first, second] = ["one", "two"].map(|own| {
        Layout(&world).image(&[&["base"], &[own]]);
        pull(&world, Layout::REFERENCE)
    });
    assert_eq!(world.cli(&["gc", "--json"]).json()["layers"], 0);
    world.cli(&["image", "rm", first["digest"].as_str().unwrap()]).ok();
    assert_eq!((stored_layers(&world), paths(&world, &second)), (2, "base two".into()));
    world.cli(&["image", "rm", second["digest"].as_str().unwrap()]).ok();
    assert_eq!(stored_layers(&world), 0);
}

#[test]
fn a_tag_is_found_before_any_registry_and_inspect_tells_the_settings() {
    let world = World::new();
    let manifest = Layout(&world).image(&[&["a"]]);
    world.cli(&["image", "tag", Layout::REFERENCE, "127.0.0.1:1/app:v1"]).ok();
    let image = world.cli(&["image", "inspect", "127.0.0.1:1/app:v1"]).json();
    assert_eq!((&image["digest"], &image["entrypoint"]), (&manifest["digest"], &json!([])));
    world.cli(&["image", "tag", Layout::REFERENCE, "oci:x"]).exits(125).says("cannot be");
}

/// A registry on loopback that serves the layout, but never answers for the blob `withheld`.
fn stalling_registry(world: &World, manifest: &Value, withheld: &Value) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let name =
        format!("{}/app@{}", listener.local_addr().unwrap(), manifest["digest"].as_str().unwrap());
    let blobs = world.root.join("oci/blobs/sha256");
    let withheld = withheld["digest"].as_str().unwrap().to_owned();
    thread::spawn(move || {
        let mut stalled = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap_or_default();
            let request = String::from_utf8_lossy(&request[..length]);
            if request.contains(&withheld) {
                stalled.push(stream);
                continue;
            }
            let hex = request.split_once("sha256:").and_then(|(_, rest)| rest.get(..64));
            let body = hex.map(|hex| fs::read(blobs.join(hex)).unwrap()).unwrap_or_default();
            let head = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    name
}

#[test]
fn gc_spares_the_layers_of_a_pull_until_it_is_killed() {
    let world = World::new();
    let oci = Layout(&world);
    let manifest = oci.image(&[&["base"], &["middle"], &["top"]]);
    let name = stalling_registry(&world, &manifest, &oci.gzipped(&layer(&["middle"])).0);
    let puller = world.spawn(&mut world.coldroom(&["image", "pull", &name]));
    // The top layer is fetched while the one under it is awaited.
    let has_top = || world.host("grep -rsx top ../store/tmp || true").contains("top");
    assert!(soon(|| stored_layers(&world) == 1 && has_top()));
    assert_eq!(world.cli(&["gc", "--json"]).json()["layers"], 0);

    puller.signal(Signal::KILL);
    drop(puller);
    assert!(listed(&world).is_empty());
    assert_eq!(world.cli(&["gc", "--dry-run", "--json"]).json()["layers"], 1);
    assert_eq!(world.cli(&["gc", "--json"]).json()["layers"], 1);
    assert_eq!(world.host("find ../store/tmp ../store/layers ! -type d"), "");
    assert_eq!(paths(&world, &pull(&world, Layout::REFERENCE)), "base middle top");
}

#[test]
fn pulls_of_one_image_at_once_all_succeed_while_gc_runs() {
    let world = World::new();
    let manifest = Layout(&world).image(&[&["a/b"], &["a/c"], &["a/.wh.b"]]);
    let pull_it = ["image", "pull", Layout::REFERENCE];
    let commands = [&pull_it[..], &["gc"], &pull_it, &pull_it, &["gc"], &pull_it];
    let running = commands.map(|args| world.spawn(&mut world.coldroom(args)));
    running.into_iter().for_each(|command| drop(command.finish("").ok()));
    let [image] = &listed(&world)[..] else { panic!() };
    assert_eq!((&image["digest"], paths(&world, image)), (&manifest["digest"], "a a/c".into()));
}

#[test]
fn a_disk_that_fills_at_any_point_of_a_pull_leaves_the_store_valid() {
    let world = World::new();
    let mut large = tar::Builder::new(Vec::new());
    large.append(&header(EntryType::Regular, "large", 0o644, 9000), &[1; 9000][..]).unwrap();
    Layout(&world).image_of(&[layer(&["d/a", "d/b"]), large.into_inner().unwrap()]);
    // Each round has one more inode or one more page, until the pull fits.
    let script = format!(
        r#"c={}; mkdir ../store; mount -t tmpfs tmpfs ../store; $c gc >/dev/null
        for kind in nr_inodes size; do
            n=9; [ $kind = nr_inodes ] || n=1; failures=0
            while
                n=$((n + 1)); value=$n; [ $kind = nr_inodes ] || value=$((n * 4))k
                mount -o remount,$kind=$value tmpfs ../store
                ! $c image pull {reference} > out 2>&1
            do
                grep -q 'No space left' out; failures=$((failures + 1))
                $c image list > /dev/null; $c gc > /dev/null
                test -z "$(ls ../store/tmp)"
            done
            cat ../store/layers/*/root/d/*; echo " $((failures > 3))"
            $c image rm {reference} > /dev/null; mount -o remount,nr_inodes=1000 tmpfs ../store
        done"#,
        text(&binary()),
        reference = Layout::REFERENCE
    );
    assert_eq!(with_mounts(&world, &script), "d/ad/b 1\nd/ad/b 1");
}

/// `images-1.tar.gz` is a store with `legacy`, an image in release 0.1.0's format, and `layered`,
/// which a user with one id pulled. It is never made again: a new format gets an archive of its own.
fn released_store() -> World {
    let world = World::new();
    let archive = fixtures().join("released/images-1.tar.gz");
    world.host(&format!("tar --no-same-owner -C .. -xpzf {}", text(&archive)));
    world
}

#[test]
fn images_of_each_released_format_open_whole_and_survive_gc() {
    let world = released_store();
    world.cli(&["gc"]).ok();
    assert_eq!(listed(&world).len(), 2);
    for name in ["legacy", "layered"] {
        let image = world.cli(&["image", "inspect", &format!("127.0.0.1:1/{name}")]).json();
        assert_eq!(image["env"], json!({"GREETING": name}));
        let look = "echo $(find . | LC_ALL=C sort; cat etc/link; test etc/kept -ef etc/twin)";
        let expected = format!(". ./etc ./etc/kept ./etc/link ./etc/twin {name}");
        assert_eq!(inspect(&world, &image, look), expected);
    }
    for image in listed(&world) {
        world.cli(&["image", "rm", image["digest"].as_str().unwrap()]).ok();
    }
    assert_eq!(world.host("find ../store/images ../store/layers ! -type d"), "");
}

#[test]
fn layers_with_ids_that_the_caller_lacks_are_refused_until_pulled_again() {
    let world = World::new();
    Layout(&world).image(&[&["a"]]);
    let digest = world.cli(&["image", "pull", Layout::REFERENCE]).ok();
    world.host("cd ../store/images/layered/*; mv layers.* layers.range-7-7");
    world.cli(&["image", "inspect", &digest]).exits(125).says("no longer have");
    world.cli(&["image", "pull", Layout::REFERENCE]).ok();
    world.cli(&["image", "inspect", &digest]).ok();
}

#[test]
fn gc_keeps_every_layer_while_it_cannot_read_an_image() {
    let world = World::new();
    Layout(&world).image(&[&["a"]]);
    let digest = world.cli(&["image", "pull", Layout::REFERENCE]).ok();
    world.host(r#"sed -i 's/"version":1/"version":2/' ../store/images/layered/*/layers.*"#);
    world.cli(&["gc"]).says("format version 2");
    assert_eq!(stored_layers(&world), 1);
    world.cli(&["image", "rm", &digest]).ok();
    assert_eq!(stored_layers(&world), 0);
}

mod needs_busybox {
    use super::*;
    use crate::machines::fixture::{busybox_image, machine};

    #[test]
    #[ignore]
    fn an_image_of_release_0_1_0_runs_and_is_the_parent_of_a_snapshot() {
        let world = released_store();
        world.host(
            "cd ../store/images/*/root; mkdir bin; cp /bin/busybox bin; ln -s busybox bin/sh",
        );
        let old = machine(&world, "127.0.0.1:1/legacy", &[]);
        old.exec(&[], "busybox rm /etc/link; echo new > /etc/new").ok();
        world.cli(&["snapshot", &old.1, "-t", "next"]).ok();
        drop(old);
        assert!(soon(|| world.cli(&["image", "rm", "127.0.0.1:1/legacy"]).code == 0));
        world.cli(&["gc"]).ok();
        let look = "cd /etc; test ! -L link -a kept -ef twin
            echo $GREETING $(busybox cat kept new; busybox stat -c %u kept)";
        assert_eq!(machine(&world, "next", &[]).exec(&[], look).ok(), "legacy legacy new 0");
    }

    #[test]
    #[ignore]
    fn a_running_machine_keeps_its_image() {
        let world = World::new();
        let image = busybox_image(&world, &[layer(&["top"])]);
        let running = machine(&world, &image, &[]);
        world.cli(&["image", "rm", &image]).exits(125).says("in use");
        // As a step of a build is.
        world.host("rm ../store/images/layered/*/kept");
        assert_eq!(world.cli(&["gc", "--json"]).json()["layers"], 0);
        assert_eq!(running.exec(&[], "cat /top").ok(), "top");
        drop(running);
        assert!(soon(|| world.cli(&["gc", "--json"]).json()["layers"] == 2));
    }
}

mod needs_root {
    mod needs_uidmap {
        #[test]
        #[ignore]
        fn a_user_who_has_gained_a_range_of_ids_keeps_their_images() {
            crate::machines::fixture::again_with_a_range(&[
                "images::upkeep::images_of_each",
                "images::upkeep::needs_busybox",
            ]);
        }
    }
}
