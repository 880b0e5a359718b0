use std::fs::File;
use std::io::{Read, Write};

use super::*;

fn pipe_holding(text: &str) -> OwnedFd {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    reader.into()
}

fn text_in(fd: OwnedFd) -> String {
    let mut text = String::new();
    File::from(fd).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_command_arrives_with_each_descriptor_in_its_place() {
    let (outside, init) = Channel::pair().unwrap();
    for user in [None, Some(User { uid: 0, gid: 0 }), Some(User { uid: u32::MAX, gid: 7 })] {
        let groups = Groups::new(user.into_iter().flat_map(|user| 0..user.gid));
        let run = Run {
            command_line: pipe_holding("line"),
            streams: ["in", "out", "err"].map(pipe_holding),
            has_terminal: user.is_none(),
            user,
            groups,
        };
        outside.request(Request::Run(run)).unwrap();
        let Some(Request::Run(run)) = init.next_request().unwrap() else { panic!("not a run") };
        assert_eq!(text_in(run.command_line), "line");
        assert_eq!(run.streams.map(text_in), ["in", "out", "err"]);
        assert_eq!((run.has_terminal, run.user), (user.is_none(), user));
        assert_eq!(run.groups, groups);
    }
}

#[test]
fn each_query_arrives_as_it_was_sent() {
    let (outside, init) = Channel::pair().unwrap();
    for sent in [
        Query::Socket(AddressFamily::INET6),
        Query::NameServer,
        Query::Terminal,
        Query::Proc { signal_all: None },
        Query::Proc { signal_all: Some(libc::SIGSTOP) },
    ] {
        outside.request(Request::Query(sent, Channel::pair().unwrap().0)).unwrap();
        assert!(matches!(init.next_request(), Ok(Some(Request::Query(got, _))) if got == sent));
    }
}

#[test]
fn every_failure_and_an_exit_arrive_whole() {
    let (outside, init) = Channel::pair().unwrap();
    let room = &mut [0; Event::ROOM];
    for &step in Step::ALL {
        let sent = Failure { step, path: b"/caf\xe9", errno: Errno::LOOP };
        init.report(Event::Failed(sent)).unwrap();
        assert!(matches!(outside.next_event(room), Ok(Some(Event::Failed(got))) if got == sent));
    }
    let sent = Exit {
        status: ExitStatus::from_raw(3 << 8),
        cpu_time: Duration::from_micros(1_500_001),
        peak_memory: 5 << 30,
        is_full: true,
    };
    init.report(Event::Exited(sent)).unwrap();
    drop(init);
    assert!(matches!(outside.next_event(room), Ok(Some(Event::Exited(got))) if got == sent));
    assert!(matches!(outside.next_event(room), Ok(None)));
}

#[test]
fn a_malformed_packet_is_an_error_and_never_a_panic() {
    let (outside, init) = Channel::pair().unwrap();
    let room = &mut [0; Event::ROOM];
    for numbers in [[99, 0, 0], [kind::FAILED, -1, 1], [kind::FAILED, 0, 0], [kind::ANSWER, 0, 0]] {
        init.send(&numbers, &[]).unwrap();
        assert_eq!(outside.next_event(room).unwrap_err(), Errno::PROTO, "{numbers:?}");
    }
    init.send_packet(&[IoSlice::new(b"short")], &[]).unwrap();
    assert_eq!(outside.next_event(room).unwrap_err(), Errno::PROTO);
    outside.send(&[kind::RUN], &[]).unwrap();
    assert_eq!(init.next_request().unwrap_err(), Errno::PROTO);
}
