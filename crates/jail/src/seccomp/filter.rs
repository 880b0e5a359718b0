//! Compiles the rules into a seccomp filter.
//!
//! The kernel runs a new filter once for every call number, so a linear list costs over a
//! millisecond at each start. This one is a binary search. seccompiler compiles the comparisons of
//! arguments at its leaves; it has no search, no test for any of several bits, and no notification.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::acl;
use super::machine::RENAMES;
use super::rules::{NEWEST, Rules, When};
use crate::error::Result;

#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xC000_00B7;

// Offsets in the kernel's `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

pub(crate) struct Filter {
    /// It needs a listener.
    pub(crate) program: BpfProgram,
    /// For a host where no listener can be had, if no call is watched. It refuses errands too.
    pub(crate) without_listener: Option<BpfProgram>,
}

#[derive(Clone, Copy, PartialEq)]
enum Notify {
    Nothing,
    /// Only what needs the listener's help.
    Errands,
    /// Those, the refused calls and the watched ones.
    Everything,
}

impl Filter {
    pub(crate) fn new(rules: &Rules) -> Result<Self> {
        if rules.watched.is_empty() {
            let without_listener = Some(Self::compile(rules, Notify::Nothing)?);
            return Ok(Self { program: Self::compile(rules, Notify::Errands)?, without_listener });
        }
        Ok(Self { program: Self::compile(rules, Notify::Everything)?, without_listener: None })
    }

    fn compile(rules: &Rules, notify: Notify) -> Result<BpfProgram> {
        let has_listener = notify != Notify::Nothing;
        // Each call's tests return when they hold, and fall through when they do not.
        let mut tests: BTreeMap<u32, BpfProgram> = BTreeMap::new();
        for rule in &rules.refused {
            // ENOSYS tells a program to use an older call, which is not worth hearing of.
            let is_recorded = notify == Notify::Everything && rule.errno != libc::ENOSYS;
            let action = if is_recorded || has_listener && rule.has_errands() {
                SECCOMP_RET_USER_NOTIF
            } else {
                SECCOMP_RET_ERRNO | rule.errno as u32
            };
            tests.entry(rule.number as u32).or_default().extend(test(
                rule.number,
                rule.when,
                action,
            )?);
        }
        for call in &rules.watched {
            let test = bit_tests(call.only_if.as_slice(), SECCOMP_RET_USER_NOTIF);
            tests.entry(call.number as u32).or_default().extend(test);
        }
        if has_listener {
            let always = vec![ret(SECCOMP_RET_USER_NOTIF)];
            tests.insert(libc::SYS_landlock_restrict_self as u32, always);
            for (number, ..) in acl::CALLS {
                let test = test(number, acl::WORTH_A_LOOK, SECCOMP_RET_USER_NOTIF)?;
                tests.entry(number as u32).or_default().extend(test);
            }
        }
        for &number in RENAMES.iter().filter(|_| has_listener && rules.is_machine) {
            tests.insert(number as u32, vec![ret(SECCOMP_RET_USER_NOTIF)]);
        }
        for &number in rules.faked {
            tests.insert(number as u32, vec![ret(SECCOMP_RET_ERRNO)]);
        }

        let mut ranges = BTreeMap::from([(0, vec![ret(SECCOMP_RET_ALLOW)])]);
        for (number, mut leaf) in tests {
            let always_returns = leaf[0].code == BPF_RET as u16;
            if always_returns {
                leaf.truncate(1);
            } else {
                leaf.push(ret(SECCOMP_RET_ALLOW));
            }
            ranges.extend([(number, leaf), (number + 1, vec![ret(SECCOMP_RET_ALLOW)])]);
        }
        ranges.insert(NEWEST + 1, vec![ret(NO_SUCH_CALL)]);
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.dedup_by(|(_, later), (_, earlier)| later == earlier);

        // A 32-bit call has other numbers, so it would slip past every rule.
        let mut program = vec![
            load(ARCHITECTURE_AT),
            jump(BPF_JEQ, ARCHITECTURE, 1, 0),
            ret(if has_listener { SECCOMP_RET_USER_NOTIF } else { NO_SUCH_CALL }),
            load(NUMBER_AT),
        ];
        program.extend(search(&ranges));
        Ok(program)
    }
}

pub(super) fn allow_all() -> BpfProgram {
    vec![ret(SECCOMP_RET_ALLOW)]
}

/// Finds the leaf of the range that holds the loaded number. Each range is given by its start.
fn search(ranges: &[(u32, BpfProgram)]) -> BpfProgram {
    if let [(_, leaf)] = ranges {
        return leaf.clone();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let pivot = high[0].0;
    let low = search(low);
    let fork = match u8::try_from(low.len()) {
        Ok(skip) => vec![jump(BPF_JGE, pivot, skip, 0)],
        Err(_) => vec![jump(BPF_JGE, pivot, 0, 1), jump(BPF_JA, low.len() as u32, 0, 0)],
    };
    [fork, low, search(high)].concat()
}

fn test(number: i64, when: When, action: u32) -> Result<BpfProgram> {
    let compare = |index, operation, value: &u32| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, operation, u64::from(*value))
    };
    let mut alternatives = Vec::new();
    match when {
        When::Always => return Ok(bit_tests(&[], action)),
        When::Bits(tests) => return Ok(bit_tests(tests, action)),
        When::OneOf(index, values) => {
            for value in values {
                let is_equal = compare(index, SeccompCmpOp::Eq, value)?;
                alternatives.push(SeccompRule::new(vec![is_equal])?);
            }
        }
        When::NoneOf(index, values) => {
            let all_differ = values.iter().map(|value| compare(index, SeccompCmpOp::Ne, value));
            alternatives.push(SeccompRule::new(all_differ.collect::<Result<_, _>>()?)?);
        }
    }
    let calls = [(number, alternatives)].into();
    let machine = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, SeccompAction::Log, machine)?;
    let mut program = BpfProgram::try_from(filter)?;
    // `Log` stood in for the action, and `Allow` for going on to the next test.
    for (following, instruction) in program.iter_mut().rev().enumerate() {
        if *instruction == ret(SeccompAction::Log.into()) {
            *instruction = ret(action);
        } else if *instruction == ret(SECCOMP_RET_ALLOW) {
            *instruction = jump(BPF_JA, following as u32, 0, 0);
        }
    }
    Ok(program)
}

/// Returns `action` if each listed argument has one of its bits. The low half of each comes first.
fn bit_tests(tests: &[(u8, u32)], action: u32) -> BpfProgram {
    let mut program = vec![ret(action)];
    for &(index, bits) in tests.iter().rev() {
        let argument = load(ARGUMENTS_AT + 8 * u32::from(index));
        program.splice(..0, [argument, jump(BPF_JSET, bits, 0, program.len() as u8)]);
    }
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(kind: u32, value: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | kind) as u16, jt: if_so, jf: if_not, k: value }
}

fn ret(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}
