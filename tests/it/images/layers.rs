//! Layers: shared between images, and unpacked whatever form of tar they have.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;
use tar::EntryType;

use super::layout::{HERE, Layout, digest, header, layer};
use super::{assert_refused, inspect, paths, pull, with_mounts};
use crate::world::{World, binary, text};

/// A tar of one member that holds `content`, after a pax header.
fn with_records(kind: EntryType, records: &[(&str, &[u8])], content: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_pax_extensions(records.iter().copied()).unwrap();
    tar.append(&header(kind, "member", 0o755, content.len() as u64), content.as_bytes()).unwrap();
    tar.into_inner().unwrap()
}

fn layers(image: &Value) -> &[Value] {
    image["layers"].as_array().unwrap()
}

#[test]
fn a_layer_is_stored_and_fetched_once_whatever_is_under_it() {
    let world = World::new();
    let oci = Layout(&world);
    let listed = &["opt/", "opt/listed"][..];
    let implied = &["usr/implied"][..];
    oci.image(&[&["usr/", "usr/one"], listed, implied]);
    let first = pull(&world, Layout::REFERENCE);

    oci.image(&[&["usr/", "usr/two"], listed, implied]);
    fs::remove_file(world.workspace.join(Layout::path(&oci.gzipped(&layer(listed)).0))).unwrap();
    let second = pull(&world, Layout::REFERENCE);
    assert_eq!(layers(&first)[..2], layers(&second)[..2]);
    assert_eq!(paths(&world, &second), "opt opt/listed usr usr/implied usr/two");

    oci.image(&[&["usr/ #750"], implied]);
    assert_eq!(inspect(&world, &pull(&world, Layout::REFERENCE), "stat -c %a usr"), "750");
    oci.image(&[&["usr -> opt"], listed, implied]);
    assert_eq!(paths(&world, &pull(&world, Layout::REFERENCE)), "opt opt/implied opt/listed usr");
}

#[test]
fn the_listed_root_is_the_whole_tree_and_no_sandbox_sees_more_links() {
    let world = World::new();
    let base = [
        "d/ #750 @7",
        "d/gone",
        "d/own #4600 @7",
        "d/twin = d/own #4600 @7",
        "link -> d/own",
        "plain",
    ];
    let images = ["one", "two"].map(|own| {
        Layout(&world).image(&[&base, &["d/.wh.gone", own]]);
        pull(&world, Layout::REFERENCE)
    });
    assert_eq!(world.host("find ../store -maxdepth 3 -name copies"), "");

    let roots = images.each_ref().map(|image| {
        let listed = world.cli(&["image", "list", "--json"]).json();
        let mut listed = listed["images"].as_array().unwrap().iter();
        let own = listed.find(|it| it["digest"] == image["digest"]).unwrap();
        own["root"].as_str().unwrap().to_owned()
    });
    let look = "echo $(find . -mindepth 1 -user $(id -u) | LC_ALL=C sort; cat link
        stat -c ' %a %Y' d d/own; test d/own -ef d/twin && echo same)";
    assert_eq!(
        world.host(&format!("cd {}; {look}", roots[0])),
        "./d ./d/own ./d/twin ./link ./one ./plain d/own 750 1000000 600 1000000 same"
    );
    world.host(&format!("test {}/plain -ef {}/plain", roots[0], roots[1]));
    assert_eq!(inspect(&world, &images[0], "stat -c %h plain d/own"), "1\n2");

    for image in &images {
        world.cli(&["image", "rm", image["digest"].as_str().unwrap()]).ok();
    }
    assert_eq!(world.host("find ../store/images ../store/layers ! -type d"), "");
}

#[test]
fn a_pax_value_may_hold_newlines() {
    let world = World::new();
    let name = format!("{}\n9 path=x\n", "n".repeat(120));
    Layout(&world).image_of(&[
        with_records(
            EntryType::Regular,
            &[("comment", b"a\nb\n"), ("path", name.as_bytes()), ("mtime", b"-1.25")],
            "whole",
        ),
        with_records(EntryType::Symlink, &[("linkpath", name.as_bytes())], ""),
    ]);
    let image = pull(&world, Layout::REFERENCE);
    assert_eq!(inspect(&world, &image, "cat member; stat -Lc ' %.2Y' member"), "whole -1.25");
}

#[test]
fn holes_of_every_format_take_no_disk() {
    let world = World::new();
    world.host("echo start > file; truncate -s 3G file; echo middle >> file; truncate -s 4G file");
    for format in ["gnu", "pax --sparse-version 0.0", "pax --sparse-version 0.1", "pax"] {
        world.host(&format!("tar --sparse --format {format} -cf ../sparse.tar file src"));
        Layout(&world).image_of(&[fs::read(world.root.join("sparse.tar")).unwrap()]);
        let look = "echo $(head -c 6 file; tail -c +$((3 << 30)) file | head -c 8 | tr -d '\\0'
            stat -c %s file; test $(du -k file | cut -f1) -lt 1000 && ls src)";
        let found = inspect(&world, &pull(&world, Layout::REFERENCE), look);
        assert_eq!(found, "start middle 4294967296 calc.py", "{format}");
    }
}

