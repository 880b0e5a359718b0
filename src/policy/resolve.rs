//! From a role and a policy to a blueprint. This reads the host, and changes nothing.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::blueprint::User;
use super::caches::{self, OpenCache};
use super::draft::{Draft, Scope};
use super::host::{Host, ResolvedPath};
use super::hosts::Network;
use super::image_root::ImageRoot;
use super::mounts::Mounts;
use super::role::ProjectAccess;
use super::{
    Access, Blueprint, Kind, Mount, Policy, Project, Role, RunSpec, Variables, grants, guards,
    pnpm, search_path, secrets, stand_ins, system, toolchains,
};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// The id inside for a caller who is root.
const STAND_IN: u32 = 1000;

/// What has been opened on the host and in the store for one sandbox.
pub(crate) struct Resources<'a> {
    pub(crate) host: &'a Host,
    pub(crate) scope: &'a Scope,
    pub(crate) image: Option<&'a ImageRoot>,
    pub(crate) caches: &'a [OpenCache],
    pub(crate) unadopted: &'a guards::unadopted::UnadoptedRecord,
    /// From opening the caches.
    pub(crate) warnings: &'a [String],
}

impl Scope {
    /// The stores must stay out of sight whether or not they exist yet.
    pub(crate) fn new(workspace: &Path, stores: &[PathBuf], policy: &Policy) -> Result<Self> {
        let real = |path: &Path| Ok(ResolvedPath::of(path).cannot_at("find", path)?.real);
        let workspace = real(workspace)?;
        let stores = stores.iter().map(|store| real(store)).collect::<Result<_>>()?;
        // A grant that cannot be followed is refused later, with its place in the policy.
        let granted = policy.rw.iter().flat_map(|path| real(path));
        let writable = granted.chain([workspace.clone()]).collect();
        Ok(Self { workspace, stores, writable })
    }

    /// Whether the workspace is a directory that a sandbox could be given. Nothing is kept in the
    /// store for one that is about to be refused.
    pub(crate) fn is_project(&self, host: &Host, policy: &Policy) -> bool {
        let is_allowed = policy.force || self.store_at(&self.workspace).is_none();
        self.workspace.is_dir()
            && is_allowed
            && check_breadth(host, &self.workspace, policy).is_ok()
    }
}

