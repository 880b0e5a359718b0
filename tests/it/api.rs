//! Every public item, with its type. A change that breaks a user's program stops this compiling.

#![allow(clippy::type_complexity, reason = "the types are what is tested")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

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
    Policy::overlay, Policy::writable_root, Policy::checkpoint, Policy::ssh_agent,
    Policy::docker, Policy::docker_lenient
        => fn(Policy, bool) -> Policy;
    Policy::host_port => fn(Policy, u16) -> Policy;
    Policy::timeout => fn(Policy, Duration) -> Policy;
    Policy::memory, Policy::max_output => fn(Policy, u64) -> Policy;
    Policy::pids => fn(Policy, u32) -> Policy;
    Policy::cpus => fn(Policy, f64) -> Policy;
    Policy::audit => fn(Policy, Audit) -> Policy;
    Policy::trace => fn(Policy, bool) -> Policy;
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
        ChangeKind::Replaced, ChangeKind::Owner => ChangeKind;
}

kept! {
    Policy::role => fn(Policy, Role) -> Policy;
    Policy::socket => fn(Policy, PathBuf) -> Policy;
    Policy::secret => fn(Policy, &str) -> Result<Policy>;
    Explanation::secrets => fn(&Explanation) -> &[String];
    Policy::join_network, Policy::network_alias => fn(Policy, &str) -> Result<Policy>;
    Explanation::network => fn(&Explanation) -> Option<String>;
    Explanation::network_aliases => fn(&Explanation) -> Vec<String>;
    Enforced::network => fn(&Enforced) -> Option<&str>;
    Enforced::container_images => fn(&Enforced) -> Option<&[String]>;
    Enforced::peers => fn(&Enforced) -> &[String];
    Session::snapshot => fn(&Session) -> Result<Snapshot>;
    Snapshot::digest => fn(&Snapshot) -> &str;
    Snapshot::tag => fn(&Snapshot, &str) -> Result<()>;
    Snapshot::warnings => fn(&Snapshot) -> &[String];
    Enforced::emulated_owners => fn(&Enforced) -> bool;
    Limit::RootSize => Limit;
    Policy::gpu => fn(Policy, bool) -> Policy;
    Policy::root_size => fn(Policy, u64) -> Policy;
    Explanation::root_size => fn(&Explanation) -> Option<u64>;
    Policy::pass_env => fn(Policy, Text) -> Policy;
    Policy::publish => fn(Policy, u16, u16) -> Result<Policy>;
    Policy::tmpfs_size, Policy::scratch_size => fn(Policy, u64) -> Policy;

    Session::read_file => fn(&Session, Text, u64) -> Result<Vec<u8>>;
    Session::write_file, Session::copy_in, Session::copy_out => fn(&Session, Text, Text) -> Result<()>;
    Session::published => fn(&Session) -> &[PublishedPort];
    Report::published => fn(&Report) -> &[PublishedPort];
    Sandbox::on_publish => fn(Sandbox, fn(PublishedPort)) -> Sandbox;
    Qa::on_publish => fn(Qa, fn(PublishedPort)) -> Qa;
    Explanation::sockets => fn(&Explanation) -> &[PathBuf];
    Session::warnings => fn(&Session) -> &[String];
    Finished::was_cancelled, Finished::was_executed => fn(&Finished) -> bool;
    Finished::duration => fn(&Finished) -> Duration;
    Finished::stdout_size, Finished::stderr_size => fn(&Finished) -> StreamSize;
    Finished::warnings => fn(&Finished) -> &[String];

    Report::role => fn(&Report) -> Role;
    Report::command => fn(&Report) -> &[String];
    Report::commands => fn(&Report) -> &[CommandReport];
    Report::workspace => fn(&Report) -> &Path;
    Report::was_cancelled => fn(&Report) -> bool;
    Report::candidate => fn(&Report) -> Option<CandidateId>;
    Report::qa => fn(&Report) -> Option<&QaReport>;
    Report::stdout_size, Report::stderr_size => fn(&Report) -> StreamSize;
    Report::usage => fn(&Report) -> &Usage;
    Report::enforced => fn(&Report) -> &Enforced;
    Report::caches => fn(&Report) -> &BTreeMap<String, CandidateId>;
    Report::violations_dropped => fn(&Report) -> u64;
    StreamSize::bytes => fn(&StreamSize) -> u64;
    StreamSize::was_cut => fn(&StreamSize) -> bool;
    Usage::cpu_time => fn(&Usage) -> Duration;
    Usage::peak_memory => fn(&Usage) -> u64;
    Enforced::landlock_abi, Enforced::host_uid => fn(&Enforced) -> u32;
    Enforced::seccomp, Enforced::host_sockets_blocked => fn(&Enforced) -> bool;
    Enforced::namespaces, Enforced::mounts_alone => fn(&Enforced) -> &[String];
    Enforced::audit => fn(&Enforced) -> Audit;
    Enforced::without => fn(&Enforced) -> &[Layer];
    Enforced::image => fn(&Enforced) -> Option<&str>;
    QaReport::candidate, QaReport::hash_before, QaReport::hash_after => fn(&QaReport) -> CandidateId;
    QaReport::verdict => fn(&QaReport) -> Verdict;
    QaReport::changed => fn(&QaReport) -> &[String];
    QaReport::proof => fn(&QaReport) -> Option<&ProofReport>;
    Qa::base => fn(Qa, &Candidate) -> Qa;
    Report::proven => fn(&Report) -> Option<bool>;
    ProofReport::base => fn(&ProofReport) -> CandidateId;
    ProofReport::untested, ProofReport::untried => fn(&ProofReport) -> &[Code];
    ProofReport::base_tests => fn(&ProofReport) -> BaseTests;
    ProofReport::changed_tests => fn(&ProofReport) -> &[String];
    Code::path => fn(&Code) -> &str;
    Code::function => fn(&Code) -> Option<&str>;
    Code::line => fn(&Code) -> Option<u32>;
    Policy::test_files, Policy::source_files => fn(Policy, Text) -> Policy;
    Policy::trial_budget => fn(Policy, Duration) -> Policy;
    QaReport::overlay => fn(&QaReport) -> bool;
    QaReport::build => fn(&QaReport) -> Option<&BuildReport>;
    BuildReport::command => fn(&BuildReport) -> &str;
    BuildReport::outcome => fn(&BuildReport) -> Outcome;
    BuildReport::additions => fn(&BuildReport) -> Option<CandidateId>;
    CommandReport::command => fn(&CommandReport) -> &[String];
    CommandReport::outcome => fn(&CommandReport) -> Outcome;
    Violation::time => fn(&Violation) -> SystemTime;
    Violation::grant => fn(&Violation) -> Option<Grant>;
    Grant::key => fn(&Grant) -> Text;
    Grant::value, Grant::to_string => fn(&Grant) -> String;

    Explanation::role => fn(&Explanation) -> Role;
    Explanation::workspace, Explanation::cwd => fn(&Explanation) -> &Path;
    Explanation::uid, Explanation::gid => fn(&Explanation) -> u32;
    Explanation::mounts => fn(&Explanation) -> Vec<Mount>;
    Explanation::env => fn(&Explanation) -> Vec<&OsStr>;
    Explanation::allow_hosts => fn(&Explanation) -> Vec<String>;
    Explanation::host_ports => fn(&Explanation) -> &[u16];
    Explanation::publish => fn(&Explanation) -> Vec<PublishedPort>;
    Explanation::timeout => fn(&Explanation) -> Option<Duration>;
    Explanation::memory, Explanation::max_output => fn(&Explanation) -> Option<u64>;
    Explanation::pids => fn(&Explanation) -> Option<u32>;
    Explanation::cpus => fn(&Explanation) -> Option<f64>;
    Explanation::audit => fn(&Explanation) -> Audit;
    Explanation::without => fn(&Explanation) -> &[Layer];
    Explanation::image => fn(&Explanation) -> Option<&str>;
    Explanation::warnings => fn(&Explanation) -> &[String];
    Explanation::can_read, Explanation::can_write => fn(&Explanation, Text) -> Result<Decision>;
    Explanation::can_connect => fn(&Explanation, &str) -> Result<Decision>;
    |port| (port.host, port.inside) => fn(PublishedPort) -> (u16, u16);
    Mount::target => fn(&Mount) -> &Path;
    Mount::kind => fn(&Mount) -> MountKind;
    Mount::is_writable => fn(&Mount) -> bool;
    Mount::source, Mount::link_target => fn(&Mount) -> Option<&Path>;
    Mount::size => fn(&Mount) -> Option<u64>;
    Mount::rule => fn(&Mount) -> String;
    Decision::is_allowed => fn(&Decision) -> bool;
    Decision::op => fn(&Decision) -> Op;
    Decision::target, Decision::rule => fn(&Decision) -> &str;
    Decision::grant => fn(&Decision) -> Option<Grant>;

    PublicKey::of => fn(&Store) -> Result<PublicKey>;
    PublicKey::read => fn(Text) -> Result<PublicKey>;
    PublicKey::to_pem => fn(&PublicKey) -> String;
    Receipt::verify => fn(Text, &PublicKey) -> Result<Receipt>;
    Receipt::candidate => fn(&Receipt) -> CandidateId;
    Receipt::verdict => fn(&Receipt) -> Option<Verdict>;
    Receipt::proven => fn(&Receipt) -> Option<bool>;
    Receipt::command => fn(&Receipt) -> Option<Vec<String>>;
    Receipt::predicate => fn(&Receipt) -> &serde_json::Value;
}