#[test]
fn a_layer_of_zeros_unpacks_to_holes() {
    const SIZE: u64 = 320 << 20;
    let world = World::new();
    let oci = Layout(&world);
    let mut tar = header(EntryType::Regular, "lastlog", 0o644, SIZE).as_bytes().to_vec();
    let start = zstd::encode_all(&tar[..], 1).unwrap();
    let zeros = zstd::encode_all(&vec![0; 8 << 20][..], 1).unwrap().repeat(40);
    tar.resize(tar.len() + SIZE as usize, 0);
    let blob = oci.blob("layer.v1.tar+zstd", [start, zeros].concat());
    oci.tag(oci.manifest(HERE, &[(blob, digest(tar))]));
    let image = pull(&world, Layout::REFERENCE);
    let file = fs::metadata(format!("{}/lastlog", layers(&image)[0].as_str().unwrap())).unwrap();
    assert_eq!((file.len(), file.blocks() < 100), (SIZE, true));
}

#[test]
fn an_image_keeps_its_xattrs_but_cannot_steer_the_overlay() {
    let world = World::new();
    let net_raw = [[1, 0, 0, 2], (1u32 << 13).to_le_bytes(), [0; 4], [0; 4], [0; 4]].concat();
    let directory: [(&str, &[u8]); 5] = [
        ("path", b"d"),
        ("SCHILY.xattr.user.note", b"two\nlines"),
        ("SCHILY.xattr.user.overlay.opaque", b"y"),
        ("SCHILY.xattr.trusted.overlay.opaque", b"y"),
        ("SCHILY.xattr.user.coldroom.owner", b"5:5"),
    ];
    Layout(&world).image_of(&[
        layer(&["d/lower"]),
        with_records(EntryType::Directory, &directory, ""),
        with_records(EntryType::Regular, &[("SCHILY.xattr.security.capability", &net_raw)], ""),
        layer(&["d/upper"]),
    ]);
    let image = pull(&world, Layout::REFERENCE);
    assert_eq!(paths(&world, &image), "d d/lower d/upper member");
    let xattrs = |layer: usize, name: &str| {
        let path = format!("{}/{name}", layers(&image)[layer].as_str().unwrap());
        let print = "import os, sys; p = sys.argv[1]; \
            print(*((n, os.getxattr(p, n)[:9]) for n in os.listxattr(p) if 'selinux' not in n))";
        world.host(&format!("python3 -c \"{print}\" {path}"))
    };
    assert_eq!([xattrs(2, "d"), xattrs(0, "d")], [r"('user.note', b'two\nlines')"; 2]);
    // Revision 3 holds only for the image's own root, and so not on the host.
    assert_eq!(
        xattrs(1, "member"),
        r"('security.capability', b'\x01\x00\x00\x03\x00 \x00\x00\x00')"
    );
}

#[test]
fn a_broken_tar_is_refused_with_its_fault() {
    let world = World::new();
    let mut wrong_sum = layer(&["file"]);
    wrong_sum[0] ^= 1;
    let overlapping: [(&str, &[u8]); 2] =
        [("GNU.sparse.size", b"9"), ("GNU.sparse.map", b"0,2,1,2")];
    let deep = "d/".repeat(300);
    for (tar, complaint) in [
        (wrong_sum, "wrong checksum"),
        (layer(&["file"])[..514].to_vec(), "ends too early"),
        (with_records(EntryType::Regular, &overlapping, "four"), "does not fit"),
        (with_records(EntryType::Regular, &[("size", b"-1")], ""), "bad number"),
        (with_records(EntryType::Regular, &[("path", b"a\0b")], ""), "NUL"),
        (with_records(EntryType::Regular, &[("path", deep.as_bytes())], ""), "256 levels"),
    ] {
        Layout(&world).image_of(&[tar]);
        assert_refused(&world, complaint);
    }
}

#[test]
fn a_tall_image_is_flattened_and_its_link_counts_stay() {
    let world = World::new();
    let mut tars = vec![layer(&["base/a", "base/b", "gone/old"])];
    tars.extend((0..100).map(|number| layer(&[&format!("step/{number}"), "step/last"])));
    tars.push(layer(&[".wh.gone", "step/.wh.0"]));
    tars.push(layer(&["gone/new #4750", "gone/one", "gone/two = gone/one"]));
    Layout(&world).image_of(&tars);
    let image = pull(&world, Layout::REFERENCE);
    assert_eq!(layers(&image).len(), 2);
    let look = "echo $(ls step | wc -l; ls gone base; cat step/1; stat -c ' %h %a %Y' gone/new)
        test gone/one -ef gone/two";
    let expected = "100 base: a b gone: new one two step/1 1 4750 1000000";
    assert_eq!(inspect(&world, &image, look), expected);
    world.cli(&["gc"]).ok();
    assert_eq!(inspect(&world, &image, look), expected);
}

#[test]
fn a_store_on_an_overlay_does_without_whiteouts() {
    let world = World::new();
    Layout(&world).image(&[&["d/gone", "d/kept"], &["d/.wh.gone", "new"]]);
    let script = format!(
        "mkdir ../memory ../store; mount -t tmpfs tmpfs ../memory; (cd ../memory; mkdir l u w
         mount -t overlay -o userxattr,lowerdir=l,upperdir=u,workdir=w overlay ../store)
         cd $({} image inspect {} | grep -o '/[^\"]*/root' | sort -u); echo $(find . | sort)",
        text(&binary()),
        Layout::REFERENCE
    );
    assert_eq!(with_mounts(&world, &script), ". ./d ./d/kept ./new");
}
