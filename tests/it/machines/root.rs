//! A machine's root: on disk, limited in size, and as the image's maker meant it.

mod needs_busybox {
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::path::PathBuf;

    use coldroom_jail::Ownership;
    use serde_json::Value;
    use tar::EntryType;

    use crate::embedding::Started;
    use crate::images::layout::{Layout, header, layer};
    use crate::machines::fixture::{busybox_image, machine};
    use crate::world::*;

    fn has_range() -> bool {
        !matches!(Ownership::detect().unwrap(), Ownership::Single { .. })
    }

    /// A layer with /bin/call, which is machine.c, and with the HOME and a second group of `agent`.
    fn tools(world: &World) -> Vec<u8> {
        world.host(&format!("cc -static -o ../call {}/machine.c", text(&fixtures())));
        let program = fs::read(world.root.join("call")).unwrap();
        let groups = b"root:x:0:\nagent:x:1000:\nstaff:x:50:agent\n".to_vec();
        let mut tar = tar::Builder::new(Vec::new());
        for (kind, path, mode, owner, content) in [
            (EntryType::Regular, "bin/call", 0o755, 0, program),
            (EntryType::Regular, "etc/group", 0o644, 0, groups),
            (EntryType::Directory, "home/agent/", 0o750, 1000, Vec::new()),
        ] {
            let mut header = header(kind, path, mode, content.len() as u64);
            header.set_uid(owner);
            header.set_gid(owner);
            header.set_cksum();
            tar.append(&header, content.as_slice()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    /// The last image that was written, with this `USER`.
    fn with_user(world: &World, user: &str) -> String {
        with_setting(world, "User", user)
    }

    fn with_setting(world: &World, key: &str, value: &str) -> String {
        let read = |path: &str| serde_json::from_str::<Value>(&world.read(path)).unwrap();
        let layout = Layout(world);
        let mut manifest = read(&Layout::path(&read("../oci/index.json")["manifests"][0]));
        let mut config = read(&Layout::path(&manifest["config"]));
        config["config"][key] = value.into();
        manifest["config"] = layout.blob("config.v1+json", config.to_string());
        layout.tag(layout.blob("manifest.v1+json", manifest.to_string()));
        world.cli(&["image", "pull", Layout::REFERENCE]).ok()
    }

    /// The upper directory of each machine in the store.
    fn uppers(world: &World) -> Vec<PathBuf> {
        let all = fs::read_dir(world.store.join("tmp")).unwrap();
        let uppers = all.map(|entry| entry.unwrap().path().join("d/machine/changes"));
        uppers.filter(|upper| upper.exists()).collect()
    }

    fn names(directory: &PathBuf) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    #[ignore]
    fn the_upper_directory_holds_only_what_commands_wrote_and_goes_at_the_stop() {
        let world = World::new();
        let image = busybox_image(&world, &[layer(&["etc/ #750"])]);
        let sandbox = Started::new(&world, &["--writable-root", "--image", &image]);
        assert_eq!(
            sandbox.exec(&[], "grep -c localhost /etc/hosts; stat -c %a /etc").ok(),
            "2\n750"
        );
        let [upper] = &uppers(&world)[..] else { panic!("not one machine") };
        assert!(names(upper).is_empty());
        assert_eq!(upper.ancestors().nth(2).unwrap().metadata().unwrap().mode() & 0o777, 0o700);

        sandbox.exec(&[], "echo 10.0.0.1 db >> /etc/hosts; sed -i s/db/web/ /etc/hosts").ok();
        assert_eq!(sandbox.exec(&[], "tail -n1 /etc/hosts").ok(), "10.0.0.1 web");
        assert_eq!(names(upper), ["etc"]);
        sandbox.exec(&[], "mkdir -p /a/b; chown 7:7 /a/b; chmod 0 /a/b /a").ok();
        drop(sandbox);
        assert!(soon(|| uppers(&world).is_empty()));
    }

    #[test]
    #[ignore]
    fn a_killed_machines_root_is_swept_by_the_next_and_by_gc_and_a_running_ones_is_not() {
        let world = World::new();
        let image = busybox_image(&world, &[]);
        let flags = ["--writable-root", "--image", &image];
        let running = machine(&world, &image, &[]);
        for sweep in [&[&["run"], &flags[..], &["--", "true"]].concat(), &vec!["gc"]] {
            let script = "mkdir /a; touch /a/b; chown -R 7 /a; chmod 0 /a; echo ready; read line";
            let mut killed = world.spawn(&mut world.sandbox(DEVELOPER, &flags, script));
            assert!(soon(|| uppers(&world).iter().any(|upper| upper.join("a").exists())));
            killed.signal(rustix::process::Signal::KILL);
            killed.child.wait().unwrap();
            assert_eq!(uppers(&world).len(), 2);
            assert!(soon(|| world.cli(sweep).code == 0 && uppers(&world).len() == 1));
        }
        running.exec(&[], "touch /still").ok();
    }

    #[test]
    #[ignore]
    fn home_tmp_and_the_workdir_are_the_images_and_missing_ones_are_made() {
        let world = World::new();
        let own = ["root/.profile", "tmp/seed", "workspace/", "workspace/f", "etc/nsswitch.conf"];
        let image = busybox_image(&world, &[layer(&own), layer(&[".wh.srv"])]);
        let sandbox = machine(&world, &image, &[]);
        let seen = "cat ~/.profile /tmp/seed /workspace/f /etc/nsswitch.conf; touch /workspace/g";
        assert_eq!(sandbox.exec(&[], seen).ok(), own.concat().replacen("workspace/", "", 1));
        assert_eq!(sandbox.exec(&[], "pwd; ls -A; stat -c %a /var/tmp").ok(), "/srv\n1777");
        let read_only = ["--image", &image];
        assert_eq!(
            world.sh(DEVELOPER, &read_only, "echo $HOME; ls /tmp/se* || :"),
            "/coldroom/home"
        );
    }

    #[test]
    #[ignore]
    fn an_image_that_names_no_user_or_directory_starts_as_under_the_first_release() {
        let world = World::new();
        busybox_image(&world, &[]);
        let image = with_setting(&world, "WorkingDir", "");
        let sandbox = machine(&world, &image, &[]);
        assert_eq!(sandbox.exec(&[], "echo $(id -u; pwd; ls -A)").ok(), "0 /workspace");
        assert!(world.cli(&["ps"]).ok().ends_with("  -"));
        assert_eq!(world.cli(&["ps", "--json"]).json()["sandboxes"][0]["workspace"], "/workspace");

        // As in Docker.
        let at_root = machine(&world, &image, &["--workdir", "/"]);
        assert_eq!(at_root.exec(&[], "mkdir workspace; pwd").ok(), "/");
        world.write("Dockerfile", format!("FROM {image}\nRUN test $PWD = / && mkdir workspace"));
        world.cli(&["image", "build", "."]).ok();
        let with_project = ["--writable-root", "--image", &image, "--workdir", "/"];
        world.run(&mut world.sandbox(DEVELOPER, &with_project, "true"), "").exits(125);
    }

    #[test]
    #[ignore]
    fn the_images_user_is_the_default_with_its_groups_or_is_emulated() {
        let world = World::new();
        busybox_image(&world, &[tools(&world)]);
        let image = with_user(&world, "agent");
        let with_project = ["--writable-root", "--image", &image];
        assert_eq!(world.sh(DEVELOPER, &with_project, "touch new; echo $(id -u) $HOME"), "0 /root");
        let flags = ["--no-project", "--writable-root", "--image", &image];
        let who = "echo $(id -u) $HOME; touch ~/mine; call listen; call icmp";
        let (done, report) = world.report(DEVELOPER, &flags, who);
        if has_range() {
            assert_eq!(done.ok(), "1000 /home/agent");
            assert_eq!(report["enforced"]["emulated_owners"], Value::Null);
            let sandbox = machine(&world, &image, &["--workdir", "/home/agent/new"]);
            assert_eq!(sandbox.exec(&[], "id -G; ! touch /etc/x").ok(), "1000 50");
            let as_root = sandbox.exec(&["--user", "root"], "touch /etc/x; echo $(id -u) $HOME");
            assert_eq!(as_root.ok(), "0 /root");
            assert_eq!(sandbox.exec(&["--user", "agent:staff"], "id -G").ok(), "50");
        } else {
            assert_eq!(done.says("owners are emulated").ok(), "0 /home/agent");
            assert_eq!(report["enforced"]["emulated_owners"], true);
            let change = "touch /f; chown 7:7 /f; stat -c %u /f";
            assert_eq!(
                world.sh(DEVELOPER, &flags, &format!("{change}; su agent -c 'id -u'")),
                "0\n0"
            );
            assert!(!world.can(DEVELOPER, &["--writable-root"], "touch /f && chown 7:7 /f"));
        }
        let unknown = ["--no-project", "--writable-root", "--image", &with_user(&world, "ghost")];
        world.run(&mut world.sandbox(DEVELOPER, &unknown, "true"), "").exits(125).says("ghost");
    }

    #[test]
    #[ignore]
    fn a_read_only_image_shows_a_project_in_another_users_home() {
        let world = World::new();
        let image = busybox_image(&world, &[tools(&world), layer(&["srv/secret #600"])]);
        let flags = ["--image", &image, "--workdir", "/home/agent/app"];
        assert_eq!(world.sh(DEVELOPER, &flags, "ls src; cat /srv/secret"), "calc.py\nsrv/secret");
    }

    #[test]
    #[ignore]
    fn setuid_works_in_the_root_and_never_reaches_the_workspace() {
        let world = World::new();
        let image = busybox_image(&world, &[tools(&world)]);
        let with_project = Started::new(&world, &["--writable-root", "--image", &image]);
        for sandbox in [&with_project, &machine(&world, &image, &[])] {
            let make =
                "cp /bin/call /bin/up; chgrp 50 /bin/up; chmod 6755 /bin/up; stat -c %a /bin/up";
            assert_eq!(sandbox.exec(&[], make).ok(), "6755");
            if has_range() {
                let ids = sandbox.exec(&["--user", "agent"], "call euid; up euid");
                assert_eq!(ids.ok(), "1000\n0");
            }
            let layers = "grep -E '^(CapBnd|Seccomp):' /proc/self/status | cut -f2";
            assert_eq!(sandbox.exec(&[], layers).ok(), "00000000000424fb\n2");
        }
        with_project.exec(&[], "touch f; ln -s $PWD/f /link; mkdir d; chmod 2755 d").ok();
        for refused in ["chmod 4755 f", "chmod 2755 f", "chmod 4755 /link", "chmod 4755 d"] {
            assert_ne!(with_project.exec(&[], refused).code, 0, "{refused}");
        }
        if has_range() {
            let own = "cd; touch f; mkdir d; chmod 4755 f; chmod 2770 d; stat -c %a f d";
            assert_eq!(with_project.exec(&["--user", "agent"], own).ok(), "4755\n2770");
            with_project.exec(&[], "touch theirs; chown agent theirs").ok();
            for refused in ["chmod 4755 /bin/call", "chmod 4755 theirs", "chmod 2777 d"] {
                assert_ne!(with_project.exec(&["--user", "agent"], refused).code, 0, "{refused}");
            }
        }
        with_project.exec(&[], "cp -p /bin/up copied || :; mv /bin/up moved || :");
        assert_eq!(world.host("find . -type f -perm /6000"), "");
    }

    #[test]
    #[ignore]
    fn ping_and_chroot_work_in_a_machine_and_in_no_other_sandbox() {
        let world = World::new();
        let image = busybox_image(&world, &[tools(&world)]);
        let flags = ["--writable-root", "--image", &image];
        let chroot =
            "mkdir -p /tmp/j/bin && cp /bin/busybox /tmp/j/bin && chroot /tmp/j busybox ls /";
        for script in ["ping -c1 127.0.0.1", "call raw", chroot] {
            assert!(world.can(DEVELOPER, &flags, script), "{script}");
            assert!(!world.can(DEVELOPER, &flags[1..], script), "{script}");
        }
        assert!(!world.can(DEVELOPER, &["--writable-root"], "/usr/sbin/chroot / true"));
        assert!(!world.can(DEVELOPER, &flags, "call packet"));
    }

    #[test]
    #[ignore]
    fn an_images_directory_is_renamed_whole_unless_it_holds_a_mount() {
        let world = World::new();
        let tree =
            ["opt/", "opt/a/ #2750", "opt/a/f", "opt/a/l -> f", "opt/a/b/ #500", "opt/a/b/g"];
        let image =
            busybox_image(&world, &[tools(&world), layer(&tree), layer(&["srv/c/h", "srv/c/i"])]);
        let flags = ["--writable-root", "--image", &image];
        let list = "find . | sort | xargs stat -c '%n %a %u %Y'";
        for audit in ["off", "writes"] {
            let script = format!(
                "(cd /opt/a; {list}) > /before; call rename /opt/a /moved; cd /opt; ls -A
                 (cd /moved; {list}) | cmp - /before; cd /srv; call rename c/ d; ls -A . d"
            );
            let flags = [&flags[..], &["--audit", audit]].concat();
            assert_eq!(world.sh(DEVELOPER, &flags, &script), ".:\nd\n\nd:\nh\ni");
        }
        let guarded = [&flags[..], &["--protect", "/srv/c/i"]].concat();
        assert_eq!(
            world.sh(DEVELOPER, &guarded, "! call rename /srv/c /d; ls -A /srv /srv/c"),
            "/srv:\nc\n\n/srv/c:\nh\ni"
        );
        assert_eq!(
            world.sh(
                DEVELOPER,
                &flags,
                "! call rename /dev /d; ! call rename /opt $PWD/d; ls /opt/a"
            ),
            "b\nf\nl"
        );
    }

    #[test]
    #[ignore]
    fn root_size_stops_one_file_many_files_and_deleted_ones() {
        let world = World::new();
        let image = busybox_image(&world, &[]);
        let flags = ["--writable-root", "--image", &image, "--root-size", "8M"];
        let write = "head -c 3000000 /dev/zero";
        let many =
            format!("mkdir /d; for n in 1 2 3; do {write} > /d/$n; done; chown 7 /d; chmod 0 /d");
        let deleted =
            format!("exec 3>/a 4>/b 5>/c; rm /a /b /c; for n in 3 4 5; do {write} >&$n; done");
        for script in [
            "head -c 9000000 /dev/zero > /one",
            &format!("{many}; sleep 600"),
            &format!("{deleted}; sleep 600"),
        ] {
            let (done, report) = world.report(DEVELOPER, &flags, script);
            assert_ne!(done.says("--root-size").code, 0);
            assert_eq!(report["limits_hit"][0], "root_size", "{script}");
        }
        let (done, report) =
            world.report(DEVELOPER, &flags, &format!("{write} > /a; ln /a /b; ln /a /c"));
        assert_eq!((done.code, report["limits_hit"][0].clone()), (0, Value::Null));

        let sandbox = machine(&world, &image, &flags[3..]);
        sandbox.exec(&[], &format!("{many}; sleep 600")).exits(137).says("--root-size");
        sandbox.exec(&[], "rm /d/1").exits(1).says("Read-only").says("root became read-only");
        sandbox.exec(&[], "ls /d/1").ok();
        world.cli(&["stop", &sandbox.1]).says("became read-only");
    }
}

mod needs_root {
    mod needs_uidmap {
        mod needs_busybox {
            #[test]
            #[ignore]
            fn a_user_with_a_range_of_ids_has_a_whole_machine_too() {
                let filters = ["machines::root::needs_busybox::"];
                crate::machines::fixture::again_with_a_range(&filters);
            }
        }
    }
}
