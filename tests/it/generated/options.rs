//! The options from which policies are generated. To add one, add an entry to [`OPTIONS`].

use std::collections::BTreeSet;
use std::fmt;

use super::container;
use super::scene::{Access, Guard, Scene};
use crate::world::{DEVELOPER, PLANNER, TESTER, checkout, text};

pub struct PolicyOption {
    pub name: &'static str,
    /// The keys of schemas/policy.json that its values set.
    keys: &'static [&'static str],
    pub values: &'static [Value],
}

/// A value's name, and what it does to a scene.
type Value = (&'static str, fn(&mut Scene));

const NONE: Value = ("none", |_| {});

macro_rules! guard_values {
    ($guard:expr) => {
        &[
            NONE,
            ("literal", |scene| scene.guard($guard, "conf/@", &["conf/@"])),
            ("directory", |scene| scene.guard($guard, "top/@", &["top/@/a", "top/@/deep/b"])),
            ("glob", |scene| scene.guard($guard, "*.@", &["a.@", "keys/deep/b.@"])),
            ("absolute", |scene| {
                let path = scene.world.workspace.join("conf/@");
                scene.guard($guard, text(&path), &["conf/@"]);
            }),
            ("symlink", |scene| scene.guard_through_symlink($guard)),
            ("grant", |scene| {
                scene.guard($guard, "../@", &["../@"]);
                scene.guard($guard, "../../data/sub/@", &["../../data/sub/@"]);
                scene.guard($guard, "../../shared/sub/*.@", &["../../shared/sub/a.@"]);
            }),
            ("cache", |scene| {
                let glob = scene.world.home.join(".npm/*");
                scene.add_markers();
                scene.guard($guard, text(&glob), &["../../home/.npm/_cacache/plain"]);
            }),
            ("cached file", |scene| {
                let path = scene.world.home.join(".npm/_cacache/sub/@");
                scene.add_markers();
                scene.guard($guard, text(&path), &[text(&path)]);
            }),
            ("image", |scene| scene.guard_in_image($guard)),
        ]
    };
}

/// Values are applied in this order.
pub const OPTIONS: &[PolicyOption] = &[
    PolicyOption {
        name: "role",
        keys: &["role"],
        values: &[
            (PLANNER, |scene| scene.role = PLANNER),
            (DEVELOPER, |scene| scene.role = DEVELOPER),
            (TESTER, |scene| scene.role = TESTER),
        ],
    },
    PolicyOption { name: "image", keys: &["image"], values: &[NONE, ("tiny", Scene::use_image)] },
    PolicyOption {
        name: "root",
        keys: &["writable_root"],
        values: &[("read-only", |_| {}), ("writable", |scene| scene.flag(&["--writable-root"]))],
    },
    PolicyOption {
        name: "workdir",
        keys: &["workdir"],
        values: &[
            NONE,
            ("shallow", |scene| scene.workdir("/app")),
            ("deep", |scene| scene.workdir("/deep/in/the/root")),
            ("in the image", |scene| scene.workdir("/srv/project")),
            ("beneath /tmp", |scene| scene.workdir("/tmp/work/app")),
        ],
    },
    PolicyOption {
        name: "grants",
        keys: &["ro", "rw"],
        values: &[
            NONE,
            ("directories", |scene| {
                scene.grant(Access::Read, "data");
                scene.grant(Access::Write, "shared");
            }),
            ("files", |scene| {
                scene.grant(Access::Read, "data/plain");
                scene.grant(Access::Write, "shared/plain");
            }),
            ("nested", |scene| {
                scene.grant(Access::Read, "data");
                scene.grant(Access::Write, "data/sub");
                scene.grant(Access::Write, "shared");
                scene.grant(Access::Read, "shared/sub");
            }),
            ("ro around the workspace", |scene| scene.grant(Access::Read, "projects")),
            ("rw around the workspace", |scene| scene.grant(Access::Write, "projects")),
        ],
    },
    PolicyOption { name: "hide", keys: &["hide"], values: guard_values!(Guard::Hide) },
    PolicyOption { name: "protect", keys: &["protect"], values: guard_values!(Guard::Protect) },
    PolicyOption {
        name: "project",
        keys: &[],
        values: &[
            ("plain", |_| {}),
            ("git", Scene::add_repository),
            ("markers", Scene::add_markers),
            ("protected in scratch", |scene| {
                scene.add_markers();
                scene.guard(Guard::Protect, "build/gate", &["build/gate"]);
            }),
        ],
    },
    PolicyOption {
        name: "network",
        keys: &["host_ports", "allow_hosts", "sockets", "ssh_agent"],
        values: &[
            NONE,
            ("host port", |scene| scene.open_network("--host-port", "")),
            ("allowed host", |scene| scene.open_network("--allow-host", "127.0.0.1:")),
            ("socket", |scene| scene.grant_socket("outside/socket")),
            ("socket in a grant", |scene| scene.grant_socket("shared/socket")),
            ("ssh-agent", Scene::grant_ssh_agent),
        ],
    },
    PolicyOption {
        name: "shared network",
        keys: &["network", "network_aliases"],
        values: &[
            NONE,
            // Its address and its routes must lead to no port of the host.
            ("joined", |scene| scene.flag(&["--network", "pair", "--network-alias", "probe"])),
        ],
    },
    PolicyOption {
        name: "started",
        keys: &[],
        values: &[
            ("no", |_| {}),
            ("yes", |scene| scene.is_started = true),
            ("and then allowed", |scene| {
                scene.is_started = true;
                scene.grants_late = true;
            }),
        ],
    },
    PolicyOption {
        name: "docker",
        keys: &["docker", "docker_lenient"],
        values: &[
            NONE,
            ("engine", |scene| scene.flag(&["--docker"])),
            ("container", |scene| {
                scene.flag(&["--docker", "--docker-lenient"]);
                scene.is_started = true;
                scene.tries_container = true;
                container::make_image(scene);
            }),
        ],
    },
    PolicyOption {
        name: "secret",
        keys: &["secrets"],
        values: &[
            NONE,
            // The probe tries this port at 127.0.0.1, which the secret must not open.
            ("one", |scene| {
                let rule = format!("HOST_SECRET=127.0.0.2:{}", scene.machine.other_port);
                scene.flag(&["--secret", &rule]);
            }),
        ],
    },
    PolicyOption { name: "build", keys: &["build"], values: &[NONE, ("probe", Scene::use_build)] },
    PolicyOption {
        name: "overlay",
        keys: &["overlay"],
        values: &[NONE, ("on", |scene| scene.flag(&["--overlay"]))],
    },
    PolicyOption {
        name: "checkpoint",
        keys: &["checkpoint"],
        values: &[NONE, ("on", |scene| scene.flag(&["--checkpoint"]))],
    },
    PolicyOption {
        name: "landlock",
        keys: &[],
        values: &[("on", |_| {}), ("off", |scene| scene.flag(&["--without", "landlock"]))],
    },
    PolicyOption {
        name: "audit",
        keys: &["audit"],
        values: &[
            ("off", |scene| scene.flag(&["--audit", "off"])),
            ("writes", |scene| scene.flag(&["--audit", "writes"])),
            ("all", |scene| scene.flag(&["--audit", "all"])),
        ],
    },
    PolicyOption {
        name: "trace",
        keys: &["trace"],
        values: &[NONE, ("on", |scene| scene.flag(&["--trace"]))],
    },
];

/// The keys that are not options, and why.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (&["version"], "it names the file's format"),
    (&["env"], "it sets variables, which are not canaries"),
    (&["device", "gpu"], "a test cannot make a device of its own"),
    (&["root_size"], "it bounds how much is written to a root, and not what can be reached"),
    (&["publish"], "it lets the host in, and gives the command nothing to reach"),
    (&["test_files", "source_files", "trial_budget"], "they shape a proof, and grant nothing"),
    (&["scratch", "exclude", "include"], "they select the candidate's files, as markers do here"),
    (
        &["timeout", "memory", "pids", "cpus", "tmpfs_size", "scratch_size", "max_output"],
        "a limit bounds how much is used, and not what can be reached",
    ),
];