impl RunSpec {
    pub(crate) fn resolve(&self, resources: &Resources) -> Result<Blueprint> {
        let Resources { host, scope, image, .. } = *resources;
        let role = self.role;
        let policy = &self.policy;
        check_settings(role, policy)?;
        let rules = role.rules();
        let workspace = self.find_workspace(host)?;
        // With no project, what a machine has at the workdir is its own.
        let is_bare_machine = image.is_some()
            && policy.writable_root == Some(true)
            && matches!(self.project, Project::Absent);
        let starts_at_root = is_bare_machine && policy.workdir.as_deref() == Some("/".as_ref());
        let mut draft = Draft {
            host,
            role,
            policy,
            scope,
            workdir: if starts_at_root { scope.workspace.clone() } else { self.workdir(scope)? },
            mounts: Mounts::default(),
            env: BTreeMap::new(),
            warnings: [&self.warnings, resources.warnings].concat(),
            hints: Vec::new(),
        };
        let user = match (policy.writable_root, host.uid) {
            (Some(true), _) => User { uid: 0, gid: 0 },
            (_, 0) => User { uid: STAND_IN, gid: STAND_IN },
            (_, uid) => User { uid, gid: host.gid },
        };
        system::add(&mut draft, user, image);
        let writable_image = image.filter(|_| user.uid == 0);
        let machine = writable_image.map(|image| system::machine::add(&mut draft, self, image));
        let mut machine = machine.transpose()?;
        if let Some((container, image)) = self.container.as_ref().zip(image) {
            container.reset_variables(&mut draft, image);
        }
        if image.is_none() {
            toolchains::add(&mut draft);
        } else if policy.workdir.is_some() && !starts_at_root {
            follow_workdir(&mut draft)?;
        }
        if !is_bare_machine {
            self.add_project(&mut draft, &workspace, rules.project)?;
        }
        grants::add(&mut draft, rules.project)?;
        let sockets = grants::add_sockets(&mut draft, rules.project)?;
        self.cover_live_workspace(&mut draft, is_bare_machine);
        if !is_bare_machine {
            pin_workdir(&mut draft, rules.project);
        }
        let mut network = add_network(&mut draft, sockets)?;
        self.add_extra(&mut draft);

        let folder = match (&policy.workdir, &self.project, image) {
            (None, Project::Absent, Some(ImageRoot { folder: Some(folder), .. })) => {
                Path::new("/").join(folder)
            }
            _ if starts_at_root => "/".into(),
            _ => draft.workdir.clone(),
        };
        for (name, value) in &rules.env {
            draft.set(name, value);
        }
        draft.set("PWD", &folder);
        add_variables(&mut draft)?;
        caches::add(&mut draft, resources.caches);
        if image.is_none() {
            pnpm::add(&mut draft);
            stand_ins::add(&mut draft, user);
        }

        super::ssh_agent::add(&mut draft, &mut network)?;
        let for_containers = super::engine::add(&mut draft, &mut network)?;

        // Last, so that they hold over every other mount.
        let image_source = image.and_then(|image| image.source.clone());
        let steering = policy.protected_files.iter().cloned().chain(rules.protect);
        let steering: Vec<PathBuf> = steering.chain(image_source).collect();
        let guards = match &self.container {
            Some(container) => container.add(&mut draft, &mut network)?,
            None => guards::add(
                &mut draft,
                &self.project,
                &steering,
                resources.unadopted,
                self.served.is_some(),
            )?,
        };
        match &mut machine {
            Some(machine) => system::machine::finish(&mut draft, machine, &self.project, &folder),
            None if image.is_some_and(|image| !image.is_legacy) => {
                system::foreign::cover(&mut draft)?;
            }
            None => {}
        }
        draft.finish_mounts()?;
        if self.container.is_none() && self.served.is_none() {
            search_path::compare(&mut draft);
            super::ssh::add(&mut draft, &mut network.ssh_advice);
            super::dotfiles::add(&mut draft);
        }
        secrets::check_left_outside(&mut draft)?;

        Ok(Blueprint {
            version: 1,
            role,
            workspace: workspace.real,
            has_project: !matches!(self.project, Project::Absent),
            folder,
            user,
            mounts: draft.mounts,
            env: draft.env,
            network,
            limits: policy.limits(),
            audit: policy.audit.unwrap_or_default(),
            trace: policy.trace_level(),
            without: policy.without.clone(),
            image: image.map(|image| image.digest.clone()),
            image_has_owners: image.is_some_and(|image| !image.is_legacy),
            machine,
            container: self.container.clone(),
            for_containers: for_containers.or(self.served.clone()),
            warnings: draft.warnings,
            stores: scope.stores.clone(),
            guards,
            status_hints: draft.hints,
        })
    }

    /// Where the workspace is shown.
    fn workdir(&self, scope: &Scope) -> Result<PathBuf> {
        let Some(workdir) = &self.policy.workdir else { return Ok(scope.workspace.clone()) };
        let is_plain =
            workdir.components().skip(1).all(|part| matches!(part, Component::Normal(_)));
        if !workdir.is_absolute() || !is_plain || grants::is_reserved(workdir) {
            let message = format!("the project cannot be shown at {}", printable(workdir));
            return Err(Error::invalid(message).with_help("`workdir` takes a path such as /app"));
        }
        Ok(workdir.components().collect())
    }

