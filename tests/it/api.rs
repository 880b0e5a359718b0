//! Every public item, with its type. A change that breaks a user's program stops this compiling.

#![allow(clippy::type_complexity, reason = "the types are what is tested")]

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use coldroom::*;

macro_rules! kept {
    ($($($item:expr),+ => $type:ty;)+) => { $($(const _: $type = $item;)+)+ };
}

type Text = &'static str;
type Words = [Text; 1];

kept! {
    diff => fn(&Candidate, &Candidate) -> Vec<Change>;
    Error::kind => fn(&Error) -> ErrorKind;
    Error::help => fn(&Error) -> Option<&str>;
    ErrorKind::Invalid, ErrorKind::Refused, ErrorKind::Unsupported => ErrorKind;
    ErrorKind::NotFound, ErrorKind::Corrupt, ErrorKind::Failed => ErrorKind;

    Policy::new => fn() -> Policy;
    Policy::read => fn(Text) -> Result<Policy>;
    Policy::merge => fn(Policy, Policy) -> Policy;
    Policy::selection => fn(&Policy) -> Result<Selection>;
    Policy::allow_host => fn(Policy, &str) -> Result<Policy>;
    Policy::env => fn(Policy, Text, Text) -> Policy;
    Policy::ro, Policy::rw, Policy::device, Policy::hide, Policy::protect, Policy::scratch,
        Policy::include, Policy::workdir => fn(Policy, PathBuf) -> Policy;
    Policy::exclude, Policy::image, Policy::build => fn(Policy, Text) -> Policy;
    Policy::overlay, Policy::writable_root => fn(Policy, bool) -> Policy;
    Policy::host_port => fn(Policy, u16) -> Policy;
    Policy::timeout => fn(Policy, Duration) -> Policy;
    Policy::memory, Policy::max_output => fn(Policy, u64) -> Policy;
    Policy::pids => fn(Policy, u32) -> Policy;
    Policy::cpus => fn(Policy, f64) -> Policy;
    Policy::audit => fn(Policy, Audit) -> Policy;
    Policy::without => fn(Policy, Layer) -> Policy;
    Selection::default => fn() -> Selection;

    Sandbox::new => fn(Role, Text) -> Sandbox;
    Sandbox::store => fn(Sandbox, &Store) -> Sandbox;
    Sandbox::without_project => fn(Sandbox) -> Sandbox;
    Qa::new => fn(&Candidate) -> Qa;
    Qa::workspace, Qa::evidence => fn(Qa, Text) -> Qa;
    Session::exec => fn(&Session, Exec) -> Result<Finished>;
    Session::freeze => fn(&Session, &Store) -> Result<Candidate>;
    Session::stop => fn(Session) -> Result<Report>;
    Exec::new => fn(Words) -> Exec;
    Exec::cwd, Exec::user => fn(Exec, Text) -> Exec;
    Exec::env => fn(Exec, Text, Text) -> Exec;
    Exec::timeout => fn(Exec, Duration) -> Exec;
    Exec::max_output => fn(Exec, u64) -> Exec;
    Exec::stdin => fn(Exec, Input) -> Exec;
    Exec::stdout, Exec::stderr => fn(Exec, Output) -> Exec;
    Exec::cancel_on => fn(Exec, &Cancel) -> Exec;
    Cancel::new => fn() -> Cancel;
    Cancel::cancel => fn(&Cancel);
    Cancel::is_cancelled => fn(&Cancel) -> bool;
    Input::Null, Input::Inherit => Input;
    Input::Bytes => fn(Vec<u8>) -> Input;
    Input::File => fn(std::fs::File) -> Input;
    Output::Capture, Output::Inherit => Output;
    Output::Writer => fn(Box<dyn std::io::Write + Send>) -> Output;
    Output::to => fn(Vec<u8>) -> Output;

    Outcome::Exited { code: 0 }, Outcome::Signaled { signal: 9 } => Outcome;
    Outcome::Timeout, Outcome::OutOfMemory => Outcome;
    Outcome::success => fn(Outcome) -> bool;
    Outcome::exit_status => fn(Outcome) -> u8;
    Report::outcome => fn(&Report) -> Outcome;
    Report::verdict => fn(&Report) -> Option<Verdict>;
    Report::success => fn(&Report) -> bool;
    Report::exit_status => fn(&Report) -> u8;
    Report::duration => fn(&Report) -> Duration;
    Report::stdout, Report::stderr => fn(&Report) -> &[u8];
    Report::limits_hit => fn(&Report) -> &[Limit];
    Report::violations => fn(&Report) -> &[Violation];
    Report::warnings => fn(&Report) -> &[String];
    Report::receipt => fn(&Report) -> Option<&Path>;
    Finished::outcome => fn(&Finished) -> Outcome;
    Finished::success => fn(&Finished) -> bool;
    Finished::stdout, Finished::stderr => fn(&Finished) -> &[u8];
    Finished::limits_hit => fn(&Finished) -> &[Limit];
    |v| (v.role, v.op, v.source, v.count) => fn(Violation) -> (Role, Op, Source, u64);
    |v| v.program, |v| v.call => fn(Violation) -> Option<String>;
    |v| v.target, |v| v.rule => fn(Violation) -> String;

    Store::open => fn(Text) -> Result<Store>;
    Store::default_dir => fn() -> Result<PathBuf>;
    Store::path => fn(&Store) -> &Path;
    Store::freeze, Store::candidate => fn(&Store, Text) -> Result<Candidate>;
    Store::freeze_selected => fn(&Store, Text, &Selection) -> Result<Frozen>;
    Store::ids => fn(&Store) -> Result<Vec<CandidateId>>;
    Store::pin => fn(&Store, Text, CandidateId) -> Result<()>;
    Candidate::id => fn(&Candidate) -> CandidateId;
    Candidate::verify => fn(&Candidate) -> Result<Vec<PathBuf>>;
    Candidate::checkout => fn(&Candidate, Text) -> Result<()>;
    CandidateId::short, CandidateId::to_string => fn(&CandidateId) -> String;
    str::parse => fn(&str) -> Result<CandidateId>;
    |frozen| (frozen.candidate, frozen.skipped) => fn(Frozen) -> (Candidate, Vec<PathBuf>);
    |change| (change.path, change.kind) => fn(Change) -> (PathBuf, ChangeKind);
    ChangeKind::Added, ChangeKind::Removed, ChangeKind::Modified, ChangeKind::Mode,
        ChangeKind::Replaced => ChangeKind;
}

