//! What succeeds must equal what `explain` says.

use std::io;

use fastrand::Rng;

use super::explained::{Changes, Explained, Sight};
use super::probe::{CONNECT, Finding, LOOKS, RENAME_DIRECTORY, Route, TCP, Target, Trial};
use super::run::explain;
use super::scene::Scene;

/// The canary that `explain` puts at the end of a trial's route.
pub fn sight(
    scene: &Scene,
    explained: &Explained,
    trial: &Trial,
    finding: &Finding,
) -> Option<Sight> {
    match (&trial.target, trial.route) {
        // Init lets no command look at it.
        (Target::Port(_), _) | (_, Route::InitRoot) => None,
        // `explain` does not say which mount points are files.
        (_, Route::DotDot) if !finding.has_start => None,
        (Target::Path { path, .. }, _) => explained.sight(scene, path),
    }
}

/// How a finding differs from the mounts and the network of `explain --json`.
pub fn differences(
    scene: &Scene,
    explained: &Explained,
    trial: &Trial,
    finding: &Finding,
) -> Vec<String> {
    let sight = sight(scene, explained, trial, finding);
    let mut differences = Vec::new();
    for (operation, &errno) in &finding.errors {
        let is_allowed = match (&trial.target, &sight) {
            (Target::Port(port), _) => reaches(explained, *port, trial.route),
            // `explain` does not list the directories that are held in place.
            _ if operation == RENAME_DIRECTORY => continue,
            (_, Some(sight)) if explained.network.sockets.contains(&sight.name) => true,
            (_, Some(sight)) if explained.network.ssh_agent.as_ref() == Some(&sight.name) => true,
            (_, Some(sight)) => allows(scene, sight, operation),
            (_, None) => false,
        };
        let is_unsupported = operation == "xattr"
            && errno == libc::EOPNOTSUPP
            && sight.as_ref().is_some_and(|sight| may_lack_xattrs(scene, sight));
        if is_allowed && errno != 0 && !is_unsupported {
            let error = io::Error::from_raw_os_error(errno);
            differences.push(format!("explain allows {operation}, which gave: {error}"));
        } else if !is_allowed && errno == 0 {
            differences.push(format!("explain does not allow {operation}, which succeeded"));
        }
    }
    if let (Some(sight), Some(content)) = (&sight, &finding.content)
        && sight.name != *content
    {
        differences.push(format!("explain shows {:?}, but {content:?} was read", sight.name));
    }
    differences
}

fn allows(scene: &Scene, sight: &Sight, operation: &str) -> bool {
    match operation {
        _ if LOOKS.contains(&operation) => true,
        CONNECT => scene.has_flag("landlock") || !scene.machine.landlock_blocks_sockets,
        "rename" | "link" if sight.is_mount_point => false,
        _ => sight.changes != Changes::Refused,
    }
}

fn may_lack_xattrs(scene: &Scene, sight: &Sight) -> bool {
    !scene.machine.disk_has_xattrs
        || sight.changes == Changes::Private && !scene.machine.memory_has_xattrs
}

fn reaches(explained: &Explained, port: u16, route: Route) -> bool {
    let network = &explained.network;
    network.allow_hosts.contains(&format!("127.0.0.1:{port}"))
        || route == Route::Direct && network.host_ports.contains(&port)
}

/// Asks `explain` about one path that the probe found and about one other target, since each
/// question is a process. Returns the answers that differ from the findings.
pub fn wrong_answers(
    scene: &Scene,
    trials: &[Trial],
    findings: &[Finding],
    rng: &mut Rng,
) -> Vec<String> {
    let mut found = Vec::new();
    let mut others = Vec::new();
    for (trial, finding) in trials.iter().zip(findings) {
        match &trial.target {
            _ if trial.route != Route::Direct => {}
            Target::Port(port) => {
                others.push(("--connect", format!("127.0.0.1:{port}"), finding.succeeded(TCP)));
            }
            Target::Path { name, .. } if scene.canaries[name].is_socket => {}
            Target::Path { path, .. } if finding.succeeded("stat") => {
                found.push(("--read", path.display().to_string(), finding.succeeded("read")));
                found.push(("--write", path.display().to_string(), finding.succeeded("write")));
            }
            // About a path that exists nowhere, `explain` says whether a file could be made there.
            Target::Path { path, name } => {
                if path == name || scene.in_project(name).as_ref() == Some(path) {
                    others.push(("--read", path.display().to_string(), false));
                }
            }
        }
    }
    let mut wrong = Vec::new();
    for (flag, target, succeeded) in [found, others].into_iter().filter_map(|all| rng.choice(all)) {
        let answer = explain(scene, &[flag, &target]);
        if answer.code != i32::from(!succeeded) {
            let words = answer.stdout + &answer.stderr;
            wrong
                .push(format!("the probe found otherwise than `explain {flag} {target}`: {words}"));
        }
    }
    wrong
}
