//! An image as a sandbox's root.

use std::path::Path;

use super::layout::Layout;
use crate::world::{DEVELOPER, PLANNER, ROLES, World, text};

/// Flags for a tiny image that borrows the host's programs.
fn on_image(world: &World) -> Vec<&'static str> {
    Layout(world).image(&[&["opt/release", "etc/os-release -> ../opt/release", "app/repo/f"]]);
    let mut flags = vec!["--image", Layout::REFERENCE];
    for folder in ["/usr", "/bin", "/lib", "/lib64"] {
        if Path::new(folder).exists() {
            flags.extend(["--ro", folder]);
        }
    }
    flags
}

#[test]
fn dot_dot_leads_to_the_images_root_and_never_to_the_hosts() {
    let world = World::new();
    let image = on_image(&world);
    let look = format!("stat /opt/..{}", text(&world.canary));
    for role in ROLES {
        assert_eq!(world.sh(role, &image, "cat /etc/os-release"), "opt/release");
        assert!(!world.can(role, &image, &look));
    }
    let granted = [&image[..], &["--ro", text(&world.canary)]].concat();
    assert!(world.can(PLANNER, &granted, &look));
}

#[test]
fn a_writable_root_holds_a_repository_and_a_deep_workdir_in_place() {
    let world = World::new();
    world.host("git init -q");
    for root in [Vec::new(), on_image(&world)] {
        let flags = [&root[..], &["--writable-root", "--workdir", "/app/repo/deep"]].concat();
        assert!(world.can(DEVELOPER, &flags, "touch /app/repo/new && mv /app/repo/new /app"));
        assert!(!world.can(DEVELOPER, &flags, "mv /app /moved"));
        assert!(!world.can(DEVELOPER, &flags, "mv /app/repo /app/moved"));
        assert!(!world.can(DEVELOPER, &flags, &format!("stat /etc/..{}", text(&world.canary))));
    }
}

#[test]
fn an_images_own_files_can_be_hidden_and_protected_through_its_symlinks() {
    let world = World::new();
    let writable = [&on_image(&world)[..], &["--writable-root"]].concat();
    for named in ["/opt/release", "/etc/os-release", "/opt/rel*"] {
        let hide = [&writable[..], &["--hide", named]].concat();
        assert_eq!(world.sh(DEVELOPER, &hide, "cat /opt/release"), "");
        let protect = [&writable[..], &["--protect", named]].concat();
        assert!(!world.can(DEVELOPER, &protect, "echo >> /opt/release || mv /opt /moved"));
    }
    assert!(world.can(DEVELOPER, &writable, "grep . /opt/release; echo >> /opt/release"));
}

#[test]
fn a_developer_cannot_rewrite_the_image_that_its_tester_will_run_on() {
    let world = World::new();
    let image = [&on_image(&world)[..], &["--rw", "../oci"]].concat();
    assert!(!world.can(DEVELOPER, &image, "touch ../oci/index.json"));
    assert!(world.can(DEVELOPER, &["--rw", "../oci"], "touch ../oci/index.json"));
}

#[test]
fn a_workdir_follows_the_images_symlinks_but_not_into_what_the_sandbox_keeps() {
    let world = World::new();
    let image = on_image(&world);
    Layout(&world).image(&[&["srv/real/f", "linked -> srv/real", "odd -> /coldroom"]]);
    let flags =
        [&image[..], &["--workdir", "/linked/app", "--protect", "/linked/app/src"]].concat();
    assert_eq!(world.sh(DEVELOPER, &flags, "touch /linked/app/new; pwd"), "/srv/real/app");
    assert!(world.workspace.join("new").exists());
    assert!(!world.can(DEVELOPER, &flags, "touch src/new"));
    let flags = [&image[..], &["--workdir", "/odd/app"]].concat();
    world.run(&mut world.sandbox(DEVELOPER, &flags, "true"), "").exits(125).says("leads to");
}
