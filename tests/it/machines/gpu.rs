//! `--gpu`, on a host whose devices and driver are stand-ins in a private mount namespace. No GPU
//! is used.

use std::fs;

use tar::EntryType;

use super::fixture::{busybox_image, machine};
use crate::images::layout::{header, layer};
use crate::world::{Done, World, binary};

/// Makes a /dev with the devices in `$DEVICES`, each of which reads as /dev/zero does.
const HOST: &str = r#"
mkdir -p ../dev; mount -t tmpfs none ../dev; mkdir ../dev/pts ../dev/shm
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty ../dev
for name in $DEVICES; do mknod -m 666 ../dev/$name c 1 5; done
mount --rbind ../dev /dev
mount --bind ../driver/conf /etc/ld.so.conf.d
mount -t tmpfs none /sys/module; mkdir /sys/module/nvidia; echo 550.1 > /sys/module/nvidia/version
exec "$@"
"#;
const DEVICES: &str = "nvidia0 nvidia1 nvidiactl nvidia-uvm nvidia-modeset";

/// Version 550.1 is loaded, and a stale one comes first in the search.
const DRIVER: &str = r#"
mkdir -p ../driver/conf ../driver/lib ../driver/stale ../driver/bin; cd ../driver
printf '# The driver\n%s/stale\n%s/lib\n' $PWD $PWD > conf/nvidia.conf
library() {
    echo "const char *version(void) { return \"$3\"; }" |
        cc -xc -shared -fPIC -Wl,-soname,$2.so.1 -o $1/$2.so.$3 -
    ln -s $2.so.$3 $1/$2.so.1
}
library stale libcuda 535.9; library lib libcuda 550.1; library lib libcudart 550.1
echo 'const char *version(void); int puts(const char *); int main(void) { puts(version()); }' |
    cc -o bin/nvidia-smi -xc - -xnone lib/libcuda.so.1
"#;

fn on_host(world: &World, devices: &str, args: &[&str]) -> Done {
    let mut command = world.command("unshare");
    command.env("DEVICES", devices).args(["--mount", "sh", "-ec", HOST, "sh"]).arg(binary());
    world.run(command.args(args), "")
}

fn world_with_driver() -> World {
    let mut world = World::new();
    world.host(DRIVER);
    world.set_env("PATH", format!("{}/driver/bin:/usr/bin:/bin", world.root.display()));
    world
}

/// BusyBox with glibc, and with a CUDA toolkit of its own.
fn image_with_libc(world: &World) -> String {
    let mut tar = tar::Builder::new(Vec::new());
    for path in world.host("ldd /bin/true | grep -o '/[^ ]*'").lines() {
        let content = fs::read(path).unwrap();
        let header = header(EntryType::Regular, &path[1..], 0o755, content.len() as u64);
        tar.append(&header, content.as_slice()).unwrap();
    }
    let toolkit = layer(&["usr/", "usr/lib/", "usr/lib/libcudart.so.1"]);
    busybox_image(world, &[tar.into_inner().unwrap(), toolkit])
}

mod needs_root {
    use super::*;

    #[test]
    #[ignore]
    fn the_devices_are_granted_only_when_asked_for_and_present() {
        let world = world_with_driver();
        let script = "cd /dev; echo nvidia*; head -c 3 nvidia1 | wc -c";
        let run = |devices, flags: &[&str]| {
            on_host(&world, devices, &[&["run"], flags, &["--", "sh", "-c", script]].concat())
        };
        assert_eq!(run(DEVICES, &["--gpu"]).ok(), "nvidia-uvm nvidia0 nvidia1 nvidiactl\n3");
        assert_eq!(run(DEVICES, &[]).ok(), "nvidia*\n0");
        run("nvidia1 nvidiactl", &["--gpu"]).exits(0).says("nvidia-modprobe");
        run("nvidiactl", &["--gpu"]).exits(125).says("no NVIDIA GPU");
    }

    mod needs_busybox {
        use super::*;

        #[test]
        #[ignore]
        fn an_image_finds_the_loaded_driver_and_keeps_its_own_toolkit() {
            let world = world_with_driver();
            let image = image_with_libc(&world);
            let script = "nvidia-smi; env -i /coldroom/gpu/bin/nvidia-smi; ls $LD_LIBRARY_PATH
                          cat /usr/lib/libcudart.so.1; ! touch /usr/lib/libcuda.so.1";
            let run = |flags: &[&str]| {
                let args = [&["run", "--image", &image], flags, &["--", "sh", "-ec", script]];
                on_host(&world, DEVICES, &args.concat())
            };
            let expected = "550.1\n550.1\nlibcuda.so.1\nlibcuda.so.550.1\nusr/lib/libcudart.so.1";
            assert_eq!(run(&["--gpu"]).ok(), expected);
            assert_eq!(run(&["--gpu", "--writable-root"]).ok(), expected);
            run(&[]).exits(127);

            let start = ["start", "--gpu", "--no-project", "--writable-root", "--image", &image];
            let name = on_host(&world, DEVICES, &start).ok();
            let smi = world.cli(&["exec", &name, "--", "sh", "-c", "nvidia-smi > /usr/lib/seen"]);
            let snapshot = world.cli(&["snapshot", &name]);
            world.cli(&["stop", &name]);
            smi.ok();
            let left = "ls /usr/lib; cat /usr/lib/seen; ! env | grep gpu";
            let left = machine(&world, &snapshot.ok(), &[]).exec(&[], left).ok();
            assert_eq!(left, "libcudart.so.1\nseen\n550.1");

            world.host("rm ../driver/lib/libcuda.*");
            run(&["--gpu"]).exits(125).says("no libcuda.so.1");
        }
    }
}
