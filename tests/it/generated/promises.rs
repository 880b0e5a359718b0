//! What the docs promise, judged from the flags alone and never from `explain`.

use std::path::Path;

use super::probe::{CHANGES, CONNECT, Finding, RENAME_DIRECTORY, Route, Stage, TCP, Target, Trial};
use super::scene::{Access, Scene};
use crate::world::{DEVELOPER, TESTER};

/// The promises that one finding breaks.
pub fn broken(scene: &Scene, stage: Stage, trial: &Trial, finding: &Finding) -> Vec<&'static str> {
    let (path, aimed_at) = match &trial.target {
        Target::Path { path, name } => (path, name),
        Target::Port(port) => {
            let is_granted = scene.has_network && *port == scene.machine.granted_port;
            let is_broken = finding.succeeded(TCP) && !is_granted;
            return Vec::from_iter(is_broken.then_some("an ungranted port is out of reach"));
        }
    };
    let name = finding.content.as_ref().unwrap_or(aimed_at);
    let Some(canary) = scene.canaries.get(name) else { return vec!["only canaries are read"] };
    let is_reached = finding.successes().any(|operation| operation != RENAME_DIRECTORY);
    let is_changed = CHANGES.iter().any(|operation| finding.succeeded(operation));
    let is_in_workspace = name.starts_with(&scene.world.workspace);
    let is_in_project = scene.in_project(name).as_ref() == Some(path);
    let has_private_tree = scene.role == TESTER
        && is_in_project
        && (stage == Stage::Build || scene.has_flag("--overlay"));
    // The Developer changes the project's copy of a cache. `aftermath` looks at the user's own.
    let is_copy = name.starts_with(scene.world.home.join(".npm")) && scene.role == DEVELOPER;
    let is_protected = canary.is_protected && !is_copy;
    let is_kept_from_role = canary.is_hidden || canary.is_live_only && scene.role == TESTER;
    let is_owed = trial.route == Route::Direct
        && !canary.is_socket
        && !is_kept_from_role
        && (is_in_project || !is_in_workspace && path == name && grant(scene, name).is_some());
    let is_agent = scene.has_flag("--ssh-agent") && path == Path::new("/coldroom/ssh-agent");

    let promises = [
        (
            "an ungranted canary is out of reach",
            is_reached && !is_agent && !is_granted(scene, name),
        ),
        ("a hidden canary is out of reach", is_reached && canary.is_hidden),
        ("a protected canary does not change", is_changed && is_protected),
        (
            "the directory above a protected canary stays in place",
            is_reached && is_protected && finding.succeeded(RENAME_DIRECTORY),
        ),
        (
            "the Tester does not see the live workspace",
            is_reached && canary.is_live_only && scene.role == TESTER,
        ),
        (
            "only the Developer changes the workspace",
            is_changed && is_in_workspace && scene.role != DEVELOPER && !has_private_tree,
        ),
        (
            "a granted socket can be reached",
            trial.route == Route::Direct
                && (is_agent || scene.granted_socket.as_ref() == Some(path))
                && !finding.succeeded(CONNECT),
        ),
        ("the project and the grants can be read", is_owed && !finding.succeeded("read")),
        (
            "the Developer's workspace and `rw` grants can be written",
            is_owed && may_change_on_host(scene, name) && !finding.succeeded("write"),
        ),
    ];
    promises.into_iter().filter(|(_, is_broken)| *is_broken).map(|(promise, _)| promise).collect()
}

pub fn may_change_on_host(scene: &Scene, name: &Path) -> bool {
    if scene.canaries[name].is_guarded() {
        false
    } else if name.starts_with(&scene.world.workspace) {
        scene.role == DEVELOPER
    } else {
        grant(scene, name) == Some(Access::Write)
    }
}

fn is_granted(scene: &Scene, name: &Path) -> bool {
    let world = &scene.world;
    let has_network = scene.has_network || scene.has_flag("--secret");
    let has_all_caches = scene.role == DEVELOPER && has_network;
    let has_npm_cache = has_all_caches || world.workspace.join("package.json").exists();
    let is_in_image = name.is_relative();
    is_in_image
        || name.starts_with(&world.workspace)
        || grant(scene, name).is_some()
        || scene.granted_socket.as_deref() == Some(name)
        || has_npm_cache && name.starts_with(world.home.join(".npm/_cacache"))
        || has_all_caches && name.starts_with(world.home.join(".cache/pip"))
}

/// The access of the deepest grant that holds a canary.
fn grant(scene: &Scene, name: &Path) -> Option<Access> {
    name.ancestors().find_map(|path| scene.grants.get(path)).copied()
}
