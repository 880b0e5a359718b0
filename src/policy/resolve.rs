//! From a role and a policy to a blueprint. This reads the host, and changes nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::blueprint::{Limits, User};
use super::draft::Draft;
use super::host::{Host, Trace};
use super::hosts::Network;
use super::role::ProjectAccess;
use super::{
    Access, Blueprint, Kind, Mount, Policy, Role, Variables, grants, guards, system, toolchains,
};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// The id inside for a caller who is root.
const STAND_IN: u32 = 1000;

pub(crate) struct Request<'a> {
    pub(crate) role: Role,
    pub(crate) workspace: &'a Path,
    pub(crate) project: &'a Project,
    pub(crate) policy: &'a Policy,
    /// The stores that must stay out of sight, whether or not they exist yet.
    pub(crate) stores: &'a [PathBuf],
    pub(crate) image: Option<&'a Root>,
    /// Coldroom's own mounts, such as the evidence folder. No rule for grants applies to them.
    pub(crate) extra: &'a [Mount],
}

/// What stands at the workspace's path.
#[derive(Debug, Clone)]
pub(crate) enum Project {
    Live,
    Absent,
    /// A candidate's view and its scratch folders.
    Frozen(Vec<Mount>),
}

/// An image that stands in for the host's system folders.
pub(crate) struct Root {
    pub(crate) digest: String,
    pub(crate) mount: Mount,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Where commands start when there is no project.
    pub(crate) folder: Option<PathBuf>,
    /// The text of its /etc/passwd and /etc/group.
    pub(crate) users: String,
    pub(crate) groups: String,
}