fn is_plain_data<T: Clone + Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}

fn is_a_document<T: serde::Serialize>() {}

kept! {
    is_plain_data::<Error> => fn();
    is_a_document::<Error>, is_a_document::<Report>, is_a_document::<Finished>,
        is_a_document::<Explanation>, is_a_document::<Decision>, is_a_document::<Receipt> => fn();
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
        $name::explain => fn(&$name) -> Result<Explanation>;
        $name::run => fn($name) -> Result<Report>;
        $name::start => fn($name) -> Result<Session>;
        |it| can_be_spawned::<Report>(it.run_async()),
            |it| can_be_spawned::<Session>(it.start_async()) => fn($name);
    })+};
}

builder!(Sandbox, Qa);

kept! {
    |session, exec| can_be_spawned::<Finished>(session.exec_async(exec)) => fn(&Arc<Session>, Exec);
    |session| can_be_spawned::<Report>(session.stop_async()) => fn(Arc<Session>);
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
        BaseTests: Unchanged Pass Fail Unknown;
        MountKind: System Bind Device Tmpfs Overlay Proc Terminals File Link Protected Hidden;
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

#[test]
fn every_key_of_a_policy_has_a_builder() -> Result<()> {
    let paths = Policy::new().ro("a").rw("a").device("a").hide("a").protect("a").workdir("a");
    let candidate = Policy::new().scratch("a").exclude("a").include("a").build("a").overlay(true);
    let network = Policy::new().allow_host("a.invalid")?.host_port(1).socket("a").publish(2, 3)?;
    let network = network.secret("A=a.invalid")?.join_network("a")?.network_alias("a")?;
    let limits = Policy::new().timeout(Duration::from_secs(1)).memory(1).pids(1).cpus(1.0);
    let sizes = Policy::new().tmpfs_size(1).scratch_size(1).root_size(1).max_output(1);
    let sizes = sizes.checkpoint(true).ssh_agent(true).gpu(true).docker(true).docker_lenient(true);
    let system = Policy::new().image("a").writable_root(true).env("A", "1").pass_env("B");
    let mut policy = Policy::new().role(Role::Tester).audit(Audit::All).trace(true);
    let proof =
        Policy::new().test_files("a").source_files("a").trial_budget(Duration::from_secs(1));
    for part in [paths, candidate, proof, network, limits, sizes, system] {
        policy = policy.merge(part);
    }

    let built = serde_json::json!(policy);
    let empty = serde_json::json!(Policy::new());
    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../schemas/policy.json")).unwrap();
    for key in schema["properties"].as_object().unwrap().keys().filter(|key| *key != "version") {
        assert_ne!(built[key], empty[key], "no builder has set `{key}`");
    }
    assert_eq!(Policy::new().publish(80, 0).unwrap_err().kind(), ErrorKind::Invalid);
    Ok(())
}