    fn find_workspace(&self, host: &Host) -> Result<ResolvedPath> {
        let mut workspace = ResolvedPath::of(&self.workspace).cannot_at("find", &self.workspace)?;
        let shown = printable(&workspace.real);
        if matches!(self.project, Project::Live) && !workspace.real.is_dir() {
            return Err(Error::invalid(format!("the workspace {shown} is not a folder")));
        }
        check_breadth(host, &workspace.real, &self.policy)?;
        // A virtual environment made through a link holds the linked path in its scripts.
        if let Some(Ok(typed)) = host.var("PWD").map(|typed| ResolvedPath::of(typed.as_ref()))
            && typed.real == workspace.real
        {
            workspace.links.extend(typed.links);
        }
        Ok(workspace)
    }

    fn add_project(
        &self,
        draft: &mut Draft,
        at: &ResolvedPath,
        access: ProjectAccess,
    ) -> Result<()> {
        let role = self.role;
        let is_forced = self.policy.force && draft.host.home_is_in(&at.real);
        if !is_forced {
            grants::check_showable(draft, &at.real)?;
        }
        match (&self.project, access) {
            (Project::Live, ProjectAccess::ReadWrite) => {
                show_live(draft, at, Access::Write, "the developer's workspace");
            }
            (Project::Live, ProjectAccess::ReadOnly) => {
                let rule = format!("the {role} cannot change the project");
                show_live(draft, at, Access::Read, &rule);
            }
            (Project::Copy(folder), _) => {
                draft.mounts.insert(Mount::own(folder, draft.workdir.clone(), Access::Write));
            }
            (_, ProjectAccess::Copy) => {
                return Err(Error::refused(format!("the {role} role needs a copy of a candidate")));
            }
            (Project::Live, ProjectAccess::Frozen) => {
                return Err(Error::refused(format!("the {role} role needs a frozen candidate"))
                    .with_help("freeze the workspace, and run the command through `Qa`"));
            }
            (Project::Absent, _) => {
                let rule = format!("the {role} has no view of the project");
                draft.mount(draft.workdir.clone(), Kind::Tmpfs { size: None }, Access::Read, rule);
            }
            (Project::Frozen(mounts), _) => {
                for mount in mounts {
                    let target = draft.inside(&mount.target);
                    draft.mounts.insert(Mount { target, ..mount.clone() });
                }
                for mount in mounts.iter().filter(|mount| mount.kind == Kind::Protected) {
                    draft.mounts.pin_above(&draft.inside(&mount.target));
                }
                draft.show_links(at, "the way to the project");
            }
        }
        // A forced HOME usually holds the store, which stays out of sight even then.
        for store in draft.scope.stores.iter().filter(|_| is_forced) {
            for view in draft.mounts.views_of(store) {
                if draft.mounts.supplying(&view).is_live() {
                    draft.mount(&view, Kind::Hidden, Access::Read, "no role sees the store");
                    draft.mounts.pin_above(&view);
                }
            }
        }
        Ok(())
    }

    /// Beside a `workdir`, a grant that holds the workspace would show the live one to a role that
    /// has a candidate or nothing.
    fn cover_live_workspace(&self, draft: &mut Draft, is_bare_machine: bool) {
        let workspace = &draft.scope.workspace;
        if !matches!(self.project, Project::Live) && workspace.is_dir() {
            for view in draft.mounts.views_of(workspace) {
                let is_workdir = view == draft.workdir && !is_bare_machine;
                if draft.mounts.supplying(&view).is_live() && !is_workdir {
                    let rule = format!("the {} does not see the live workspace", self.role);
                    draft.mount(&view, Kind::Tmpfs { size: None }, Access::Read, rule);
                    draft.mounts.pin_above(&view);
                }
            }
        }
    }

    fn add_extra(&self, draft: &mut Draft) {
        for mount in &self.extra {
            let mut mount = mount.clone();
            match &mount.kind {
                Kind::Hidden => mount.target = draft.inside(&mount.target),
                // Such as a skill, which is the user's, and so obeys the user's guards.
                Kind::Bind { source } if draft.scope.store_at(source).is_none() => {
                    mount.shows = Some(source.clone());
                }
                _ => {}
            }
            draft.mounts.insert(mount);
        }
    }
}

