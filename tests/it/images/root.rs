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
