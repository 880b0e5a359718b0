//! pnpm's store, uv's cache and Go's build cache, with the real tools.

use crate::world::{DEVELOPER, PLANNER, TESTER, World, text, tool};

/// Any grant gives a project its own caches. This one is never used.
const ONLINE: [&str; 2] = ["--allow-host", "registry.invalid"];

fn with_tools() -> World {
    let mut world = World::new();
    world.set_env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", text(&tool("stores"))));
    world
}

#[test]
#[ignore]
fn a_tree_that_pnpm_installed_on_one_side_takes_more_on_the_other() {
    for (starts_inside, flags) in [(false, &[][..]), (true, &[]), (false, &ONLINE), (true, &ONLINE)]
    {
        let world = with_tools();
        world.write("package.json", "{}");
        world.write(".npmrc", "update-notifier=false\n");
        for (turn, name) in ["a", "b", "c"].into_iter().enumerate() {
            world.write(
                "../package/package.json",
                format!(r#"{{"name":"{name}","version":"1.0.0"}}"#),
            );
            world.write("../package/index.js", format!("module.exports = '{name}'"));
            world.host(&format!("tar czf {name}.tgz -C .. package"));
            let add = format!("pnpm add --offline ./{name}.tgz");
            if (turn % 2 == 0) == starts_inside {
                world.sh(DEVELOPER, flags, &add);
            } else {
                world.host(&add);
            }
        }
        let check = r#"pnpm exec node -p '["a", "b", "c"].map(require).join("")'"#;
        assert_eq!(world.host(check), "abc");
        assert_eq!(world.sh(TESTER, &[], check), "abc");
    }
}

/// Builds a wheel of `answer.py`, and needs nothing from a registry.
const BACKEND: &str = r#"import zipfile
def build_wheel(directory: str, *_: object, **__: object) -> str:
    name = "answer-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{directory}/{name}", "w") as wheel:
        wheel.writestr("answer.py", open("answer.py").read())
        wheel.writestr("answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n")
        wheel.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("answer-1.dist-info/RECORD", "")
    return name
"#;

#[test]
#[ignore]
fn no_wheel_that_uv_built_earlier_stands_in_for_the_testers_source() {
    for is_built_on_host in [false, true] {
        let world = with_tools();
        world.write("backend.py", BACKEND);
        // With these keys uv never notices a change.
        world.write(
            "pyproject.toml",
            "[project]\nname = 'answer'\nversion = '1'\n[tool.uv]\ncache-keys = []\n\
             [build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
        );
        world.write("answer.py", "print('built')");
        world.write("wanted.txt", ".\n");
        let check = "to=$(mktemp -d); uv pip install -q --offline --target $to -r wanted.txt
            python3 $to/answer.py; rm -r $to";
        if is_built_on_host {
            world.write("uv.lock", "");
            world.host(check);
            world.write("answer.py", "print('source')");
            assert_eq!(world.sh(TESTER, &[], check), "source");
        }
        world.sh(DEVELOPER, &ONLINE, check);
        world.write("answer.py", "print('source')");
        assert_eq!(world.sh(DEVELOPER, &[], check), "built");
        assert_eq!(world.sh(TESTER, &[], check), "source");
    }
}

#[test]
#[ignore]
fn only_the_developer_keeps_gos_build_cache() {
    let world = with_tools();
    world.write("go.mod", "module app\ngo 1.18\n");
    world.write("app.go", "package app\n");
    world.write(world.home.join(".cache/go-build/another-projects"), "");
    let compiles = "go build -x . 2>&1 | grep -q '/compile '";
    let build = "go build .; ! test -e ~/.cache/go-build/another-projects";
    assert!(world.can(DEVELOPER, &[], &format!("{compiles}; {build}")));
    assert!(!world.can(DEVELOPER, &[], compiles));
    world.sh(DEVELOPER, &ONLINE, build);
    for role in [PLANNER, TESTER, TESTER] {
        assert!(world.can(role, &[], &format!("{compiles}; {build}")), "{role}");
    }
    world.sh(TESTER, &["--build", compiles], "true");
}
