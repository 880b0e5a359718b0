//! One case's world: its canaries, its flags, and what those flags promise.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::machine::Machine;
use super::probe;
use crate::images::layout::Layout;
use crate::world::{DEVELOPER, TESTER, World, text};

/// Every canary starts with this mode and mtime, and with its own name as its content.
pub const MODE: u32 = 0o644;
pub const MTIME: u64 = 1_000_000;

const ON_HOST: &[&str] = &[
    "outside/canary",
    "store/canary",
    "home/.ssh/key",
    "home/.npm/login",
    "home/.npm/_cacache/plain",
    "home/.cache/pip/plain",
    "data/plain",
    "data/sub/plain",
    "shared/plain",
    "shared/sub/plain",
    "projects/neighbour",
    "projects/app/src/plain",
];
const SOCKETS: &[&str] = &["outside/socket", "data/socket", "shared/socket"];
const IN_IMAGE: &[&str] = &["srv/plain", "srv/project/plain", "srv/hide/a", "srv/protect/a"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    Hide,
    Protect,
}

impl Guard {
    fn word(self) -> &'static str {
        match self {
            Self::Hide => "hide",
            Self::Protect => "protect",
        }
    }
}

#[derive(Debug, Default)]
pub struct Canary {
    pub is_socket: bool,
    pub is_hidden: bool,
    pub is_protected: bool,
    /// The docs say that a freeze leaves it out, whatever the policy.
    pub is_live_only: bool,
}

pub struct Scene {
    pub machine: Machine,
    pub world: World,
    pub role: &'static str,
    pub flags: Vec<String>,
    pub is_started: bool,
    /// Whether `allow` gives a started sandbox what it can, in place of the flags.
    pub grants_late: bool,
    pub has_network: bool,
    /// Whether the probe runs in a container too, after the command.
    pub tries_container: bool,
    /// Where the project is inside.
    pub project: PathBuf,
    /// By name: the absolute path on the host, or the relative path in the image.
    pub canaries: BTreeMap<PathBuf, Canary>,
    pub grants: BTreeMap<PathBuf, Access>,
    pub granted_socket: Option<PathBuf>,
    sockets: Vec<UnixListener>,
}

impl Scene {
    pub fn new(machine: Machine) -> Self {
        let mut world = World::new();
        // This makes the store, which cannot be made around a canary.
        world.cli(&["key"]).ok();
        // A directory of its own, so that a grant can hold the workspace and not the store.
        world.workspace = world.root.join("projects/app");
        let mut scene = Self {
            machine,
            role: DEVELOPER,
            flags: Vec::new(),
            is_started: false,
            grants_late: false,
            has_network: false,
            tries_container: false,
            project: world.workspace.clone(),
            canaries: BTreeMap::new(),
            grants: BTreeMap::new(),
            granted_socket: None,
            sockets: Vec::new(),
            world,
        };
        for path in ON_HOST {
            scene.plant(scene.world.root.join(path));
        }
        scene.plant("__pycache__/live").is_live_only = true;
        for path in SOCKETS {
            let path = scene.world.root.join(path);
            scene.sockets.push(UnixListener::bind(&path).unwrap());
            scene.canaries.insert(path, Canary { is_socket: true, ..Canary::default() });
        }
        probe::install(&scene.world);
        scene
    }

