//! A granted dotfile is found in the sandbox's HOME.

use crate::world::{DEVELOPER, ROLES, World, text};

fn in_home(world: &World, path: &str) -> String {
    text(&world.write(world.home.join(path), format!("{path}\n"))).into()
}

#[test]
fn every_role_finds_what_is_granted_and_nothing_beside_it() {
    let world = World::new();
    let npmrc = in_home(&world, ".npmrc");
    in_home(&world, ".config/pip/pip.conf");
    in_home(&world, ".config/other/file");
    let pip = world.home.join(".config/pip");
    for role in ROLES {
        let flags = ["--ro", &npmrc, "--ro", text(&pip)];
        let script = "cat ~/.npmrc ~/.config/pip/pip.conf; ls ~/.config";
        assert_eq!(world.sh(role, &flags, script), ".npmrc\n.config/pip/pip.conf\npip");
        assert!(!world.can(role, &flags, "echo > ~/.npmrc"));
        assert!(!world.can(role, &[], "cat ~/.npmrc"));
    }
    let name = world.cli(&["start", "--ro", &npmrc]).ok();
    let found = world.cli(&["exec", &name, "--", "sh", "-c", "cat ~/.npmrc"]);
    world.cli(&["stop", &name]).exits(0);
    assert_eq!(found.ok(), ".npmrc");
}

#[test]
fn a_writable_grant_is_written_and_the_guards_hold_through_it() {
    let world = World::new();
    let hidden = in_home(&world, ".cache/x/hidden");
    let protected = in_home(&world, ".cache/x/protected");
    let folder = world.home.join(".cache/x");
    let grant = ["--rw", text(&folder)];
    let guarded = [&grant[..], &["--hide", &hidden, "--protect", &protected]].concat();
    for script in ["grep . ~/.cache/x/hidden", "echo >> ~/.cache/x/protected"] {
        assert!(world.can(DEVELOPER, &grant, script) && !world.can(DEVELOPER, &guarded, script));
    }
    world.sh(DEVELOPER, &guarded, "echo new > ~/.cache/x/new");
    assert_eq!(world.read(folder.join("new")), "new\n");
    assert!(!world.can(
        DEVELOPER,
        &["--ro", &hidden, "--hide", &hidden],
        "grep . ~/.cache/x/hidden"
    ));
}

#[test]
fn a_writable_grant_takes_the_place_of_a_package_cache() {
    let world = World::new();
    let hidden = in_home(&world, ".cache/pip/a/hidden");
    let cache = world.home.join(".cache");
    let flags = ["--rw", text(&cache), "--allow-host", "a.test", "--hide", &hidden];
    world.sh(DEVELOPER, &flags, "echo new > ~/.cache/pip/new; ! grep . ~/.cache/pip/a/hidden");
    assert_eq!(world.read(cache.join("pip/new")), "new\n");
}

#[test]
fn a_link_into_a_dotfiles_repository_and_a_moved_folder_are_found() {
    let mut world = World::new();
    in_home(&world, "dotfiles/npmrc");
    world.host("ln -s dotfiles/npmrc ~/.npmrc");
    let moved = world.write(world.root.join("moved/pip/pip.conf"), "moved\n");
    world.set_env("XDG_CONFIG_HOME", world.root.join("moved"));
    let npmrc = world.home.join(".npmrc");
    let flags = ["--ro", text(&npmrc), "--ro", text(&moved)];
    let found = world.sh(DEVELOPER, &flags, "cat ~/.npmrc ~/.config/pip/pip.conf");
    assert_eq!(found, "dotfiles/npmrc\nmoved");
}

#[test]
fn wide_grants_leave_home_usable() {
    let world = World::new();
    in_home(&world, ".config/tool/file");
    let npmrc = in_home(&world, ".npmrc");
    let config = world.home.join(".config");
    world.sh(DEVELOPER, &["--ro", text(&config)], "cat ~/.config/tool/file; mkdir ~/.config/new");
    let whole = ["--ro", text(&world.home)];
    world.sh(DEVELOPER, &whole, "test ! -e ~/.npmrc; touch ~/.new");
    world.sh(DEVELOPER, &[&whole[..], &["--ro", &npmrc]].concat(), "cat ~/.npmrc");
}

#[test]
fn a_granted_gitconfig_joins_coldrooms_own() {
    let world = World::new();
    let file = world.write(world.home.join(".gitconfig"), "[made]\nup = mine\n[gc]\nauto = 7\n");
    let script = "git config made.up || true; git config gc.auto";
    assert_eq!(world.sh(DEVELOPER, &[], script), "0");
    assert_eq!(world.sh(DEVELOPER, &["--ro", text(&file)], script), "mine\n0");
}

mod needs_clients {
    use super::*;

    #[test]
    #[ignore = "needs ssh-agent"]
    fn the_files_of_a_secret_and_of_the_ssh_agent_stay_and_a_warning_says_so() {
        let mut world = World::new();
        let socket = world.root.join("outside/agent");
        let _agent = world.spawn(world.command("ssh-agent").args(["-D", "-a", text(&socket)]));
        assert!(crate::world::soon(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()));
        world.set_env("SSH_AUTH_SOCK", socket);
        world.set_env("NPM_TOKEN", "made-up-token");
        let npmrc = in_home(&world, ".npmrc");
        in_home(&world, ".ssh/other");
        let ssh = world.home.join(".ssh");
        // Outside, the test's own uid may have no name, which ssh-keygen insists on.
        world.sh(DEVELOPER, &["-w", text(&ssh)], "ssh-keygen -q -t ed25519 -N '' -f key");
        world.host("ssh-add -q ~/.ssh/key");
        let grants = ["run", "--ro", &npmrc, "--ro", text(&ssh)];
        let script =
            "cat ~/.ssh/other; grep -q UserKnownHostsFile ~/.ssh/config; grep -q _auth ~/.npmrc";
        let rest = ["--ssh-agent", "--secret", "NPM_TOKEN=npm", "--", "sh", "-ec", script];
        let done = world.cli(&[&grants[..], &rest].concat());
        assert_eq!(done.says("~/.npmrc inside holds").ok(), ".ssh/other");
    }
}
