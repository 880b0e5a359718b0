//! The value is nowhere inside, does not come back from its host, and is in nothing that is kept.

use std::fs;
use std::io::{IoSliceMut, Read};

use memchr::memmem;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::service::{CURL, Service, TOKEN};
use crate::everyday::odd_host::as_caller;
use crate::world::{DEVELOPER, TESTER};

/// What is left of a freed copy is as bad as a whole one, so the searches are for its end.
fn tail() -> &'static str {
    &TOKEN[TOKEN.len() - 8..]
}

#[test]
fn no_file_or_variable_inside_holds_it() {
    let service = Service::new();
    let find = |flags: &[&str]| {
        let script = format!(
            r#"{CURL} -i https://{}/echo/plain > ~/answer || true; read -r wanted
            grep -rlsF -D skip "$wanted" /coldroom /etc /tmp /run /var/tmp /dev/shm . \
                /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true"#,
            service.at.host
        );
        let mut sandbox = service.world.sandbox(DEVELOPER, flags, &script);
        service.world.run(&mut sandbox, format!("{}\n", tail())).ok()
    };
    let rules = ["github", "npm", "pip:api.test", "cargo"].map(|it| format!("--secret=TOKEN={it}"));
    let mut flags = rules.each_ref().map(String::as_str).to_vec();
    let rule = service.rule();
    flags.extend(["--secret", &rule]);
    assert_eq!(find(&flags), "");
    assert_eq!(service.authorized().len(), 1);
    let found = find(&["--env", "TOKEN", "--allow-host", &service.at.host]);
    assert!(found.contains("/environ") && found.contains("/answer"), "{found}");
}

#[test]
fn no_process_inside_has_it_in_memory_not_even_init() {
    let service = Service::new();
    let request = format!("{CURL} https://{}/echo/plain", service.at.host);
    let script = format!("answer=$({request}); printf .; read _");
    let holders = |args: &[&str]| {
        let args = [args, &["--", "sh", "-c", &script]].concat();
        // Init is undumpable. Only root, or the owner of Coldroom's user namespace, can read it.
        let mut running = service.world.spawn(&mut as_caller(&service.world, "", &args));
        running.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let coldroom = running.child.id();
        assert!(has_in_memory(coldroom, tail()));
        let inside = descendants(coldroom);
        assert!(inside.iter().any(|&pid| name_of(pid) == "coldroom-init"));
        let holders = inside.into_iter().filter(|&pid| has_in_memory(pid, tail()));
        let names: Vec<String> = holders.map(name_of).collect();
        running.resume().ok();
        names
    };
    let rule = service.rule();
    assert_eq!(holders(&["run", "--secret", &rule]), [""; 0]);
    // This init is forked after the build's sandbox has sent the value.
    let build = format!("{request} > /dev/null");
    assert_eq!(holders(&["qa", "--secret", &rule, "--build", &build]), [""; 0]);
    assert_eq!(service.authorized().len(), 3);
    // Whether a freed copy lasts is chance. This one is in use when init is forked.
    let report = format!("--report=../{TOKEN}");
    assert_eq!(holders(&["run", &report, "--secret", &rule]), [""; 0]);
    assert_eq!(holders(&["run", &report]), ["coldroom-init"]);
    let passed = holders(&["run", "--env", "TOKEN", "--allow-host", &service.at.host]);
    assert_eq!(passed, ["coldroom-init", "sh"]);
}

fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap().trim().to_owned()
}

pub fn descendants(pid: u32) -> Vec<u32> {
    let parent = format!("\nPPid:\t{pid}\n");
    let mut all = Vec::new();
    for entry in fs::read_dir("/proc").unwrap().flatten() {
        let Ok(child) = entry.file_name().to_string_lossy().parse() else { continue };
        if fs::read_to_string(entry.path().join("status")).is_ok_and(|it| it.contains(&parent)) {
            all.push(child);
            all.extend(descendants(child));
        }
    }
    all
}

pub fn has_in_memory(pid: u32, text: &str) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.contains(" rw-")).any(|line| {
        let mut bounds = line.split(['-', ' ']).map(|it| usize::from_str_radix(it, 16).unwrap());
        let base = bounds.next().unwrap();
        let len = bounds.next().unwrap() - base;
        let mut bytes = vec![0; len];
        let into = &mut [IoSliceMut::new(&mut bytes)];
        let read = process_vm_readv(Pid::from_raw(pid as i32), into, &[RemoteIoVec { base, len }]);
        // A running process may have unmapped it meanwhile.
        assert!(matches!(read, Ok(_) | Err(Errno::EFAULT)), "{read:?}");
        memmem::find(&bytes, text.as_bytes()).is_some()
    })
}

