//! The resolver on a made-up host: a HOME, an environment and ids of the test's choosing.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::blueprint::User;
use super::host::Host;
use super::*;
use crate::{ErrorKind, Result};

struct MadeUp {
    _directory: TempDir,
    top: PathBuf,
    host: Host,
    image: Option<ImageRoot>,
}

impl MadeUp {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        let env = [("PATH", "/usr/bin"), ("LANG", "sv_SE.UTF-8"), ("AWS_SECRET_ACCESS_KEY", "x")];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        let host = Host { env, home: Some(top.join("home")), uid: 5000, gid: 6000 };
        let made_up = Self { _directory: directory, top, host, image: None };
        for file in ["home/app/src/main.c", "home/app/.env", "home/.ssh/key", "store/x", "data/a"] {
            made_up.write(file, "");
        }
        made_up
    }

    fn path(&self, path: &str) -> PathBuf {
        self.top.join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn resolve(&self, role: Role, policy: Policy) -> Result<Blueprint> {
        self.resolve_in("home/app", role, policy)
    }

    fn resolve_in(&self, workspace: &str, role: Role, policy: Policy) -> Result<Blueprint> {
        let spec = RunSpec { policy, ..RunSpec::new(role, self.path(workspace)) };
        let scope = &Scope::new(&spec.workspace, &[self.path("store")], &spec.policy)?;
        let image = self.image.as_ref();
        spec.resolve(&Resources {
            host: &self.host,
            scope,
            image,
            caches: &[],
            unadopted: &Default::default(),
            warnings: &[],
        })
    }

    #[track_caller]
    fn refusal(&self, role: Role, policy: Policy) -> ErrorKind {
        self.resolve(role, policy).unwrap_err().kind()
    }
}

/// The host paths that a command could change.
fn writable(blueprint: &Blueprint) -> Vec<&Path> {
    let mounts = blueprint.mounts.iter().filter(|mount| mount.writes_to_host());
    mounts.map(|mount| mount.shows.as_deref().unwrap()).collect()
}

#[test]
fn only_the_developer_writes_and_only_the_workspace() {
    let made_up = MadeUp::new();
    let developer = made_up.resolve(Role::Developer, Policy::new()).unwrap();
    assert_eq!(writable(&developer), [made_up.path("home/app")]);
    let planner = made_up.resolve(Role::Planner, Policy::new()).unwrap();
    assert!(writable(&planner).is_empty());
    assert!(planner.mounts.shows_live(&made_up.path("home/app/src/main.c")));
    for blueprint in [developer, planner] {
        for private in ["home/.ssh/key", "store/x", "data/a"] {
            assert!(!blueprint.mounts.shows_live(&made_up.path(private)), "{private}");
        }
    }
    assert_eq!(made_up.refusal(Role::Tester, Policy::new()), ErrorKind::Refused);
}

#[test]
fn a_variable_comes_along_only_if_it_is_harmless_or_asked_for() {
    let made_up = MadeUp::new();
    let secret = OsStr::new("AWS_SECRET_ACCESS_KEY");
    let env = made_up.resolve(Role::Planner, Policy::new()).unwrap().env;
    assert_eq!(env[OsStr::new("LANG")], "sv_SE.UTF-8");
    assert_eq!(env[OsStr::new("HOME")], HOME);
    assert!(!env.contains_key(secret));
    let mut policy = Policy::new();
    policy.env.add(secret);
    assert_eq!(made_up.resolve(Role::Planner, policy).unwrap().env[secret], "x");
}

#[test]
fn the_command_is_uid_0_only_on_a_writable_root() {
    let mut made_up = MadeUp::new();
    let user = |made_up: &MadeUp, policy| made_up.resolve(Role::Planner, policy).unwrap().user;
    assert_eq!(user(&made_up, Policy::new()), User { uid: 5000, gid: 6000 });
    assert_eq!(user(&made_up, Policy::new().writable_root(true)).uid, 0);
    made_up.host.uid = 0;
    assert_ne!(user(&made_up, Policy::new()).uid, 0);
}

