//! A tool on PATH is the same tool inside, or Coldroom says that it is not.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::world::{CANARY, DEVELOPER, ROLES, World, text};

/// Writes a shell script. The path starts at HOME.
fn install(world: &World, path: &str, script: &str) {
    let path = world.write(world.home.join(path), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn put_on_path(world: &mut World, directory: impl AsRef<Path>) {
    let directory = world.home.join(directory);
    world.set_env("PATH", format!("{}:/usr/bin:/bin", text(&directory)));
}

#[track_caller]
fn is_the_same_inside(world: &World, script: &str, expected: &str) {
    assert_eq!(world.host(script), expected);
    for role in ROLES {
        let done = world.run(&mut world.sandbox(role, &[], script), "");
        assert_eq!(done.ok(), expected, "{role}");
        assert!(!done.stderr.contains("not shown"), "{done:?}");
    }
}

#[test]
fn each_managers_layout_is_shown_without_what_lies_beside_it() {
    for (on_path, program, secret) in [
        (".asdf/shims", ".asdf/installs/a/1/bin/a", ".asdf/downloads/secret"),
        (".local/share/mise/shims", ".local/share/mise/installs/a/1/a", ".config/mise/age.txt"),
        (".rbenv/shims", ".rbenv/versions/1/bin/a", ".rbenv/vars"),
        (".sdkman/candidates/a/current/bin", ".sdkman/candidates/a/1/a", ".sdkman/etc/config"),
        ("brew/bin", "brew/Cellar/a/1/bin/a", "brew/var/postgres/data"),
        (".bun/bin", ".bun/install/global/node_modules/a/a", ".bun/install/global/.npmrc"),
        (".local/bin", ".local/lib/node_modules/a/a", ".local/share/keyrings/login"),
        (".deno/bin", ".deno/bin/a", ".deno/secret"),
        (".local/bin", ".local/pipx/venvs/a/bin/a", ".local/pipx/logs/secret"),
    ] {
        let mut world = World::new();
        install(&world, program, "echo mine");
        install(&world, &format!("{on_path}/tar"), text(&world.home.join(program)));
        world.set_env("COLDROOM_STORE", world.home.join(".local/state/coldroom"));
        let secret = world.write(world.home.join(secret), "");
        put_on_path(&mut world, on_path);
        is_the_same_inside(&world, "tar", "mine");
        assert!(!world.can(DEVELOPER, &[], &format!("test -e {}", text(&secret))), "{secret:?}");
    }
}

#[test]
fn what_chooses_a_version_is_shown_and_nothing_beside_it() {
    let mut world = World::new();
    install(&world, ".asdf/shims/a", "");
    install(&world, ".local/share/mise/shims/a", "");
    let settings = "[tools]\nnode = '20'\n[env]\nDATABASE = 'made-up'\n";
    world.write(world.home.join(".config/mise/config.toml"), settings);
    world.write("../mise.toml", settings);
    world.write(world.home.join(".tool-versions"), "ruby 3\n");
    world.set_env("ASDF_RUBY_VERSION", "2");
    world.set_env("MISE_GITHUB_TOKEN", "made-up");
    let script = "cat ~/.tool-versions ../mise.toml $MISE_CONFIG_DIR/config.toml
        echo $ASDF_RUBY_VERSION $MISE_GITHUB_TOKEN";
    let tools = "[tools]\nnode = \"20\"\n";
    assert_eq!(world.sh(DEVELOPER, &[], script), format!("ruby 3\n{tools}{tools}2"));
    assert!(!world.can(DEVELOPER, &["--hide", "../mise.toml"], "grep node ../mise.toml"));
}

#[test]
fn a_plugin_is_shown_without_a_token_in_its_remote() {
    let world = World::new();
    let plugins = world.home.join(".asdf/plugins");
    for (name, login) in [("private", "made-up@"), ("public", "")] {
        install(&world, &format!(".asdf/plugins/{name}/run"), "");
        let settings = format!("[remote \"origin\"]\nurl = https://{login}example.invalid/a\n");
        world.write(plugins.join(name).join(".git/config"), settings);
    }
    let script = "cd $ASDF_DATA_DIR/plugins; private/run; grep -rl example.invalid .";
    for flags in [&[][..], &["--ro", text(&plugins)]] {
        assert_eq!(world.sh(DEVELOPER, flags, script), "./public/.git/config");
    }
    world.sh(DEVELOPER, &["--hide", text(&plugins)], "true");
}

#[test]
fn a_symlink_above_the_project_is_no_version_file() {
    let world = World::new();
    install(&world, ".asdf/shims/a", "");
    let above = world.root.join(".tool-versions");
    symlink(&world.canary, &above).unwrap();
    assert!(!world.can(DEVELOPER, &[], "cat ../.tool-versions"));
    fs::rename(&world.canary, &above).unwrap();
    assert_eq!(world.sh(DEVELOPER, &[], "cat ../.tool-versions"), CANARY.trim());
}

#[test]
fn a_command_that_becomes_another_is_warned_of_with_the_grant_that_mends_it() {
    for on_path in ["own/bin", ".local/bin"] {
        let mut world = World::new();
        install(&world, "own/bin/tar", "echo mine");
        install(&world, ".local/bin/other", "");
        let own = world.home.join("own/bin");
        symlink(own.join("tar"), world.home.join(".local/bin/tar")).unwrap();
        put_on_path(&mut world, on_path);
        let done = world.cli(&["run", "--", "true"]);
        done.says("tar is /usr/bin/tar").says(&format!("--ro {}", text(&own)));
        let done = world.cli(&["run", "--ro", text(&own), "--", "tar"]);
        assert_eq!((done.ok().as_str(), done.stderr.as_str()), ("mine", ""));
    }
}

#[test]
fn a_directory_that_replaces_nothing_is_named_only_when_a_command_is_missing() {
    let mut world = World::new();
    install(&world, "own/bin/only-mine", "");
    symlink("/usr/bin/tar", world.home.join("own/bin/tar")).unwrap();
    put_on_path(&mut world, "own/bin");
    assert_eq!(world.cli(&["run", "--", "false"]).stderr, "");
    world.cli(&["run", "--", "sh", "-c", "only-mine"]).exits(127).says("home/own/bin");
}

/// Writes a wheel whose command `greet` prints `hello`.
const WHEEL: &str = r#"/usr/bin/python3 -c 'import zipfile
with zipfile.ZipFile("greeter-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greeter.py", "def main(): print(\"hello\")")
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
        "RECORD": "",
    }.items(): wheel.writestr("greeter-1.dist-info/" + name, text)'"#;

mod needs_installed {
    use super::*;

    #[test]
    #[ignore]
    fn rbenv_chooses_the_same_ruby() {
        let mut world = World::new();
        for version in ["1.0", "2.0", "3.0"] {
            let ruby = format!(".rbenv/versions/{version}/bin/ruby");
            install(&world, &ruby, &format!("echo {version}"));
        }
        world.host("rbenv global 1.0; rbenv rehash");
        put_on_path(&mut world, ".rbenv/shims");
        is_the_same_inside(&world, "ruby", "1.0");
        world.write("../.ruby-version", "2.0\n");
        is_the_same_inside(&world, "ruby", "2.0");
        world.set_env("RBENV_VERSION", "3.0");
        is_the_same_inside(&world, "ruby", "3.0");
    }

    #[test]
    #[ignore]
    fn what_pip_installed_for_the_user_runs_and_pip_can_install_more() {
        let mut world = World::new();
        put_on_path(&mut world, ".local/bin");
        world.set_env("PIP_BREAK_SYSTEM_PACKAGES", "1");
        let install = "/usr/bin/python3 -m pip install --quiet --user --no-index *.whl";
        world.host(&format!("{WHEEL}; {install}"));
        is_the_same_inside(&world, "greet", "hello");
        let other = format!("rm *.whl; {}; {install}", WHEEL.replace("greet", "wav"));
        let flags = ["--env", "PIP_BREAK_SYSTEM_PACKAGES"];
        assert_eq!(world.sh(DEVELOPER, &flags, &format!("{other}; ~/.local/bin/wav")), "hello");
    }
}

#[test]
fn a_command_that_fails_without_a_build_variable_gets_the_flag() {
    let mut world = World::new();
    world.set_env("CLASSPATH", "/usr/share/java/a.jar");
    let run = |flags: &[&str], script| world.run(&mut world.sandbox(DEVELOPER, flags, script), "");
    run(&[], "printenv CLASSPATH").exits(1).says("pass --env CLASSPATH");
    assert_eq!(run(&[], "true").stderr, "");
    assert_eq!(run(&["--env", "CLASSPATH"], "printenv CLASSPATH; false").exits(1).stderr, "");
}

#[test]
fn ssh_finds_the_known_hosts_once_they_are_granted() {
    let world = World::new();
    let known = world.write(world.home.join(".ssh/known_hosts"), "db.test ssh-ed25519 AAAA\n");
    let run = |more: &[&str]| {
        let flags = [&["--allow-host", "db.test:22"], more].concat();
        world.run(&mut world.sandbox(DEVELOPER, &flags, "cat ~/.ssh/known_hosts || exit 255"), "")
    };
    run(&[]).exits(255).says(&format!("--ro {}", text(&known)));
    assert_eq!(run(&["--ro", text(&known)]).ok(), "db.test ssh-ed25519 AAAA");
}
