//! The layers that init puts on itself, and that every command inherits.

use std::os::fd::{AsFd, OwnedFd};

use caps::{CapSet, Capability};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::{Doing, Step, rootfs};
use crate::sandbox::plan::{Plan, Writes};
use crate::sandbox::sys;

/// What uid 0 inside keeps, so that a package manager works. None of it reaches a mount, the
/// network's settings, or a file whose owner is not one of the sandbox's own ids.
const KEPT_BY_ROOT: [Capability; 7] = [
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_KILL,
    Capability::CAP_SETGID,
    Capability::CAP_SETUID,
    Capability::CAP_NET_BIND_SERVICE,
];

/// Set inside the user namespace, this limit counts the sandbox's processes alone.
pub(super) fn limit_processes(plan: &Plan) -> Step<'static> {
    let Some(count) = plan.process_limit else { return Ok(()) };
    let most = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let count = Some(count.min(most));
    rustix::process::setrlimit(Resource::Nproc, Rlimit { current: count, maximum: count })
        .doing("limit the processes")
}

pub(super) fn drop_capabilities(plan: &Plan) -> Step<'static> {
    const ACTION: &str = "drop the capabilities";
    let kept = if plan.user.uid == 0 { KEPT_BY_ROOT.as_slice() } else { &[] };
    let kept = kept.iter().map(Capability::bitmask).sum::<u64>();
    for capability in (0..u64::BITS).filter(|capability| kept & 1 << capability == 0) {
        match sys::drop_from_bounding_set(capability) {
            // That was the last one that this kernel has.
            Err(Errno::INVAL) => break,
            dropped => dropped.doing(ACTION)?,
        }
    }
    caps::clear(None, CapSet::Ambient).map_err(|_| last_errno()).doing(ACTION)?;
    let kept = CapabilitySet::from_bits_retain(kept);
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).doing(ACTION)?;
    rustix::thread::set_no_new_privs(true).doing("forbid new privileges")
}

/// Everything in the view may be read, and only the writable mounts written. No rule grants
/// `ResolveUnix`, so only sockets that the sandbox made itself can be reached.
pub(super) fn landlock(plan: &Plan) -> Step<'_> {
    const ACTION: &str = "apply Landlock";
    let Some(abi) = plan.landlock_abi.map(|abi| ABI::from(abi as i32)) else { return Ok(()) };
    let failed = |_: RulesetError| last_errno();
    let all = AccessFs::from_all(abi);
    let mut rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    rules = rules.handle_access(all).map_err(failed).doing(ACTION)?;
    if !Scope::from_all(abi).is_empty() {
        rules = rules.scope(Scope::from_all(abi)).map_err(failed).doing(ACTION)?;
    }
    let mut rules = rules.create().map_err(failed).doing(ACTION)?;

    let existing = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let writable = plan.operations.iter().filter_map(|operation| {
        let rights = match operation.writes? {
            Writes::Anything => all,
            Writes::ExistingFiles => existing,
        };
        Some((operation.route.absolute.as_c_str(), rights))
    });
    for (path, rights) in [(c"/", AccessFs::from_read(abi))].into_iter().chain(writable) {
        let place = rootfs::open(CWD, path).doing_at("apply Landlock to", path)?;
        let is_folder = rootfs::is_folder(place.as_fd()).doing_at("apply Landlock to", path)?;
        let possible = if is_folder { all } else { AccessFs::from_file(abi) };
        let rule = PathBeneath::new(place, rights & possible & !AccessFs::ResolveUnix);
        rules = rules.add_rule(rule).map_err(failed).doing_at("apply Landlock to", path)?;
    }
    match rules.restrict_self().map_err(failed).doing(ACTION)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(Errno::OPNOTSUPP).doing(ACTION),
    }
}

/// Returns the listener, if the filter notifies one.
pub(super) fn seccomp(plan: &Plan) -> Step<'static, Option<OwnedFd>> {
    let Some(filter) = &plan.filter else { return Ok(None) };
    sys::install_filter(&filter.program, filter.notifies).doing("install the seccomp filter")
}

/// The cause of a crate's error, which init cannot print.
fn last_errno() -> Errno {
    Errno::from_raw_os_error(nix::errno::Errno::last_raw().max(1))
}
