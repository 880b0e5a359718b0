//! Snapshots beside running processes, kills, a full disk and trees that no image can hold.

mod needs_busybox {
    use std::{fs, thread};

    use rustix::process::{Pid, Signal};

    use super::super::*;
    use crate::embedding::running;

    #[test]
    #[ignore]
    fn snapshots_at_once_each_see_one_moment_of_a_busy_machine() {
        let world = World::new();
        let first = machine(&world, &base(&world), &[]);
        let pass = "mkdir /t/z; touch /t/a/baton
            while mv /t/a/baton /t/z; do mv /t/z/baton /t/a; done > /dev/null 2>&1 &";
        first.exec(&[], pass).ok();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let taken = snapshot(&world, &first);
                    assert_eq!(in_fork(&world, &taken, "find /t -name baton | wc -l"), "1");
                });
            }
        });
        let stopped = "grep -l 'State:.T' /proc/[0-9]*/status 2> /dev/null | wc -l";
        assert_eq!(first.exec(&[], stopped).ok(), "0");
    }

    #[test]
    #[ignore]
    fn what_no_image_can_hold_is_refused_by_name_and_the_machine_goes_on() {
        let world = World::new();
        let first = machine(&world, &base(&world), &[]);
        for (make, words) in [
            ("touch /t/.wh.c", "cannot hold /t/.wh.c"),
            ("mkdir /t/.wh..wh..opq", "cannot hold /t/.wh..wh..opq"),
            (&format!("mkdir -p /t/{}", "d/".repeat(300)), "256 levels"),
        ] {
            first.exec(&[], make).ok();
            world.cli(&["snapshot", &first.1]).exits(125).says(words);
            first.exec(&[], "rm -rf /t/.wh.* /t/d").ok();
        }
        first.exec(&[], &format!("ln -s {} /t/canary", text(&world.canary))).ok();
        let look = "cat /t/c; test -L /t/canary -a ! -e /t/canary";
        assert_eq!(in_fork(&world, &snapshot(&world, &first), look), "t/c");
    }

    #[test]
    #[ignore]
    fn a_kill_of_the_caller_or_of_the_supervisor_leaves_the_store_valid() {
        let world = World::new();
        let image = base(&world);
        let first = machine(&world, &image, &[]);
        let fill = |name| format!("mkdir /t/{name}; cd /t/{name}; seq 1500 | xargs touch");
        let begin = || {
            let drafts = || fs::read_dir(world.store.join("tmp")).map_or(0, Iterator::count);
            let before = drafts();
            let mut caller = world.spawn(&mut world.coldroom(&["snapshot", &first.1]));
            assert!(soon(|| drafts() > before || caller.child.try_wait().unwrap().is_some()));
            caller
        };
        first.exec(&[], &fill("one")).ok();
        drop(begin());
        first.exec(&[], "true").ok();
        let kept = snapshot(&world, &first);

        first.exec(&[], &fill("two")).ok();
        let supervisor = running(&world)[0]["pid"].as_i64().unwrap() as i32;
        let caller = begin();
        rustix::process::kill_process(Pid::from_raw(supervisor).unwrap(), Signal::KILL).unwrap();
        caller.finish("");
        world.cli(&["gc"]).ok();
        assert_eq!(in_fork(&world, &kept, "ls /t/one | wc -l"), "1500");
        for listed in world.cli(&["image", "list", "--json"]).json()["images"].as_array().unwrap() {
            let count = in_fork(&world, listed["digest"].as_str().unwrap(), "ls /t/two | wc -l");
            assert!(count == "0" || count == "1500", "{count}");
        }
    }

    mod needs_root {
        use super::*;

        #[test]
        #[ignore]
        fn on_a_full_disk_the_machine_goes_on_and_a_later_snapshot_is_whole() {
            let world = World::new();
            base(&world);
            let script = r#"
                truncate -s 60M ../disk; mkfs.ext4 -q -m 0 ../disk; mkdir ../small
                mount -o loop ../disk ../small
                export COLDROOM_STORE=$PWD/../small/store
                start() { "$0" start --no-project --writable-root --image "$@" > /dev/null; }
                trap '"$0" stop first; "$0" stop fork' EXIT
                start oci:../oci:v1 --name first
                "$0" exec first -- sh -c 'head -c 8000000 /dev/urandom > /t/large'
                fallocate -l $(($(df --output=avail ../small | tail -1) - 3000))K ../small/filler
                if "$0" snapshot first; then exit 1; fi
                "$0" exec first -- md5sum /t/large
                rm ../small/filler
                start $("$0" snapshot first) --name fork
                "$0" exec fork -- md5sum /t/large
            "#;
            let mut command = world.command("unshare");
            command.args(["--mount", "sh", "-ec", script]).arg(binary());
            let done = world.run(command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"), "");
            let sums = done.says("space").ok();
            let (machine, fork) = sums.split_once('\n').unwrap();
            assert_eq!(machine, fork);
        }
    }
}
