//! Files of a project that a sandbox gave to its other users, and that are not the caller's on the
//! host. It takes a range of ids to make them.

mod needs_root {
    mod needs_uidmap {
        #[test]
        #[ignore]
        fn a_user_with_a_range_of_ids_handles_them_as_root_does() {
            crate::machines::fixture::again_with_a_range(&[
                "machines::given_away::",
                "worktrees::the_advice_takes_back",
            ]);
        }
    }
}

mod needs_busybox {
    use coldroom_jail::Ownership;
    use serde_json::json;

    use crate::git::repository;
    use crate::hoh::script::{BREAK, Project};
    use crate::machines::fixture::busybox_image;
    use crate::world::{DEVELOPER, Done, SOURCE, World, is_root};

    /// As `tar xf` of a source distribution leaves them, with some that only their owner may read.
    const UNPACK: &str = "mkdir -p pkg/shut/in; echo a > pkg/a; echo b > pkg/shut/in/b
        ln -s a pkg/link; chmod 700 pkg/shut; chmod 600 pkg/a; chown -hR 1000:50 pkg";
    const STATE: &str = "find . -path ./.git -prune -o -print | sort | xargs stat -c '%n %a %u:%g'
        find . ! -user 0 | wc -l; cat pkg/a pkg/shut/in/b 2>/dev/null || true";

    struct Machines {
        world: World,
        image: String,
    }

    impl Machines {
        fn new() -> Self {
            let world = repository();
            Self { image: busybox_image(&world, &[]), world }
        }

        #[track_caller]
        fn run(&self, flags: &[&str], script: &str) -> Done {
            let flags = [&["--writable-root", "--image", &self.image], flags].concat();
            let done = self.world.run(&mut self.world.sandbox(DEVELOPER, &flags, script), "");
            done.exits(0);
            done
        }

        fn state(&self) -> String {
            self.run(&[], STATE).ok()
        }
    }

    /// Otherwise the test's directory could not be removed.
    impl Drop for Machines {
        fn drop(&mut self) {
            let flags = ["--writable-root", "--image", &self.image];
            self.world.can(DEVELOPER, &flags, "rm -rf ./*");
        }
    }

    /// With one id, `chown` changes nothing, and all else must hold as well.
    fn has_ids() -> bool {
        !matches!(Ownership::detect().unwrap(), Ownership::Single { .. })
    }

    #[test]
    #[ignore]
    fn an_undo_removes_them_and_its_own_undo_brings_them_back() {
        let machines = Machines::new();
        let before = machines.state();
        machines.run(&["--checkpoint"], UNPACK);
        let after = machines.state();
        assert_eq!(after.contains("./pkg/shut 700 1000:50"), has_ids(), "{after}");
        assert!(machines.world.cli(&["changes", "--patch"]).ok().contains("b/pkg/shut/in/b"));
        for expected in [&before, &after, &before] {
            machines.world.cli(&["undo"]).ok();
            assert_eq!(machines.state(), *expected);
        }
    }

    #[test]
    #[ignore]
    fn a_new_owner_alone_is_a_change_and_is_undone() {
        let machines = Machines::new();
        let world = &machines.world;
        let before = machines.state();
        machines.run(&["--checkpoint"], "chown -R 7:7 src .git/objects/?? .git/refs .git/index");
        let changes = world.cli(&["changes", "--json"]).json();
        if has_ids() {
            let expected =
                ["src", "src/calc.py"].map(|path| json!({"path": path, "kind": "owner"}));
            assert_eq!(changes["changes"], json!(expected));
            assert_eq!(changes["repositories"][0]["details"], json!(["owners changed"]));
        } else {
            assert_eq!(changes["changes"], json!([]));
        }
        world.cli(&["undo"]).ok();
        assert_eq!(machines.state(), before);
        assert_eq!(world.host("git fsck; git status --short"), "");
    }

    #[test]
    #[ignore]
    fn those_from_before_the_run_stay_as_they_were() {
        let machines = Machines::new();
        let world = &machines.world;
        // With checkpoints, so that the next run has a listing of what is shut.
        machines.run(&["--checkpoint"], &format!("{UNPACK}; echo c > pkg/c; chown 9:9 pkg/c"));
        let before = machines.state();
        let run = machines.run(&["--checkpoint"], "echo more >> pkg/c; touch pkg/new own");
        let is_shut = has_ids() && !is_root();
        assert_eq!(run.stderr.contains("cannot read pkg/"), is_shut, "{run:?}");
        world.cli(&["undo"]).ok();
        assert_eq!((machines.state(), world.read("pkg/c")), (before, "c\n".into()));

        // No checkpoint has what is in it, so to remove it from its new place would lose it.
        machines.run(&["--checkpoint"], "mv pkg/shut moved");
        world.cli(&["undo"]).exits(is_shut.into());
        world.cli(&["undo", "--force"]);
        let place = if is_shut { "moved" } else { "pkg/shut" };
        assert_eq!(machines.run(&[], &format!("cat {place}/in/b")).ok(), "b");
    }

    #[test]
    #[ignore]
    fn a_freeze_reads_them() {
        let machines = Machines::new();
        let world = &machines.world;
        machines.run(&[], UNPACK);
        world.cli(&["checkout", &world.cli(&["freeze"]).ok(), "../copy"]).ok();
        assert_eq!(world.host("cd ../copy/pkg; cat link shut/in/b"), "a\nb");
    }

    #[test]
    #[ignore]
    fn a_loop_goes_back_over_them() {
        let project = Project::new(2);
        project.develops(2, BREAK).run_loops(&[]);
        let flags = ["--writable-root", "--image", &busybox_image(&project, &[])];
        project.sh(DEVELOPER, &flags, &format!("{UNPACK}; chown -R 7:7 src"));
        project.run_loops(&["--resume", "--loops", "3", "--from-best"]);
        assert_eq!(project.read("src/calc.py"), SOURCE);
        assert!(!project.workspace.join("pkg").exists());
        project.sh(DEVELOPER, &flags, "rm -rf src");
    }
}