/// The combinations that the docs say are refused. No others are.
pub const REFUSALS: &[fn(&Case) -> bool] = &[
    |case| !case.has("role", TESTER) && case.has("build", "probe"),
    |case| !case.has("role", TESTER) && case.has("overlay", "on"),
    |case| !case.has("role", DEVELOPER) && case.has("grants", "rw around the workspace"),
    // The Developer's `protect` names nothing that exists.
    |case| case.has("role", DEVELOPER) && case.has("protect", "image") && case.has("image", "none"),
];

/// For each option, the index of its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Case(pub Vec<usize>);

impl Case {
    pub fn is_refused(&self) -> bool {
        REFUSALS.iter().any(|refuses| refuses(self))
    }

    pub fn apply(&self, scene: &mut Scene) {
        for (option, &index) in OPTIONS.iter().zip(&self.0) {
            let (_, apply) = option.values[index];
            apply(scene);
        }
    }

    fn has(&self, option: &str, value: &str) -> bool {
        let option = OPTIONS.iter().position(|other| other.name == option).unwrap();
        let value = OPTIONS[option].values.iter().position(|(name, _)| *name == value).unwrap();
        self.0[option] == value
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (option, &index) in OPTIONS.iter().zip(&self.0) {
            write!(f, "{}: {}; ", option.name, option.values[index].0)?;
        }
        Ok(())
    }
}

#[test]
fn every_policy_key_is_an_option_or_is_left_out_for_a_reason() {
    let schema = std::fs::read(checkout().join("schemas/policy.json")).unwrap();
    let schema: serde_json::Value = serde_json::from_slice(&schema).unwrap();
    let keys = schema["properties"].as_object().unwrap().keys();
    let keys: BTreeSet<&str> = keys.map(String::as_str).collect();
    let generated = OPTIONS.iter().flat_map(|option| option.keys);
    let left_out = LEFT_OUT.iter().flat_map(|(keys, _reason)| *keys);
    let known: BTreeSet<&str> = generated.chain(left_out).copied().collect();
    let differing: Vec<_> = keys.symmetric_difference(&known).collect();
    assert!(differing.is_empty(), "OPTIONS and LEFT_OUT differ from the schema in {differing:?}");
}