/// A grant that holds the workspace would let a command move it.
fn pin_workdir(draft: &mut Draft, access: ProjectAccess) {
    let workdir = draft.workdir.clone();
    let is_in_grant = workdir.parent().is_some_and(|up| draft.mounts.deciding(up).is_live());
    if access != ProjectAccess::ReadWrite || workdir != draft.scope.workspace || is_in_grant {
        draft.mounts.pin_above(&workdir);
    }
}

/// A mount cannot be made through an image's symlink, such as /lib or /var/run.
fn follow_workdir(draft: &mut Draft) -> Result<()> {
    let real = draft.mounts.resolve(&draft.workdir).cannot_at("follow", &draft.workdir)?.real;
    if grants::is_reserved(&real) {
        let workdir = printable(&draft.workdir);
        let message = format!("in this image, {workdir} leads to {}", printable(real));
        return Err(Error::invalid(message).with_help("choose another `workdir`"));
    }
    draft.workdir = real;
    Ok(())
}

/// A forced `/` is shown folder by folder, since the sandbox has its own root, /proc and /dev.
fn show_live(draft: &mut Draft, workspace: &ResolvedPath, access: Access, rule: &str) {
    if workspace.real.parent().is_some() {
        return draft.show(workspace, access, rule);
    }
    for entry in std::fs::read_dir("/").into_iter().flatten().flatten() {
        let is_own = ["proc", "dev", "sys", "coldroom"].iter().any(|own| entry.file_name() == *own);
        if let Some(resolved) = ResolvedPath::existing(&entry.path())
            .ok()
            .filter(|resolved| !is_own && resolved.links.is_empty())
        {
            draft.show(&resolved, access, rule);
        }
    }
}

fn add_network(draft: &mut Draft, sockets: Vec<PathBuf>) -> Result<Network> {
    let mut network = Network { sockets, ..Network::of(draft)? };
    secrets::add(draft, &mut network)?;
    network.check()?;
    let clients = network.clients(draft);
    draft.warnings.extend(clients.warnings);
    for (name, value) in clients.variables {
        draft.set(name, value);
    }
    for (path, text) in clients.files {
        draft.file(path, text, "the caller's certificate authorities");
    }
    Ok(network)
}

/// Refuses a workspace that holds far more than a project.
pub(crate) fn check_breadth(host: &Host, workspace: &Path, policy: &Policy) -> Result<()> {
    if policy.force || !host.home_is_in(workspace) {
        return Ok(());
    }
    let message = format!("the workspace {} holds your whole HOME", printable(workspace));
    Err(Error::refused(message).with_help("name a project with `-w DIR`, or pass `--force`"))
}

fn check_settings(role: Role, policy: &Policy) -> Result<()> {
    let fault = match policy {
        Policy { role: Some(named), .. } if *named != role => {
            format!("the policy is for the {named} role, but this is the {role}")
        }
        Policy { build: Some(_), .. } | Policy { overlay: Some(true), .. }
            if role != Role::Tester =>
        {
            format!(
                "`build` and `overlay` are for the tester role, as in `coldroom qa`, not the {role}"
            )
        }
        Policy { pids: Some(0), .. } => "`pids` must be at least 1".into(),
        Policy { cpus: Some(cpus), .. } if !(0.01..=65536.0).contains(cpus) => {
            "`cpus` must be a number of cores from 0.01 up".into()
        }
        _ if policy.host_ports.contains(&0) => "0 is not a port".into(),
        _ => return Ok(()),
    };
    Err(Error::invalid(fault))
}

fn add_variables(draft: &mut Draft) -> Result<()> {
    let host = draft.host;
    for (name, value) in draft.policy.env.values(|name| host.env.get(name).cloned())? {
        match value {
            Some(value) => draft.set(name, value),
            None => draft.warnings.push(Variables::unset(&name)),
        }
    }
    Ok(())
}
