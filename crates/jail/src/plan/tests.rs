use std::collections::BTreeSet;
use std::ffi::CStr;
use std::path::{Path, PathBuf};

use ::landlock::{ABI, AccessFs};
use rustix::mount::MountAttrFlags;

use super::*;
use crate::blueprint::Access::{self, Read, Write};
use crate::blueprint::{Kind, Limits, Mount, Upper};

static NO_PINS: BTreeSet<PathBuf> = BTreeSet::new();
const TMPFS: Kind = Kind::Tmpfs { size: None };

type Row = (&'static str, Kind, Access);

fn bind(source: &str) -> Kind {
    Kind::Bind { source: source.into() }
}

fn blueprint(rows: &[Row]) -> Blueprint<'_> {
    let mut mounts = Vec::new();
    for (target, kind, access) in rows {
        mounts.push(Mount { target: Path::new(target), kind, access: *access, pins: &NO_PINS });
    }
    Blueprint {
        user: User { uid: 1000, gid: 1000 },
        mounts,
        home: Path::new("/home"),
        limits: Limits::default(),
        landlock: false,
        seccomp: false,
        watched_calls: Vec::new(),
        keep_namespaces: false,
        low_ports: false,
        hostname: crate::HOSTNAME,
        sibling: None,
        has_siblings: false,
        root_has_owners: false,
        machine: None,
    }
}

fn plan(blueprint: &Blueprint) -> Result<Plan> {
    let mut ids = Ids::ordinary(blueprint.user, User { uid: 4242, gid: 4242 });
    Plan::new(blueprint, &Rules::of(blueprint, &ids), &mut ids, &Cgroup::default())
}

fn operations(rows: &[Row]) -> Vec<Operation> {
    plan(&blueprint(rows)).unwrap().operations
}

fn option<'a>(system: &'a FileSystem, name: &CStr) -> Option<&'a CStr> {
    system.options.iter().find(|(key, _)| *key == name)?.1.as_deref()
}

#[test]
fn no_mount_honours_setuid_and_only_device_mounts_open_devices() {
    let overlay = Kind::Overlay { layers: vec!["/layer".into()], upper: None };
    let kinds =
        [Kind::System, bind("/a"), TMPFS, overlay, Kind::Proc, Kind::Protected, Kind::Hidden];
    for kind in kinds.into_iter().chain([Kind::Device, Kind::Terminals]) {
        for access in [Read, Write] {
            let operation = &operations(&[("/", TMPFS, Read), ("/x", kind.clone(), access)])[1];
            assert!(operation.attributes.contains(MountAttrFlags::MOUNT_ATTR_NOSUID));
            let is_device = matches!(kind, Kind::Device | Kind::Terminals);
            assert_eq!(operation.attributes.contains(MountAttrFlags::MOUNT_ATTR_NODEV), !is_device);
            assert!(is_device || operation.is_read_only() == (access == Read), "{operation:?}");
        }
    }
}

#[test]
fn a_mount_point_is_never_made_among_the_users_files() {
    let operations = operations(&[
        ("/", TMPFS, Read),
        ("/app", bind("/app"), Write),
        ("/app/conf", Kind::Protected, Read),
        ("/app/conf/key", Kind::Hidden, Read),
        ("/app/out", TMPFS, Write),
        ("/app/out/cache", bind("/cache"), Read),
    ]);
    let made: Vec<bool> = operations.iter().map(|operation| operation.make_mount_point).collect();
    assert_eq!(made, [false, true, false, false, false, true]);
}

#[test]
fn a_protected_path_comes_from_a_copy_of_the_mount_that_supplies_it() {
    let operations = operations(&[
        ("/", TMPFS, Write),
        ("/app", bind("/app"), Write),
        ("/app/a", Kind::Protected, Read),
        ("/app/a/b", Kind::Protected, Read),
        ("/etc", Kind::Protected, Read),
        ("/other", bind("/other"), Write),
    ]);
    let source = |index: usize| match &operations[index].action {
        Action::Protect(source) => source.as_c_str(),
        other => panic!("{other:?}"),
    };
    assert_eq!([source(2), source(3), source(4)], [c"1/a", c"1/a/b", c"0/etc"]);
    let copies: Vec<_> =
        operations.iter().map(|operation| operation.keep_copy.as_deref()).collect();
    assert_eq!(copies, [Some(c"0"), Some(c"1"), None, None, None, None]);
}