impl Request<'_> {
    pub(crate) fn resolve(&self, host: &Host) -> Result<Blueprint> {
        let (role, policy) = (self.role, self.policy);
        check_settings(role, policy)?;
        let rules = role.rules();
        let workspace = self.find_workspace(host)?;
        let stores = self.stores.iter().map(|store| Trace::of(store).cannot_at("find", store));
        let stores: Vec<PathBuf> = stores.map(|store| Ok(store?.real)).collect::<Result<_>>()?;
        let mut draft = Draft {
            host,
            role,
            policy,
            workspace: &workspace.real,
            stores: &stores,
            mounts: BTreeMap::new(),
            env: BTreeMap::new(),
            warnings: Vec::new(),
        };
        let user = match (policy.writable_root, host.uid) {
            (Some(true), _) => User { uid: 0, gid: 0 },
            (_, 0) => User { uid: STAND_IN, gid: STAND_IN },
            (_, uid) => User { uid, gid: host.gid },
        };
        system::add(&mut draft, user, self.image);
        if self.image.is_none() {
            toolchains::add(&mut draft);
        }
        self.add_project(&mut draft, &workspace, rules.project)?;
        grants::add(&mut draft, rules.project)?;

        let network = Network {
            allow_hosts: policy.allow_hosts.clone(),
            host_ports: policy.host_ports.clone(),
            publish: policy.publish.clone(),
        };
        network.check()?;
        let clients = network.clients(|name| host.var(name));
        clients.variables.into_iter().for_each(|(name, value)| draft.set(name, value));
        for (path, text) in clients.files {
            draft.file(path, text, "the caller's certificate authorities");
        }
        rules.env.iter().for_each(|(name, value)| draft.set(name, value));
        self.extra.iter().for_each(|mount| draft.add(mount.clone()));
        let guards = guards::add(&mut draft, self.project, &rules.protect)?;
        let folder = self.place_project(&mut draft)?;
        draft.set("PWD", &folder);
        add_variables(&mut draft)?;

        Ok(Blueprint {
            version: 1,
            role,
            workspace: workspace.real.clone(),
            folder,
            user,
            mounts: draft.ordered_mounts(),
            env: draft.env,
            network,
            limits: Limits {
                timeout: policy.timeout,
                memory: policy.memory,
                pids: policy.pids,
                cpus: policy.cpus,
                max_output: policy.max_output,
            },
            audit: policy.audit.unwrap_or_default(),
            without: policy.without.clone(),
            image: self.image.map(|image| image.digest.clone()),
            warnings: draft.warnings,
            stores: stores.clone(),
            guards,
        })
    }

    /// Moves the project to the policy's `workdir`, and returns where commands start.
    fn place_project(&self, draft: &mut Draft) -> Result<PathBuf> {
        let images_own = self.image.and_then(|image| image.folder.clone());
        match (&self.policy.workdir, self.project, images_own) {
            (Some(workdir), ..) => {
                let is_plain =
                    workdir.components().skip(1).all(|part| matches!(part, Component::Normal(_)));
                if !workdir.is_absolute() || !is_plain || grants::is_reserved(workdir) {
                    let message = format!("the project cannot be shown at {}", printable(workdir));
                    return Err(
                        Error::invalid(message).with_help("`workdir` takes a path such as /app")
                    );
                }
                let workdir: PathBuf = workdir.components().collect();
                draft.move_project(&workdir);
                Ok(workdir)
            }
            (None, Project::Absent, Some(folder)) => Ok(Path::new("/").join(folder)),
            _ => Ok(draft.workspace.to_owned()),
        }
    }

    fn find_workspace(&self, host: &Host) -> Result<Trace> {
        let mut workspace = Trace::of(self.workspace).cannot_at("find", self.workspace)?;
        let shown = printable(&workspace.real);
        if matches!(self.project, Project::Live) && !workspace.real.is_dir() {
            return Err(Error::invalid(format!("the workspace {shown} is not a folder")));
        }
        check_breadth(host, &workspace.real, self.policy)?;
        // A virtual environment made through a link holds the linked path in its scripts.
        if let Some(Ok(typed)) = host.var("PWD").map(|typed| Trace::of(typed.as_ref()))
            && typed.real == workspace.real
        {
            workspace.links.extend(typed.links);
        }
        Ok(workspace)
    }

    fn add_project(&self, draft: &mut Draft, at: &Trace, access: ProjectAccess) -> Result<()> {
        let role = self.role;
        if self.policy.force && draft.host.home_is_in(&at.real) {
            // HOME usually holds the store, which stays out of sight even then.
            for store in draft.stores.iter().filter(|store| store.starts_with(&at.real)) {
                if matches!(self.project, Project::Live) {
                    draft.mount(store, Kind::Hidden, Access::Read, "no role sees the store");
                }
            }
        } else {
            grants::check_place(draft, &at.real)?;
        }
        match (self.project, access) {
            (Project::Live, ProjectAccess::ReadWrite) => {
                show_live(draft, at, Access::Write, "the developer's workspace");
            }
            (Project::Live, ProjectAccess::ReadOnly) => {
                show_live(
                    draft,
                    at,
                    Access::Read,
                    &format!("the {role} cannot change the project"),
                );
            }
            (Project::Live, ProjectAccess::Frozen) => {
                return Err(Error::refused(format!("the {role} role needs a frozen candidate"))
                    .with_help("freeze the workspace, and run the command through `Qa`"));
            }
            (Project::Absent, _) => {
                let rule = format!("the {role} has no view of the project");
                draft.mount(&at.real, Kind::Tmpfs { size: None }, Access::Read, &rule);
            }
            (Project::Frozen(mounts), _) => {
                mounts.iter().for_each(|mount| draft.add(mount.clone()));
                draft.show_links(at, "the way to the project");
            }
        }
        if access != ProjectAccess::ReadWrite {
            draft.pin_above(&at.real);
        }
        let fixed = draft.mounts.values().filter(|mount| mount.kind == Kind::Hidden);
        for store in fixed.map(|mount| mount.target.clone()).collect::<Vec<_>>() {
            draft.pin_above(&store);
        }
        Ok(())
    }
}

/// A forced `/` is shown folder by folder, since the sandbox has its own root, /proc and /dev.
fn show_live(draft: &mut Draft, workspace: &Trace, access: Access, rule: &str) {
    if workspace.real.parent().is_some() {
        return draft.show(workspace, access, rule);
    }
    for entry in std::fs::read_dir("/").into_iter().flatten().flatten() {
        let is_own = ["proc", "dev", "sys", "coldroom"].iter().any(|own| entry.file_name() == *own);
        if let Some(trace) =
            Trace::existing(&entry.path()).ok().filter(|trace| !is_own && trace.links.is_empty())
        {
            draft.show(&trace, access, rule);
        }
    }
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
