use std::io::{self, Read};
use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::audit::digest;
use crate::store::GcMode;

fn store() -> (tempfile::TempDir, Store) {
    let temp = tempfile::tempdir().unwrap();
    let store = Store::open(temp.path().join("store")).unwrap();
    (temp, store)
}

fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o000);
        header.set_size(content.len() as u64);
        tar.append_pax_extensions([("mtime", &b"7.5"[..]), ("uid", b"1000")]).unwrap();
        tar.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn add(store: &Store, parent: Option<&Image>, files: &[(&str, &str)]) -> Image {
    derive(store, parent, Some(&mut &tar(files)[..]), Config::default()).unwrap()
}

fn gc(store: &Store, recent: Duration) -> collect::Collected {
    collect(store, recent, &[], GcMode::Remove).unwrap()
}

#[test]
fn a_derived_image_has_the_digest_of_its_manifest() {
    let (_temp, store) = store();
    let layer = tar(&[("a", "one")]);
    let settings = json!({"Labels": {"b": "2", "a": "1"}, "Shell": ["/bin/bash"]});
    let config: Config = serde_json::from_value(settings).unwrap();
    let image = derive(&store, None, Some(&mut &layer[..]), config).unwrap();

    let configuration = json!({
        "architecture": oci_spec::image::Arch::default(), "os": "linux",
        "config": {"Labels": {"a": "1", "b": "2"}, "Shell": ["/bin/bash"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let describe = |kind: &str, bytes: &[u8]| {
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": kind, "digest": digest(bytes), "size": bytes.len()})
    };
    let manifest = json!({
        "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": describe("config.v1+json", configuration.to_string().as_bytes()),
        "layers": [describe("layer.v1.tar", &layer)],
    });
    assert_eq!(image.details.digest, digest(manifest.to_string()));
    assert_eq!(json!(image.config()), configuration["config"]);
    let file = image.tree().unwrap().stat("/a".as_ref()).unwrap().unwrap();
    assert_eq!((file.mode, file.uid, file.mtime, image.read("a")), (0, 1000, 7, "one".into()));
}

#[test]
fn a_long_chain_stays_short_to_mount_and_needs_only_its_last_image() {
    let (_temp, store) = store();
    let mut image = derive(&store, None, None, Config::default()).unwrap();
    for step in 0..100 {
        let own = format!("d/{step}");
        let removal = format!("d/.wh.{}", step - 40);
        image = add(&store, Some(&image), &[(&own, "own"), (&removal, ""), ("last", &own)]);
        assert!(image.layers.len() <= 32);
    }
    assert_eq!(gc(&store, Duration::ZERO).images.len(), 100);
    let mut expected: Vec<_> = (60..100).map(|step| step.to_string()).collect();
    expected.sort();
    assert_eq!(
        image.tree().unwrap().names("d".as_ref()).unwrap(),
        expected.iter().map(|name| &name[..]).collect::<Vec<_>>()
    );
    assert_eq!((image.read("last"), image.read("d/60")), ("d/99".into(), "own".into()));
}

#[test]
fn gc_removes_an_intermediate_image_only_once_nothing_keeps_it() {
    let (temp, store) = store();
    let owner = temp.path().join("run");
    std::fs::create_dir(&owner).unwrap();
    let [held, pinned, kept, tagged] =
        ["a", "b", "c", "d"].map(|name| add(&store, None, &[(name, "")]));
    keep_for(&store, &pinned, &owner).unwrap();
    keep(&kept).unwrap();
    tag(&store, "app", &tagged).unwrap();
    let [first, second] = [&held, &pinned].map(|image| image.details.digest.clone());
    drop((pinned, kept, tagged));
    assert!(gc(&store, Duration::ZERO).images.is_empty());
    drop(held);
    assert!(gc(&store, Duration::from_secs(3600)).images.is_empty());
    let collected = gc(&store, Duration::ZERO);
    assert_eq!((collected.images, collected.layers), (vec![first], 1));
    std::fs::remove_dir(&owner).unwrap();
    discard(&store, &second).unwrap();
    assert!(stored(&store, &second).unwrap().is_none());
    assert_eq!(list(&store, |_, names| names.len()).unwrap().len(), 2);
}

#[test]
fn a_layer_that_cannot_be_read_to_its_end_leaves_nothing() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("it broke"))
        }
    }
    let (_temp, store) = store();
    let layer = tar(&[("a", "one"), ("b", "two")]);
    for length in (0..=layer.len()).step_by(256) {
        let made =
            derive(&store, None, Some(&mut layer[..length].chain(Broken)), Config::default());
        assert!(made.unwrap_err().to_string().contains("it broke"));
    }
    assert!(digests(&store).unwrap().is_empty());
    assert!(names_in(&store.path().join("tmp")).unwrap().is_empty());
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn a_damaged_tar_is_read_within_bounds_or_refused(
        sparse in "(major=1|size=[0-9]{1,20}|realsize=9|map=[0-9,]{0,9}|offset=1|numbytes=3)",
        content in "[0-9\n]{0,12}",
        damage in prop::collection::vec((0..2048usize, "[0-9 =\nLKSx]|\\x00"), 0..4),
    ) {
        let (key, value) = sparse.split_once('=').unwrap();
        let key = format!("GNU.sparse.{key}");
        let mut tar = tar::Builder::new(Vec::new());
        let records = [("GNU.sparse.realsize", &b"99"[..]), (&key[..], value.as_bytes())];
        tar.append_pax_extensions(records).unwrap();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, "a/b", content.as_bytes()).unwrap();
        let mut bytes = tar.into_inner().unwrap();
        for (place, byte) in damage {
            bytes[place] = byte.as_bytes()[0];
        }
        // The check gives a header without a checksum the right one.
        bytes[148..156].fill(0);
        bytes[1024..][148..156].fill(0);
        fuzz::layer(&bytes);
    }
}
