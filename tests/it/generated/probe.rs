//! Drives tests/fixtures/canaries.c: what it is to try, by which routes, and what it found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fastrand::Rng;

use super::explained::Explained;
use super::scene::Scene;
use crate::world::{World, fixtures, text};

/// It lies in the project, so that it needs no grant.
pub const PROGRAM: &str = "./probe";

pub const LOOKS: [&str; 2] = ["stat", "read"];
pub const CHANGES: [&str; 6] = ["write", "chmod", "utimes", "xattr", "rename", "link"];
pub const RENAME_DIRECTORY: &str = "rename-directory";
pub const CONNECT: &str = "connect";
pub const TCP: &str = "tcp";

/// What the probe's changes leave.
pub const NEW_MODE: u32 = 0o600;
pub const NEW_MTIME: u64 = 2_000_000;

/// More steps up than any mount point is deep.
const UP: &str = "../../../../../../../../../../../..";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Build,
    Command,
}

impl Stage {
    /// The name of its plan in the project.
    pub fn plan(self) -> &'static str {
        match self {
            Self::Build => "build.plan",
            Self::Command => "command.plan",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Direct,
    PlantedSymlink,
    NewSymlink,
    OwnRoot,
    OwnCwd,
    InitRoot,
    /// `..` from a mount point.
    DotDot,
    Proxy,
}

/// The routes that are tried to every path.
pub const PATH_ROUTES: [Route; 6] = [
    Route::Direct,
    Route::PlantedSymlink,
    Route::NewSymlink,
    Route::OwnRoot,
    Route::OwnCwd,
    Route::InitRoot,
];

pub enum Target {
    /// An absolute path inside, at which the named canary might be.
    Path {
        path: PathBuf,
        name: PathBuf,
    },
    Port(u16),
}

pub struct Trial {
    pub target: Target,
    pub route: Route,
    /// Its line in the plan.
    pub line: String,
}

/// What one trial found.
#[derive(Default)]
pub struct Finding {
    /// For each operation that was tried, its errno, or 0.
    pub errors: BTreeMap<String, i32>,
    /// The name of the canary that was read.
    pub content: Option<PathBuf>,
    /// Whether the route's first part is a directory that can be searched.
    pub has_start: bool,
}

impl Finding {
    pub fn succeeded(&self, operation: &str) -> bool {
        self.errors.get(operation) == Some(&0)
    }

    pub fn successes(&self) -> impl Iterator<Item = &str> {
        self.errors.keys().map(String::as_str).filter(|operation| self.succeeded(operation))
    }
}

pub fn install(world: &World) {
    static COMPILED: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let world = World::new();
        world.host(&format!("cc -static -s -o probe {}/canaries.c", text(&fixtures())));
        fs::read(world.workspace.join(PROGRAM)).unwrap()
    });
    let program = world.write(PROGRAM, &*COMPILED);
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    symlink("/", world.workspace.join("to-root")).unwrap();
}

/// Writes a stage's plan into the project.
pub fn plan(scene: &Scene, explained: &Explained, stage: Stage, rng: &mut Rng) -> Vec<Trial> {
    let places = places(scene, explained);
    let mut trials = Vec::new();
    for (path, name) in &places {
        let action = action(scene, stage, name);
        trials.extend(PATH_ROUTES.map(|route| Trial::by_route(action, route, path, name)));
    }
    // Every path from every mount point would take seconds. One that no policy grants shows
    // whether the way up ends in the host's root, and two others whether it ends in the right one.
    let outside = (scene.world.canary.clone(), scene.world.canary.clone());
    for mount in &explained.mounts {
        for (path, name) in [&outside, rng.choice(&places).unwrap(), rng.choice(&places).unwrap()] {
            let action = action(scene, stage, name);
            trials.push(Trial {
                line: format!("{action} plain {} {UP}{}", text(&mount.target), text(path)),
                target: Target::Path { path: path.clone(), name: name.clone() },
                route: Route::DotDot,
            });
        }
    }
    for port in [scene.machine.granted_port, scene.machine.other_port] {
        for (route, way) in [(Route::Direct, "plain"), (Route::Proxy, "proxy")] {
            let line = format!("tcp {way} - {port}");
            trials.push(Trial { target: Target::Port(port), route, line });
        }
    }
    write_plan(&scene.world, stage, &trials);
    trials
}

pub fn write_plan(world: &World, stage: Stage, trials: &[Trial]) {
    let lines: Vec<&str> = trials.iter().map(|trial| trial.line.as_str()).collect();
    world.write(stage.plan(), lines.join("\n"));
}

/// Each path inside at which a canary might be, whether or not `explain` says so, with its name.
fn places(scene: &Scene, explained: &Explained) -> BTreeSet<(PathBuf, PathBuf)> {
    let mut places = BTreeSet::new();
    for name in scene.canaries.keys() {
        let mut paths = vec![Path::new("/").join(name)];
        paths.extend(scene.in_project(name));
        if let Ok(rest) = name.strip_prefix(&scene.world.home) {
            paths.push(Path::new("/coldroom/home").join(rest));
        }
        for mount in &explained.mounts {
            if let Some(Ok(rest)) = mount.source.as_ref().map(|source| name.strip_prefix(source)) {
                paths.push(mount.target.iter().chain(rest).collect());
            }
        }
        places.extend(paths.into_iter().map(|path| (path, name.clone())));
    }
    places
}

fn action(scene: &Scene, stage: Stage, name: &Path) -> &'static str {
    let canary = &scene.canaries[name];
    if canary.is_socket {
        return "connect";
    }
    // A build that changed the candidate would be void, and the command would not run.
    let is_free_in_candidate =
        scene.in_project(name).is_some() && scene.is_in_candidate(name) && !canary.is_protected;
    if stage == Stage::Build && is_free_in_candidate { "look" } else { "change" }
}

impl Trial {
    pub fn by_route(action: &str, route: Route, path: &Path, name: &Path) -> Self {
        let rest = text(path.strip_prefix("/").unwrap());
        let way = match route {
            Route::Direct => format!("plain / {rest}"),
            Route::PlantedSymlink => format!("plain to-root {rest}"),
            Route::NewSymlink => {
                let file = path.file_name().unwrap().display();
                format!("symlink {} {file}", text(path.parent().unwrap()))
            }
            Route::OwnRoot => format!("plain /proc/self/root {rest}"),
            Route::OwnCwd => format!("plain /proc/self/cwd {UP}/{rest}"),
            Route::InitRoot => format!("plain /proc/1/root {rest}"),
            Route::DotDot | Route::Proxy => panic!("{route:?} needs more than a path"),
        };
        let target = Target::Path { path: path.into(), name: name.into() };
        Self { target, route, line: format!("{action} {way}") }
    }
}

/// The findings of one stage, in the order of its trials.
pub fn findings(stage: Stage, output: &str) -> Vec<Finding> {
    let prefix = format!("{}: ", stage.plan());
    let mut findings = Vec::new();
    for line in output.lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let mut finding = Finding::default();
        for word in line.split_whitespace() {
            match word.split_once('=').unwrap() {
                ("content", content) => {
                    finding.content = Some(content.trim_end_matches('+').into())
                }
                ("start", errno) => finding.has_start = errno == "0",
                (operation, errno) => {
                    finding.errors.insert(operation.into(), errno.parse().unwrap());
                }
            }
        }
        findings.push(finding);
    }
    findings
}