fn can_be_spawned<T>(_: impl Future<Output = Result<T>> + Send) {}

macro_rules! builder {
    ($($name:ident),+) => {$(kept! {
        $name::policy => fn($name, Policy) -> $name;
        $name::command => fn($name, Words) -> $name;
        $name::stdin => fn($name, Input) -> $name;
        $name::stdout, $name::stderr => fn($name, Output) -> $name;
        $name::cancel_on => fn($name, &Cancel) -> $name;
        $name::idle_timeout => fn($name, Duration) -> $name;
        $name::run => fn($name) -> Result<Report>;
        $name::start => fn($name) -> Result<Session>;
        |it| can_be_spawned::<Report>(it.run_async()),
            |it| can_be_spawned::<Session>(it.start_async()) => fn($name);
    })+};
}

builder!(Sandbox, Qa);

kept! {
    |session, exec| can_be_spawned::<Finished>(session.exec_async(exec)) => fn(&Arc<Session>, Exec);
}

#[test]
fn each_word_keeps_its_spelling() {
    macro_rules! spelled {
        ($($type:ident: $($word:ident)+;)+) => {$($(
            let text = stringify!($word).to_lowercase();
            assert_eq!($type::$word.to_string(), text);
            assert_eq!(text.parse::<$type>().unwrap(), $type::$word);
        )+)+};
    }
    spelled! {
        Role: Planner Developer Tester;
        Audit: Off Writes All;
        Layer: Landlock Seccomp Proc;
        Op: Write Read Connect Syscall;
        Source: Syscall Proxy Gateway;
        Limit: Timeout Idle Memory Pids Cpus Space Output;
        Verdict: Pass Fail Void;
    }
}

#[test]
fn a_sandbox_refuses_a_testers_settings_and_takes_the_longest_timeout() {
    let world = crate::world::World::new();
    let run = |policy| {
        let sandbox = Sandbox::new(Role::Developer, &world.workspace).policy(policy);
        sandbox.command(["echo"]).stdout(Output::to(Vec::new())).run()
    };
    assert!(run(Policy::new().timeout(Duration::MAX)).unwrap().success());
    for policy in [Policy::new().build("make"), Policy::new().overlay(true)] {
        assert_eq!(run(policy).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