#[test]
fn an_echo_is_masked_however_it_comes() {
    let service = Service::new();
    let stars = format!("Bearer {}", "*".repeat(TOKEN.len()));
    let ways = ["plain", "error", "gzip", "deflate", "chunks", "closing", "headers"];
    let script = format!(
        "for way in {}; do {CURL} -i --compressed https://{}/echo/$way; echo ====; done",
        ways.join(" "),
        service.at.host
    );
    let masked = service.world.sh(DEVELOPER, &["--secret", &service.rule()], &script);
    assert_eq!(masked.split("====").filter(|it| it.contains(&stars)).count(), ways.len());
    assert!(!masked.to_lowercase().contains(&tail().to_lowercase()), "{masked}");
    let flags = ["--env", "TOKEN", "--allow-host", &service.at.host];
    let shown = service.world.sh(DEVELOPER, &flags, &script);
    assert_eq!(shown.split("====").filter(|it| it.contains(TOKEN)).count(), ways.len());
}

#[test]
fn an_echo_in_base64_is_masked_too() {
    let service = Service::new();
    let said = service
        .sh(&format!(r#"curl -sS -u "me:$TOKEN" $URL/echo/plain; echo; {CURL} $URL/echo/base64"#));
    let rest: Vec<String> = said.lines().map(|line| line.replace('*', "")).collect();
    // The second is `Bearer `, and the padding.
    assert_eq!(rest, ["Basic ", "QmVhcmVyI="]);
}

#[test]
fn an_answer_that_cannot_be_searched_is_withheld() {
    let service = Service::new();
    for (way, why) in [("unknown", "compressed"), ("part", "only part"), ("garbage", "no answer")] {
        let said = service.sh(&format!("{CURL} -i $URL/echo/{way}"));
        assert!(said.contains(" 502 ") && said.contains(why), "{said}");
        assert!(!said.contains("made-up"), "{said}");
    }
}

#[test]
fn a_redirect_takes_it_to_no_other_host() {
    let service = Service::new();
    let host = &service.at.host;
    let other = &service.at.other;
    let follow = format!("{CURL} --location-trusted https://{host}/redirect");
    let script = format!("{follow}?https://{other}/away; {follow}?https://{host}/here");
    let flags = ["--secret", &service.rule(), "--allow-host", other];
    assert_eq!(service.world.sh(DEVELOPER, &flags, &script), "no tokenwelcome");
    assert!(service.heard().contains(&format!("GET {other}/away")));
    assert!(service.authorized().iter().all(|request| request.contains(host)));
}

#[test]
fn another_host_header_plain_http_and_trace_are_violations() {
    let service = Service::new();
    let host = &service.at.host;
    let script = format!(
        "for request in '-H Host:api.test https' '--request-target https://api.test/ https' \
            '-X TRACE https' http '--noproxy 127.0.0.2 http' '-H Host:{host} https'; do
            {CURL} -o /dev/null -w '%{{http_code}} ' $request://{host}/; done"
    );
    let (done, report) = service.world.report(DEVELOPER, &["--secret", &service.rule()], &script);
    assert_eq!(done.ok(), "421 421 403 403 403 200");
    assert_eq!(service.heard().len(), 1);
    let violations = report["violations"].as_array().unwrap();
    let count: u64 = violations.iter().map(|it| it["count"].as_u64().unwrap()).sum();
    assert_eq!(count, 5, "{report}");
}

#[test]
fn no_receipt_report_log_or_explanation_holds_it() {
    let service = Service::new();
    let world = &service.world;
    let rule = service.rule();
    let url = format!("https://{}", service.at.host);
    let script = format!("{CURL} {url}/echo/garbage {url}/echo/error; {CURL} -X TRACE {url}");
    let flags = ["-v", "--secret", &rule, "--receipt", "../kept/receipt", "--report", "../kept/it"];
    fs::create_dir(world.root.join("kept")).unwrap();
    let tested = world.run(&mut world.sandbox(TESTER, &flags, &script), "");
    let explained = world.cli(&["explain", "--secret", &rule]);
    let json = world.cli(&["explain", "--json", "--secret", &rule]);
    assert!(explained.ok().contains(&format!("secrets    {rule}")));
    assert_eq!(json.json()["network"]["secrets"][0], rule);
    for done in [&tested, &explained, &json] {
        assert!(!format!("{:?}", done.exits(0)).contains(tail()), "{done:?}");
    }
    assert_eq!(service.authorized().len(), 2);
    world.host(
        r#"cd ../kept; grep -o '"payload": *"[^"]*' receipt | cut -d'"' -f4 | base64 -d > said"#,
    );
    let search = |text: &str| world.host(&format!("grep -rlF {text} ../kept ../store || true"));
    assert!(search(&rule).contains("kept/said"));
    assert_eq!(search(tail()), "");
}
