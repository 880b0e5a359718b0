//! Stages a host that differs from this one, in namespaces that end with the test.

use std::process::Command;

use crate::world::{World, binary, is_root};

/// Leaves root's powers in place, or for anyone else lends them until the final `exec`.
pub fn as_caller(world: &World, setup: &str, args: &[&str]) -> Command {
    if !is_root() {
        return rootless(world, setup, args);
    }
    let mut command = world.command("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{setup}\nexec \"$@\""), "sh"]);
    command.arg(binary()).args(args);
    command
}

/// Coldroom with no privilege, after `setup` has run with all of a new user namespace's.
pub fn rootless(world: &World, setup: &str, args: &[&str]) -> Command {
    let script = format!("{setup}\nexec setpriv --ambient-caps=-all --inh-caps=-all \"$@\"");
    let mut command = world.command("unshare");
    command.args(["--map-user=4242", "--map-group=4242", "--keep-caps", "--mount"]);
    command.args(["sh", "-ec", &script, "sh"]).arg(binary()).args(args);
    command
}

/// A setup that moves to a root with the host's entries, to which `additions` may add in `$new`.
pub fn new_root(world: &World, additions: &str) -> String {
    let new = world.root.join("new-root");
    std::fs::create_dir_all(&new).unwrap();
    format!(
        r#"new='{}'
        mount -t tmpfs -o mode=755 root "$new"
        mount --make-unbindable "$new"
        for entry in /*; do
            if [ "$entry" = /nix ]; then continue
            elif [ -L "$entry" ]; then cp -P "$entry" "$new"
            elif [ -d "$entry" ]; then mkdir "$new$entry"; mount --rbind "$entry" "$new$entry"
            fi
        done
        mount --make-private "$new"
        {additions}
        mkdir "$new/old"
        PATH=$PATH:/usr/sbin:/sbin pivot_root "$new" "$new/old"
        cd "$PWD""#,
        new.display()
    )
}
