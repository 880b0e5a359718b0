//! Runs the compiled filter in an interpreter, and compares it with the rules.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use libc::{EPERM, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use seccompiler::BpfProgram;

use super::filter::{ARCHITECTURE, Filter};
use super::rules::{NEWEST, Rules, Ruling, When};
use crate::blueprint::{Access, Blueprint, Kind, Limits, Machine, Mount, User, WatchedCall};
use crate::ids::Ids;

const NO_SUCH_CALL: u32 = SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
const WATCHED: [WatchedCall; 2] = [
    WatchedCall { number: libc::SYS_openat, only_if: Some((2, libc::O_ACCMODE as u32)) },
    WatchedCall { number: libc::SYS_fchmod, only_if: None },
];

fn rules(uid: u32, kind: &Kind, watched: &[WatchedCall]) -> Rules {
    rules_of(uid, kind, watched, None)
}

fn rules_of(uid: u32, kind: &Kind, watched: &[WatchedCall], machine: Option<Machine>) -> Rules {
    let pins = &BTreeSet::new();
    Rules::of(
        &Blueprint {
            user: User { uid, gid: uid },
            mounts: vec![Mount { target: Path::new("/"), kind, access: Access::Write, pins }],
            home: Path::new("/home"),
            limits: Limits::default(),
            landlock: true,
            seccomp: true,
            watched_calls: watched.to_vec(),
            keep_namespaces: false,
            low_ports: false,
            hostname: crate::HOSTNAME,
            sibling: None,
            has_siblings: false,
            root_has_owners: false,
            machine,
        },
        &Ids::ordinary(User { uid, gid: uid }, User { uid: 4242, gid: 4242 }),
    )
}

fn usual(watched: &[WatchedCall]) -> Rules {
    rules(1000, &Kind::Tmpfs { size: None }, watched)
}

/// Classic BPF on the kernel's `seccomp_data`, as seccomp(2) describes both.
fn run(program: &BpfProgram, architecture: u32, number: u32, args: &[u64; 6]) -> u32 {
    let mut words = vec![number, architecture, 0, 0];
    words.extend(args.iter().flat_map(|&arg| [arg as u32, (arg >> 32) as u32]));
    let mut accumulator = 0;
    let mut next = 0;
    loop {
        let instruction = &program[next];
        let k = instruction.k;
        let branch = |holds| usize::from(if holds { instruction.jt } else { instruction.jf });
        next += 1;
        match u32::from(instruction.code) {
            code if code == BPF_RET => return k,
            code if code == BPF_LD | BPF_W | BPF_ABS => accumulator = words[k as usize / 4],
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => next += branch(accumulator == k),
            code if code == BPF_JMP | BPF_JGE => next += branch(accumulator >= k),
            code if code == BPF_JMP | BPF_JSET => next += branch(accumulator & k != 0),
            code => panic!("the interpreter lacks the instruction {code:#x}"),
        }
    }
}

/// What a caller gets in the end, once the listener has answered, if init declines any errand.
fn result(rules: &Rules, filter: &BpfProgram, number: u32, args: &[u64; 6]) -> u32 {
    match run(filter, ARCHITECTURE, number, args) {
        SECCOMP_RET_USER_NOTIF => match rules.on_notified(number.into(), args) {
            Ruling::Refused { errno, .. } | Ruling::Errand { errno } => {
                SECCOMP_RET_ERRNO | errno as u32
            }
            _ => SECCOMP_RET_ALLOW,
        },
        action => action,
    }
}

/// Arguments made of the values that rules look for, with noise in the halves that they ignore.
fn arguments(rng: &mut Rng, rules: &Rules) -> impl FnMut() -> [u64; 6] {
    let mut values = vec![0];
    values.extend((0..32).map(|bit| 1 << bit));
    for rule in &rules.refused {
        match rule.when {
            When::Always => {}
            When::Bits(tests) => values.extend(tests.iter().map(|&(_, bits)| bits)),
            When::OneOf(_, listed) | When::NoneOf(_, listed) => values.extend(listed),
        }
    }
    move || [(); 6].map(|()| u64::from(values[rng.usize(..values.len())]) | rng.u64(..) << 32)
}

