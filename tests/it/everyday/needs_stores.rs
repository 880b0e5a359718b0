//! Projects that uv manages.

use crate::world::{TESTER, World, text, tool};

/// A build backend that installs a path to the project, and needs nothing from a registry.
const BACKEND: &str = r#"
import os, zipfile

def build_editable(directory, *_, **__):
    name = "answer-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{directory}/{name}", "w") as wheel:
        wheel.writestr("answer.pth", os.getcwd() + "/src")
        wheel.writestr("answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n")
        wheel.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("answer-1.dist-info/RECORD", "")
    return name
"#;

#[test]
#[ignore]
fn uv_run_takes_a_frozen_environment_as_it_is_and_makes_a_missing_one() {
    let mut world = World::new();
    world.set_env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", text(&tool("stores"))));
    world.write("backend.py", BACKEND);
    world.write(
        "pyproject.toml",
        "[project]\nname = 'answer'\nversion = '1'\nrequires-python = '>=3'\n\
         [build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
    );
    world.write("src/answer.py", "print('installed')");
    let check = "uv run -q --offline python -m answer";
    assert_eq!(world.host(check), "installed");
    world.write("src/answer.py", "print('source')");
    for flags in [&[][..], &["--overlay"], &["--overlay", "--exclude", ".venv"]] {
        let flags = [flags, &["--fail-on-violation"]].concat();
        assert_eq!(world.sh(TESTER, &flags, check), "source");
    }
    assert!(!world.can(TESTER, &["--env", "UV_NO_SYNC=0"], check));
}