#[test]
fn only_the_root_and_home_are_closed_to_other_users_and_a_size_bounds_files_too() {
    let sized = Kind::Tmpfs { size: Some(1 << 20) };
    let operations =
        operations(&[("/", TMPFS, Write), ("/home", TMPFS, Write), ("/tmp", sized, Write)]);
    let system = |index: usize| match &operations[index].action {
        Action::New(system) => system,
        other => panic!("{other:?}"),
    };
    let modes = [0, 1, 2].map(|index| option(system(index), c"mode").unwrap());
    assert_eq!(modes, [c"755", c"755", c"1777"]);
    assert_eq!(option(system(2), c"size"), Some(c"1048576"));
    assert_eq!(option(system(2), c"nr_inodes"), Some(c"1024"));
}

#[test]
fn an_overlay_without_an_upper_has_nothing_writable_in_it() {
    let plan_with = |upper| {
        let kind = Kind::Overlay { layers: vec!["/top:,".into(), "/bottom".into()], upper };
        match operations(&[("/", kind, Read)]).remove(0).action {
            Action::Overlay(overlay) => overlay,
            other => panic!("{other:?}"),
        }
    };
    let writable_layers = |overlay: &Overlay| {
        let attributes = overlay.layers.iter().map(|layer| layer.attributes);
        attributes.filter(|it| !it.contains(MountAttrFlags::MOUNT_ATTR_RDONLY)).count()
    };
    let frozen = plan_with(None);
    assert_eq!(option(&frozen.overlay, c"lowerdir"), Some(c"0:1"));
    assert_eq!((option(&frozen.overlay, c"upperdir"), writable_layers(&frozen)), (None, 0));
    let open = plan_with(Some(Upper::Disk("/upper".into())));
    assert_eq!(option(&open.overlay, c"upperdir"), Some(c"up/changes"));
    assert_eq!(writable_layers(&open), 1);
}

#[test]
fn landlock_lets_only_writable_mounts_be_written_at_every_abi() {
    let rows = [
        ("/", TMPFS, Read),
        ("/app", bind("/app"), Write),
        ("/data", bind("/data"), Read),
        ("/dev/null", Kind::Device, Write),
        ("/etc/hosts", Kind::File { content: Vec::new() }, Write),
    ];
    let has = |bits: u64, right: AccessFs| bits & right as u64 != 0;
    for abi in 2..=9 {
        let rules = landlock::rules(&blueprint(&rows).mounts, ABI::from(abi)).unwrap();
        let [root, app, null] = &rules[..] else { panic!("{} rules", rules.len()) };
        assert_eq!([&*root.path, &app.path, &null.path], [c"/", c"/app", c"/dev/null"]);
        assert!(has(root.if_directory, AccessFs::ReadFile));
        assert!(!has(root.if_directory, AccessFs::WriteFile));
        assert!(has(app.if_directory, AccessFs::MakeReg) && !has(app.if_file, AccessFs::MakeReg));
        assert!(has(null.if_file, AccessFs::WriteFile));
        assert!(!has(null.if_directory, AccessFs::MakeReg));
        assert_eq!(has(null.if_file, AccessFs::Truncate), abi >= 3);
        assert!(rules.iter().all(|rule| !has(rule.if_directory, AccessFs::ResolveUnix)));
    }
}

#[test]
fn a_granted_socket_is_read_only_and_has_a_rule_where_landlock_knows_sockets() {
    let rows = [("/", TMPFS, Read), ("/db", bind("/db"), Access::Connect)];
    assert!(operations(&rows)[1].is_read_only());
    for abi in 2..=10 {
        let rules = landlock::rules(&blueprint(&rows).mounts, ABI::from(abi)).unwrap();
        let rights: Vec<_> = rules[1..].iter().map(|r| (r.if_file, r.if_directory)).collect();
        assert_eq!(rights, Vec::from_iter((abi >= 9).then_some((AccessFs::ResolveUnix as u64, 0))));
    }
}

#[test]
fn only_uid_0_keeps_a_capability_and_never_one_that_mounts() {
    let rows = [("/", TMPFS, Read)];
    let mut blueprint = blueprint(&rows);
    assert_eq!(plan(&blueprint).unwrap().capabilities, 0);
    blueprint.user = User { uid: 0, gid: 0 };
    let kept = plan(&blueprint).unwrap().capabilities;
    assert_eq!(kept.count_ones(), 7);
    assert_eq!(kept & Capability::CAP_SYS_ADMIN.bitmask(), 0);
}

#[test]
fn without_a_cgroup_a_resource_limit_counts_the_processes_and_init() {
    let rows = [("/", TMPFS, Read)];
    let mut blueprint = blueprint(&rows);
    blueprint.limits.pids = Some(10);
    assert_eq!(plan(&blueprint).unwrap().process_limit, Some(11));
}

#[test]
fn a_path_with_a_nul_is_refused() {
    let rows = [("/", TMPFS, Read), ("/a\0b", TMPFS, Read)];
    assert!(plan(&blueprint(&rows)).is_err());
}