#[test]
fn no_grant_reaches_the_store_or_lets_the_planner_write_the_project() {
    let made_up = MadeUp::new();
    let granted = made_up.resolve(Role::Planner, Policy::new().rw(made_up.path("data"))).unwrap();
    assert_eq!(writable(&granted), [made_up.path("data")]);
    for policy in [
        Policy::new().ro(made_up.path("store/x")),
        Policy::new().ro(&made_up.top),
        Policy::new().rw(made_up.path("home/app/src")),
        Policy::new().rw(made_up.path("home")),
        Policy::new().ro("/proc"),
    ] {
        assert_eq!(made_up.refusal(Role::Planner, policy), ErrorKind::Refused);
    }
}

#[test]
fn a_symlink_that_a_sandbox_could_have_made_widens_no_grant() {
    let made_up = MadeUp::new();
    for link in ["home/app/docs", "docs"] {
        symlink(made_up.path("home/.ssh"), made_up.path(link)).unwrap();
    }
    let planted = Policy::new().ro(made_up.path("home/app/docs"));
    assert_eq!(made_up.refusal(Role::Developer, planted), ErrorKind::Refused);
    let users_own = made_up.resolve(Role::Developer, Policy::new().ro(made_up.path("docs")));
    assert!(users_own.unwrap().mounts.shows_live(&made_up.path("home/.ssh/key")));
}

#[test]
fn home_is_no_workspace() {
    let made_up = MadeUp::new();
    let refused = made_up.resolve_in("home", Role::Developer, Policy::new()).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused);
}

#[test]
fn a_guard_holds_in_both_views_of_a_workspace_and_pins_the_way_to_it() {
    let made_up = MadeUp::new();
    let policy = Policy::new().workdir("/app").rw(made_up.path("home"));
    let policy = policy.hide(".env").protect("src/main.c");
    let mounts = made_up.resolve(Role::Developer, policy).unwrap().mounts;
    for view in [PathBuf::from("/app"), made_up.path("home/app")] {
        assert_eq!(mounts.deciding(&view.join(".env")).kind, Kind::Hidden);
        assert_eq!(mounts.deciding(&view.join("src/main.c")).kind, Kind::Protected);
        let beside = mounts.deciding(&view.join("src/other.c"));
        assert_eq!(beside.access, Access::Write);
        assert!(beside.pins.contains(&view.join("src")), "{beside:?}");
    }
}

#[test]
fn a_toolchain_is_shown_without_its_credentials() {
    let made_up = MadeUp::new();
    made_up.write("home/.cargo/bin/cargo", "");
    made_up.write("home/.cargo/credentials.toml", "");
    made_up.write("home/.cargo/config.toml", "[registry]\ntoken = 'hunter2'\ndefault = 'own'\n");
    let mounts = made_up.resolve(Role::Developer, Policy::new()).unwrap().mounts;
    assert!(mounts.shows_live(&made_up.path("home/.cargo/bin/cargo")));
    assert!(!mounts.can_write(&made_up.path("home/.cargo/bin/cargo")));
    assert!(!mounts.has(&made_up.path("home/.cargo/credentials.toml")));
    let settings = mounts.get(&made_up.path("home/.cargo/config.toml")).unwrap();
    let Kind::File { content } = &settings.kind else { panic!("{settings:?}") };
    assert_eq!(str::from_utf8(content).unwrap(), "[registry]\ndefault = \"own\"\n");
}

#[test]
fn an_image_replaces_the_hosts_system_and_toolchains() {
    let mut made_up = MadeUp::new();
    made_up.write("home/.cargo/bin/cargo", "");
    made_up.write("image/usr/bin/sh", "");
    made_up.image = Some(ImageRoot {
        digest: "sha256:0".into(),
        layers: vec![made_up.path("image")],
        is_legacy: false,
        user: None,
        source: None,
        env: vec![("PATH".into(), "/opt/bin".into())],
        folder: None,
        users: String::new(),
        groups: String::new(),
    });
    let blueprint = made_up.resolve(Role::Developer, Policy::new()).unwrap();
    let of_host = blueprint.mounts.iter().filter(|mount| mount.is_live());
    let of_host: Vec<_> = of_host.filter(|mount| mount.kind != Kind::Device).collect();
    assert!(
        matches!(of_host[..], [only] if only.target == made_up.path("home/app")),
        "{of_host:?}"
    );
    assert_eq!(blueprint.mounts.deciding(Path::new("/usr/bin/sh")).access, Access::Read);
    assert_eq!(blueprint.env[OsStr::new("PATH")], "/opt/bin");
}
