//! The part of the view that makes a sandbox a normal Linux: `policies/system.toml`.

pub(super) mod foreign;
pub(crate) mod machine;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coldroom_jail::HOSTNAME;
use serde::Deserialize;

use super::blueprint::{HOME, User};
use super::draft::Draft;
use super::image_root::ImageRoot;
use super::{Access, Kind, Layer, Origin, Upper, wildcard};

const RULE: &str = "the system view";
pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NAME_SERVICES: &str = "passwd: files\ngroup: files\nhosts: files dns\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct System {
    folders: Vec<PathBuf>,
    etc: Vec<String>,
    var_lib: Vec<String>,
    accounts: Vec<String>,
    devices: Vec<String>,
    temporary: Vec<PathBuf>,
    variables: Vec<String>,
    sets: BTreeMap<String, String>,
}

pub(super) fn add(draft: &mut Draft, user: User, image: Option<&ImageRoot>) {
    let mut system: System = super::built_in(include_str!("../../policies/system.toml"));
    let is_machine = image.is_some() && user.uid == 0;
    draft.set("PATH", DEFAULT_PATH);
    for (name, value) in &system.sets {
        draft.set(name, value);
    }
    for (name, value) in &draft.host.env {
        // A machine may lack the caller's locale, and then packages fail to install.
        let is_locale = ["LANG*", "LC_*"].iter().any(|pattern| wildcard::matches(pattern, name));
        let is_foreign = image.is_some() && name == "PATH" || is_machine && is_locale;
        if !is_foreign && system.variables.iter().any(|pattern| wildcard::matches(pattern, name)) {
            draft.set(name, value);
        }
    }
    match image {
        Some(image) => {
            // Mount points are made in a layer above the image, which is sealed unless it is writable.
            let upper = if is_machine { Upper::Machine } else { Upper::Memory { size: None } };
            let kind = Kind::Overlay { layers: image.layers.clone(), upper: Some(upper) };
            let access = if is_machine { Access::Write } else { Access::Read };
            draft.mount("/", kind, access, Origin::Image);
            draft.env.extend(image.env.iter().cloned());
        }
        None => {
            draft.mount("/", Kind::Tmpfs { size: None }, Access::Read, "nothing grants it");
            if user.uid == 0 {
                draft.temporary("/", "the writable root");
                draft.temporary("/run", "the writable root");
                system.etc.append(&mut system.accounts);
            }
            add_host_folders(draft, &system);
        }
    }
    if user.uid == 0 {
        // It holds the empty file that covers hidden ones, which has to stay empty.
        draft.mount("/coldroom", Kind::Tmpfs { size: None }, Access::Read, RULE);
    }
    add_kernel_folders(draft, &system);
    if is_machine {
        // The others are the image's own.
        system.temporary.retain(|folder| folder.starts_with("/dev"));
    }
    for folder in system.temporary.iter().map(PathBuf::as_path).chain([HOME.as_ref()]) {
        draft.temporary(folder, "a private folder");
    }
    add_names(draft, user, image);
}

fn add_host_folders(draft: &mut Draft, system: &System) {
    let mut paths = system.folders.clone();
    paths.extend(wildcard::paths_in("/etc".as_ref(), &system.etc));
    paths.extend(wildcard::paths_in("/var/lib".as_ref(), &system.var_lib));
    for path in paths {
        let Ok(found) = path.symlink_metadata() else { continue };
        let kind = match found.is_symlink().then(|| path.canonicalize()) {
            None => Kind::System,
            Some(Ok(to)) if draft.mounts.deciding(&to).kind == Kind::System => Kind::Link { to },
            Some(Ok(_)) => Kind::System,
            Some(Err(_)) => continue,
        };
        draft.mount(path, kind, Access::Read, RULE);
    }
    // Either may lie in a system folder, such as /opt or /usr/home.
    let home = draft.host.home.iter().filter(|home| home.components().count() > 2);
    for private in draft.scope.stores.iter().chain(home) {
        if draft.mounts.deciding(private).kind == Kind::System && private.is_dir() {
            let rule = "no role sees the store or the caller's HOME";
            draft.mount(private, Kind::Tmpfs { size: None }, Access::Read, rule);
        }
    }
}

fn add_kernel_folders(draft: &mut Draft, system: &System) {
    let dev = Path::new("/dev");
    for name in &system.devices {
        draft.mount(dev.join(name), Kind::Device, Access::Write, RULE);
    }
    draft.mount("/dev/pts", Kind::Terminals, Access::Write, RULE);
    for (name, to) in [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "/proc/self/fd/0"),
        ("stdout", "/proc/self/fd/1"),
        ("stderr", "/proc/self/fd/2"),
    ] {
        draft.mount(dev.join(name), Kind::Link { to: to.into() }, Access::Read, RULE);
    }
    if !draft.policy.without.contains(&Layer::Proc) {
        draft.mount("/proc", Kind::Proc, Access::Write, RULE);
        // Keyrings have no namespace, and this file lists the caller's.
        if Path::new("/proc/keys").exists() {
            draft.mount("/proc/keys", Kind::Hidden, Access::Read, RULE);
        }
    }
}

/// Gives the user, the group and the machine a name.
fn add_names(draft: &mut Draft, User { uid, gid }: User, image: Option<&ImageRoot>) {
    let name = if uid == 0 { "root" } else { "coldroom" };
    let has_bash = image.is_none() && Path::new("/bin/bash").exists();
    let shell = if has_bash { "/bin/bash" } else { "/bin/sh" };
    for (variable, value) in [("HOME", HOME), ("USER", name), ("LOGNAME", name), ("SHELL", shell)] {
        let is_images = image.is_some_and(|image| image.env.iter().any(|(set, _)| set == variable));
        if !(uid == 0 && is_images) {
            draft.set(variable, value);
        }
    }
    let (users, groups) = match image {
        Some(image) => (image.users.as_str(), image.groups.as_str()),
        None => (
            "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
            "root:x:0:\nnogroup:x:65534:\n",
        ),
    };
    if uid == 0 && image.is_none() {
        draft.file("/etc/passwd", users, RULE);
        draft.file("/etc/group", groups, RULE);
        draft.file("/etc/shadow", "root:*:1::::::\nnobody:*:1::::::\n", RULE);
    } else if uid != 0 {
        // The first entry for an id is the one that counts.
        draft.file("/etc/passwd", format!("{name}:x:{uid}:{gid}::{HOME}:{shell}\n{users}"), RULE);
        draft.file("/etc/group", format!("{name}:x:{gid}:\n{groups}"), RULE);
    }
    draft.file("/etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n"), RULE);
    if uid != 0 || image.is_none() {
        draft.file("/etc/nsswitch.conf", NAME_SERVICES, RULE);
    }
    if image.is_some() {
        // The image's own names a server of the machine that built it.
        draft.file("/etc/resolv.conf", "nameserver 127.0.0.1\n", RULE);
    }
}
