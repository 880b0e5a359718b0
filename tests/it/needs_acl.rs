//! ACLs are copied as they are outside.

use crate::errands::AUDIT_LEVELS;
use crate::world::{DEVELOPER, PLANNER, TESTER, World, is_root, text};

const WARNING: &str = "an ACL was not set";
/// Each makes `copy/calc.py` of `src/calc.py`.
const COPIERS: [&str; 6] = [
    "cp -a src/. copy",
    "cp -p src/calc.py copy",
    "python3 -c 'import shutil; shutil.copy2(\"src/calc.py\", \"copy\")'",
    "tar --acls -c -C src . | tar --acls -xp -C copy",
    "touch copy/calc.py; getfacl src/calc.py | setfacl --set-file=- copy/calc.py",
    "ln src/calc.py copy; sed -i s/a/b/ copy/calc.py",
];

fn acl(world: &World, path: &str) -> String {
    world.host(&format!("getfacl -cn {path}"))
}

#[test]
#[ignore]
fn each_tool_copies_an_acl() {
    for entries in ["m::rx", "u:$(id -u):rw,g:$(id -g):rx", "u:54321:rw,g:54321:r"] {
        let world = World::new();
        world.host(&format!("chmod g+s src; setfacl -R -m {entries} src"));
        world.host(&format!("setfacl -d -m {entries} src"));
        for copier in COPIERS {
            let script = format!("rm -rf copy; mkdir copy; {copier}");
            let done = world.run(&mut world.sandbox(DEVELOPER, &[], &script), "");
            assert_eq!(done.exits(0).stderr, "", "{copier}");
            assert_eq!(acl(&world, "copy/calc.py"), acl(&world, "src/calc.py"), "{copier}");
        }
        if !entries.contains("54321") {
            world.sh(DEVELOPER, &[], "cp -a src /tmp; cp -a /tmp/src back");
            assert_eq!(acl(&world, "back"), acl(&world, "src"));
        }
    }
}

#[test]
#[ignore]
fn an_acl_that_names_another_account_is_explained_where_it_cannot_be_set() {
    for entry in ["u:54321:r", "g:54321:r"] {
        let world = World::new();
        world.host(&format!("setfacl -m {entry} src/calc.py"));
        for copier in [
            "cp -p src/calc.py /tmp/copy",
            &format!("touch /tmp/copy; setfacl -m {entry} /tmp/copy"),
        ] {
            let (done, report) = world.report(DEVELOPER, &[], copier);
            done.exits(1).says("Invalid argument").says(&format!("/tmp/copy: {WARNING}"));
            assert_eq!(report["violations"], serde_json::json!([]));
        }
        let advised =
            "cp -r --preserve=timestamps src /tmp/plain; install src/calc.py /tmp/plain/x";
        let done = world.run(&mut world.sandbox(DEVELOPER, &[], advised), "");
        assert_eq!(done.exits(0).stderr, "");
        // A reader is denied by its role, whatever the ACL names.
        let (done, _) = world.report(PLANNER, &[], &format!("setfacl -m {entry}w src/calc.py"));
        assert!(!done.says("cannot change the project").stderr.contains(WARNING));
    }
}

#[test]
#[ignore]
fn a_new_file_inherits_a_default_acl_whatever_it_names() {
    let world = World::new();
    world.host("setfacl -d -m u:54321:rw src; touch src/outside");
    world.sh(DEVELOPER, &[], "touch src/inside");
    assert!(acl(&world, "src/inside").contains("user:54321:rw-"));
    assert_eq!(acl(&world, "src/inside"), acl(&world, "src/outside"));
}

const ENTRIES: &str = "u:1000:r,u:1234:rw,g:2345:rx";

#[test]
#[ignore]
fn an_acl_that_names_other_accounts_is_copied_whole() {
    let world = World::new();
    world.host(&format!("setfacl -R -m {ENTRIES},u:$(id -u):r src; setfacl -d -m {ENTRIES} src"));
    let list = |top: &str| world.host(&format!("cd {top}; getfacl -n . calc.py"));
    let original = list("src");
    assert!(original.contains("default:user:1234:rw-"), "{original}");
    for audit in AUDIT_LEVELS {
        let script = "rm -rf a b; cp -a src a; sed -i s/a/b/ a/calc.py
            python3 -c 'import shutil; shutil.copytree(\"src\", \"b\")'
            getfacl -n b/calc.py | grep -q user:$(id -u):r";
        world.sh(DEVELOPER, &["--audit", audit], script);
        assert_eq!([&list("a"), &list("b")], [&original; 2], "{audit}");
    }
}

#[test]
#[ignore]
fn an_acl_is_set_only_where_chmod_would_work() {
    let world = World::new();
    world.host("ln -s ../outside/canary link; touch plain kept setuid other; chmod u+s setuid");
    let set = |path: &str| format!("setfacl -m {ENTRIES} {path}");
    let mut refused = vec!["link", "kept", "setuid", text(&world.canary)];
    if is_root() {
        world.host("chown 1234 other");
        refused.push("other");
    }
    for audit in AUDIT_LEVELS {
        let flags = ["--audit", audit, "--protect", "kept", "--ro", text(&world.canary)];
        for path in &refused {
            assert!(!world.can(DEVELOPER, &flags, &set(path)), "{path}");
        }
        for role in [PLANNER, TESTER] {
            assert!(!world.can(role, &flags[..2], &set("plain")), "{role}");
        }
    }
    let with_acls = "getfacl -sp * ../outside/canary | sed -n 's/^# file: //p'";
    assert_eq!(world.host(with_acls), "");
    world.sh(DEVELOPER, &[], &set("plain"));
    assert_eq!(world.host(with_acls), "plain");
}