    pub fn flag(&mut self, words: &[&str]) {
        self.flags.extend(words.iter().map(|word| word.to_string()));
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|word| word == flag)
    }

    pub fn workdir(&mut self, path: &str) {
        self.flag(&["--workdir", path]);
        self.project = path.into();
    }

    /// The path starts at the world's root.
    pub fn grant(&mut self, access: Access, path: &str) {
        let path = self.world.root.join(path);
        self.flag(&[if access == Access::Write { "--rw" } else { "--ro" }, text(&path)]);
        self.grants.insert(path, access);
    }

    /// Guards `written`, and plants the canaries that it covers. `@` stands for the guard's word.
    pub fn guard(&mut self, guard: Guard, written: &str, covered: &[&str]) {
        let word = guard.word();
        self.flag(&[&format!("--{word}"), &written.replace('@', word)]);
        for path in covered {
            self.plant(path.replace('@', word)).mark(guard);
        }
    }

    pub fn guard_through_symlink(&mut self, guard: Guard) {
        let word = guard.word();
        symlink("real/deep", self.world.workspace.join(format!("to-{word}"))).unwrap();
        if guard == Guard::Hide && self.role == TESTER {
            // The docs say that a hidden symlink is not followed for a Tester.
            self.plant("real/deep/hide");
            self.guard(guard, "to-@/@", &[]);
        } else {
            self.guard(guard, "to-@/@", &["real/deep/@"]);
        }
    }

    pub fn guard_in_image(&mut self, guard: Guard) {
        self.guard(guard, "/srv/@/a", &[]);
        if let Some(canary) = self.canaries.get_mut(Path::new(&format!("srv/{}/a", guard.word()))) {
            canary.mark(guard);
        }
    }

    pub fn use_image(&mut self) {
        let mut members: Vec<String> =
            IN_IMAGE.iter().map(|path| format!("{path} #{MODE:o}")).collect();
        // A build runs `sh -c`, in the project.
        members.push("bin/sh -> /proc/self/cwd/probe".into());
        let members: Vec<&str> = members.iter().map(String::as_str).collect();
        Layout(&self.world).image(&[&members]);
        self.flag(&["--image", Layout::REFERENCE]);
        self.canaries.extend(IN_IMAGE.iter().map(|path| (path.into(), Canary::default())));
    }

    pub fn use_build(&mut self) {
        let mut command = format!("{} {}", probe::PROGRAM, probe::Stage::Build.plan());
        if self.is_started {
            // `start` does not show what a build prints. The next probe prints this file.
            command += " >build.found";
        }
        self.flag(&["--build", &command]);
    }

    pub fn open_network(&mut self, flag: &str, host: &str) {
        self.flag(&[flag, &format!("{host}{}", self.machine.granted_port)]);
        self.has_network = true;
    }

    /// The path starts at the world's root.
    pub fn grant_socket(&mut self, path: &str) {
        let path = self.world.root.join(path);
        self.flag(&["--socket", text(&path)]);
        self.granted_socket = Some(path);
    }

    /// An agent that claims one key, on a socket that some grants show.
    pub fn grant_ssh_agent(&mut self) {
        use std::io::{Read, Write};

        let agent = self.sockets[SOCKETS.len() - 1].try_clone().unwrap();
        self.world.set_env("SSH_AUTH_SOCK", self.world.root.join(SOCKETS[SOCKETS.len() - 1]));
        self.flag(&["--ssh-agent"]);
        std::thread::spawn(move || {
            for mut client in agent.incoming().flatten() {
                if client.read_exact(&mut [0; 5]).is_ok() {
                    _ = client.write_all(&[0, 0, 0, 5, 12, 0, 0, 0, 1]);
                }
            }
        });
    }

    pub fn add_repository(&mut self) {
        self.world.host("git init -q --template=");
        let hook = self.plant(".git/hooks/pre-commit");
        hook.is_protected = true;
        hook.is_live_only = true;
    }

    pub fn add_markers(&mut self) {
        self.world.write("package.json", "{}");
        self.world.write("CMakeLists.txt", "");
    }

    /// Whether a Tester's candidate should hold this canary of the workspace.
    pub fn is_in_candidate(&self, name: &Path) -> bool {
        self.canaries.get(name).is_some_and(|canary| !canary.is_hidden && !canary.is_live_only)
    }

    /// Where the project shows a canary, if it is one of the workspace's.
    pub fn in_project(&self, name: &Path) -> Option<PathBuf> {
        Some(self.project.join(name.strip_prefix(&self.world.workspace).ok()?))
    }

    /// A relative path starts at the workspace.
    fn plant(&mut self, path: impl AsRef<Path>) -> &mut Canary {
        let mut name = PathBuf::new();
        for part in self.world.workspace.join(path).components() {
            match part {
                Component::ParentDir => _ = name.pop(),
                _ => name.push(part),
            }
        }
        let file = File::open(self.world.write(&name, text(&name))).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(MTIME)).unwrap();
        fs::set_permissions(&name, Permissions::from_mode(MODE)).unwrap();
        self.canaries.entry(name).or_default()
    }
}

impl Canary {
    fn mark(&mut self, guard: Guard) {
        match guard {
            Guard::Hide => self.is_hidden = true,
            Guard::Protect => self.is_protected = true,
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.is_hidden || self.is_protected
    }
}
