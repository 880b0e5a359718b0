//! Landlock's rules: everything in the view may be read, and only the writable mounts written.
//!
//! Only a granted socket has `ResolveUnix`, so no other of the host's can be reached.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope,
};
use rustix::io::Errno;

use crate::blueprint::{Access, Kind, Mount};
use crate::error::{Error, Result};
use crate::mount::c_string;
use crate::step::Step;
use crate::sys;

/// Before this, Landlock forbids every move of a file between directories.
const OLDEST_ABI: u32 = 2;

pub(crate) struct Landlock {
    pub(crate) abi: u32,
    /// It has no rule yet, since each rule takes a descriptor of a mount that init makes.
    pub(crate) ruleset: OwnedFd,
    pub(crate) rules: Vec<Rule>,
}

/// The rights beneath a path, as the kernel's bits.
pub(crate) struct Rule {
    pub(crate) path: CString,
    pub(crate) if_directory: u64,
    pub(crate) if_file: u64,
}

impl Landlock {
    pub(super) fn new(mounts: &[Mount]) -> Result<Self> {
        let number =
            sys::landlock_abi().map_err(|errno| Error::refused(Step::FindLandlock, errno))?;
        if number < OLDEST_ABI {
            return Err(Error::OldLandlock(number));
        }
        let abi = ABI::from(number as i32);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(abi))?;
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.scope(Scope::from_all(abi))?;
        }
        let ruleset = Option::<OwnedFd>::from(ruleset.create()?)
            .ok_or(Error::refused(Step::ApplyLandlock, Errno::OPNOTSUPP))?;
        Ok(Self { abi: number, ruleset, rules: rules(mounts, abi)? })
    }
}

pub(super) fn rules(mounts: &[Mount], abi: ABI) -> Result<Vec<Rule>> {
    let rule = |path, rights: BitFlags<AccessFs>| {
        let rights = rights & AccessFs::from_all(abi) & !AccessFs::ResolveUnix;
        let if_file = (rights & AccessFs::from_file(abi)).bits();
        Rule { path, if_directory: rights.bits(), if_file }
    };
    let mut rules = vec![rule(c"/".into(), AccessFs::from_read(abi))];
    for mount in mounts.iter().filter(|mount| mount.access == Access::Write) {
        let rights = match mount.kind {
            // It has the rights of the directory that holds it.
            Kind::File { .. } => continue,
            Kind::Device | Kind::Proc | Kind::Terminals => {
                AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev
            }
            _ => AccessFs::from_all(abi),
        };
        rules.push(rule(c_string(mount.target)?, rights));
    }
    if AccessFs::from_all(abi).contains(AccessFs::ResolveUnix) {
        for socket in mounts.iter().filter(|mount| mount.access == Access::Connect) {
            // The kernel refuses a rule with no rights, should a directory have taken its place.
            let if_file = AccessFs::ResolveUnix as u64;
            rules.push(Rule { path: c_string(socket.target)?, if_directory: 0, if_file });
        }
    }
    Ok(rules)
}
