//! A small image with a shell, and machines that run it.

use std::process::Command;
use std::{env, fs};

use tar::EntryType;

use crate::embedding::Started;
use crate::images::layout::{HERE, Layout, digest, header, layer};
use crate::world::{World, binary, checkout, tool};

/// Writes an image of BusyBox and then `layers`, which are tars, and gives its digest. It has the
/// users `root` and `agent`.
pub fn busybox_image(world: &World, layers: &[Vec<u8>]) -> String {
    let layout = Layout(world);
    let tars = [busybox_layer(world)].into_iter().chain(layers.iter().cloned());
    let blobs: Vec<_> = tars.map(|tar| (layout.blob("layer.v1.tar", &tar), digest(&tar))).collect();
    layout.tag(layout.manifest(HERE, &blobs));
    world.cli(&["image", "pull", Layout::REFERENCE]).ok()
}

pub fn machine<'a>(world: &'a World, image: &str, flags: &[&str]) -> Started<'a> {
    Started::new(world, &[&["--no-project", "--writable-root", "--image", image], flags].concat())
}

/// Runs the tests that `filters` select again, as an ordinary user with a range of subordinate ids.
/// Call it from `needs_root::needs_uidmap`. That user exists only in a private mount namespace.
#[track_caller]
pub fn again_with_a_range(filters: &[&str]) {
    const SCRIPT: &str = r#"
        cd "$1"; chmod 755 .
        { cat /etc/passwd; echo ranged:x:4343:4343::/nonexistent:/bin/sh; } > passwd
        echo ranged:1000000:65536 | tee subuid > subgid
        chmod 644 passwd subuid subgid
        for file in passwd subuid subgid; do mount --bind $file /etc/$file; done
        touch tests coldroom; mkdir checkout tools
        mount --bind "$2" tests; mount --bind "$3" coldroom; mount --bind "$4" checkout
        if test -d "$5"; then mount --bind "$5" tools; fi
        shift 5
        unset COLDROOM_FIXTURES
        export HOME=/nonexistent PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
        export COLDROOM_BIN="$PWD/coldroom" COLDROOM_CHECKOUT="$PWD/checkout" COLDROOM_TOOLS="$PWD/tools"
        exec setpriv --reuid 4343 --regid 4343 --clear-groups "$PWD/tests" "$@"
    "#;
    let scratch = tempfile::tempdir().unwrap();
    let done = Command::new("unshare")
        .args(["--mount", "--propagation", "private", "sh", "-ec", SCRIPT, "sh"])
        .args([scratch.path().into(), env::current_exe().unwrap(), binary(), checkout(), tool("")])
        .args(["--include-ignored", "--skip", "needs_root::"])
        .args(filters)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success() && !said.contains("running 0 tests"), "{said}");
}

fn busybox_layer(world: &World) -> Vec<u8> {
    let applets = world.host("busybox --list");
    let applets = applets.lines().filter(|name| *name != "busybox");
    let links: Vec<String> = applets.map(|name| format!("bin/{name} -> busybox")).collect();
    let mut members = vec!["bin/", "etc/", "home/", "root/ #700", "srv/", "tmp/ #1777"];
    members.extend(links.iter().map(String::as_str));
    let mut start = layer(&members);
    // Two empty blocks end a tar.
    start.truncate(start.len() - 1024);

    let users = "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n";
    let mut tar = tar::Builder::new(start);
    for (path, mode, content) in [
        ("bin/busybox", 0o755, fs::read("/bin/busybox").unwrap()),
        ("etc/passwd", 0o644, users.into()),
        ("etc/group", 0o644, "root:x:0:\nagent:x:1000:\n".into()),
    ] {
        let header = header(EntryType::Regular, path, mode, content.len() as u64);
        tar.append(&header, content.as_slice()).unwrap();
    }
    tar.into_inner().unwrap()
}