#[test]
fn the_filter_refuses_what_the_rules_say_with_a_listener_and_without() {
    let mut rng = Rng::with_seed(1);
    for (rules, has_listener) in [(usual(&[]), false), (usual(&[]), true), (usual(&WATCHED), true)]
    {
        let filter = Filter::new(&rules).unwrap();
        let filter = if has_listener { filter.program } else { filter.without_listener.unwrap() };
        let mut arguments = arguments(&mut rng, &rules);
        for number in 0..=NEWEST {
            let rule = rules.refused.iter().find(|rule| rule.number == i64::from(number));
            let mut results = BTreeSet::new();
            for _ in 0..if rule.is_some() { 2000 } else { 4 } {
                let args = arguments();
                let expected = match rule.filter(|rule| rule.when.holds(&args)) {
                    Some(rule) => SECCOMP_RET_ERRNO | rule.errno as u32,
                    None => SECCOMP_RET_ALLOW,
                };
                assert_eq!(result(&rules, &filter, number, &args), expected, "{number} {args:x?}");
                results.insert(expected);
            }
            let has_condition = rule.is_some_and(|rule| !matches!(rule.when, When::Always));
            assert_eq!(results.len(), 1 + usize::from(has_condition), "call {number}");
        }
    }
}

#[test]
fn unreviewed_and_foreign_calls_do_not_exist() {
    let filter = Filter::new(&usual(&WATCHED)).unwrap().program;
    let read = libc::SYS_read as u32;
    assert_eq!(run(&filter, ARCHITECTURE, read, &[0; 6]), SECCOMP_RET_ALLOW);
    for number in [NEWEST + 1, 0x4000_0000 | read, u32::MAX] {
        assert_eq!(run(&filter, ARCHITECTURE, number, &[0; 6]), NO_SUCH_CALL);
    }
    let i386 = 0x4000_0003;
    assert_eq!(run(&filter, i386, read, &[0; 6]), SECCOMP_RET_USER_NOTIF);
    let alone = Filter::new(&usual(&[])).unwrap().without_listener.unwrap();
    assert_eq!(run(&alone, i386, read, &[0; 6]), NO_SUCH_CALL);
    assert!(alone.iter().all(|instruction| instruction.k != SECCOMP_RET_USER_NOTIF));
}

#[test]
fn a_watched_call_is_notified_only_with_its_bits() {
    let filter = Filter::new(&usual(&WATCHED)).unwrap();
    let open = |flags: i32| {
        run(&filter.program, ARCHITECTURE, libc::SYS_openat as u32, &[0, 0, flags as u64, 0, 0, 0])
    };
    assert_eq!(open(libc::O_RDONLY), SECCOMP_RET_ALLOW);
    assert_eq!(open(libc::O_WRONLY), SECCOMP_RET_USER_NOTIF);
    assert!(filter.without_listener.is_none());
}

#[test]
fn a_notified_call_that_no_rule_explains_is_refused() {
    let ruling = usual(&WATCHED).on_notified(libc::SYS_read, &[0; 6]);
    assert!(matches!(ruling, Ruling::Refused { errno: EPERM, .. }));
}

#[test]
fn setuid_files_are_allowed_only_to_uid_0_and_only_where_nothing_reaches_the_disk() {
    let memory = Kind::Tmpfs { size: None };
    let disk = Kind::Bind { source: "/app".into() };
    for (uid, kind, is_allowed) in [(0, &memory, true), (0, &disk, false), (1000, &memory, false)] {
        let rules = rules(uid, kind, &[]);
        let filter = Filter::new(&rules).unwrap().program;
        let openat2 = result(&rules, &filter, libc::SYS_openat2 as u32, &[0; 6]);
        assert_eq!(openat2 == SECCOMP_RET_ALLOW, is_allowed, "uid {uid} on {kind:?}");
        let result = result(&rules, &filter, libc::SYS_fchmod as u32, &[3, 0o4755, 0, 0, 0, 0]);
        assert_eq!(result == SECCOMP_RET_ALLOW, is_allowed, "uid {uid} on {kind:?}");
    }
}

#[test]
fn only_a_machine_with_one_id_fakes_calls_and_a_machine_still_runs_no_setuid_chmod_itself() {
    let disk = Kind::Bind { source: "/app".into() };
    let machine = Machine { upper: Path::new("/upper"), directories: &[], largest_file: 1 };
    for machine in [None, Some(machine)] {
        let rules = rules_of(0, &disk, &[], machine);
        let filter = Filter::new(&rules).unwrap();
        for filter in [filter.program, filter.without_listener.unwrap()] {
            let result = |number, args| result(&rules, &filter, number as u32, &args);
            let chown = if machine.is_some() { SECCOMP_RET_ERRNO } else { SECCOMP_RET_ALLOW };
            assert_eq!(result(libc::SYS_fchown, [0; 6]), chown);
            assert_eq!(result(libc::SYS_renameat2, [0; 6]), SECCOMP_RET_ALLOW);
            let refused = SECCOMP_RET_ERRNO | EPERM as u32;
            assert_eq!(result(libc::SYS_fchmod, [3, 0o4755, 0, 0, 0, 0]), refused);
        }
    }
}
