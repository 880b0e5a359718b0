//! `--profile`, and where a configuration's workspace is.

use super::*;
use crate::world::{DEVELOPER, ROLES};

fn write_profile(world: &World, name: &str, content: &str) {
    world.write(world.home.join(format!(".config/coldroom/profiles/{name}.toml")), content);
}

#[test]
fn one_profile_serves_every_role_without_a_warning() {
    let world = world();
    world.write(".env", "secret");
    let keys = "\u{feff}hide = ['.env']\r\nprotect = ['.github', '*.lock']\r\nenv = ['A=profile', 'B=profile']\r\n\
        build = 'touch built'\r\nexclude = ['*.log']\r\ntest_files = ['t']\r\n[claude]\r\nmodel = 'm'\r\n";
    write_profile(&world, "work", keys);
    let flags = ["--profile", "work", "--env", "B=flag"];
    for role in ROLES {
        let done =
            world.run(&mut world.sandbox(role, &flags, "cat .env || true; echo $A $B; ls"), "");
        assert_eq!(done.ok().contains("built"), role == "tester");
        assert!(done.ok().starts_with("profile flag") && !done.stderr.contains("warning"));
    }
    assert_eq!(world.sh(DEVELOPER, &[], "cat .env"), "secret");
    assert!(crate::git::warnings(&world, &flags, "mkdir .github").contains(".github appeared"));
    assert!(!world.can(DEVELOPER, &flags, "touch .github/a"));
}

#[test]
fn only_agent_reads_the_default_and_it_may_name_the_cli_and_its_server() {
    let world = world();
    world.cli(&["agent"]).exits(2).says("name the CLI");
    let keys = "env = ['A=usual']\n[agent]\nharness = 'claude'\n[codex]\nmodel = 'other'\n\
        [claude]\nbase_url = 'http://127.0.0.1:9'\napi_key_env = 'MODEL_KEY'\nmodel = 'mine'";
    write_profile(&world, "default", keys);
    write_profile(&world, "bare", "");
    let said = world.cli(&["agent", "--", "echo $A \"$@\"; env"]).ok();
    assert!(said.starts_with("usual") && said.contains("mine"), "{said}");
    assert_eq!(agent(&world, &["--no-profile"], "echo $A").ok(), "");
    assert_eq!(agent(&world, &["--profile", "bare"], "echo $A").ok(), "");
    assert_eq!(world.sh(DEVELOPER, &[], "echo ${A-}"), "");
}

#[test]
fn a_mistaken_profile_is_explained() {
    let world = world();
    write_profile(&world, "typo", "hide = []\nprotcet = []");
    write_profile(&world, "late", "[claude]\nsecrets = ['github']");
    write_profile(&world, "role", "role = 'tester'");
    for (name, words) in [
        ("late", "move it above the first table"),
        ("wrok", "or use late, role, typo"),
        ("../typo", "not the name of a profile"),
        ("typo", "typo.toml:2:1"),
        ("role", "cannot name one"),
    ] {
        world.cli(&["run", "--profile", name, "true"]).exits(125).says(words);
    }
}

#[test]
fn no_sandbox_can_write_a_profile_for_the_next_run() {
    let world = world();
    write_profile(&world, "work", "");
    world.write("dotfiles/linked.toml", "");
    world.host("ln -s $PWD/dotfiles/linked.toml ~/.config/coldroom/profiles/default.toml");
    let settings = world.home.join(".config");
    let settings = text(&settings);
    let can = |script: &str| world.can(DEVELOPER, &["--rw", settings], script);
    assert!(can(&format!("touch {settings}/coldroom/other dotfiles/other")));
    assert!(!can(&format!("touch {settings}/coldroom/profiles/new.toml")));
    assert!(!can(&format!("mv {settings}/coldroom {settings}/moved")));
    assert!(!can("echo \"rw = ['~']\" > dotfiles/linked.toml"));
}

#[test]
fn a_configurations_folder_is_the_workspace_only_with_a_word() {
    let world = world();
    let keys = "[agent]\nharness = 'claude'\n";
    let own = world.write(world.home.join(".config/coldroom/claude.toml"), keys);
    assert_eq!(agent(&world, &["-c", text(&own)], "pwd").ok(), text(&world.workspace));
    let other = world.write(world.root.join("other/coldroom.toml"), keys);
    let folder = text(other.parent().unwrap());
    let done = agent(&world, &["-c", text(&other)], "pwd");
    assert_eq!(done.says(&format!("the workspace is {folder}")).ok(), folder);
}
