use proptest::prelude::*;

use super::message::{A, AAAA, Answer, PTR, encoded};
use super::*;
use crate::policy::Role;

const TXT: u16 = 16;
const SRV: u16 = 33;

fn query(name: &[u8], kind: u16) -> Vec<u8> {
    [&[0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], name, &kind.to_be_bytes(), &[0, 1]].concat()
}

/// The answers to the questions in turn, and each violation's target and count.
fn ask(rules: &[&str], questions: &[(&str, u16)]) -> (Vec<Answer>, Vec<(String, u64)>) {
    let allow_hosts = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let network = Network { allow_hosts, ..Network::default() };
    let violations = Violations::new(Role::Developer, None);
    let mut zone = Zone::new(Current::new(network), StandIns::default(), violations.clone());
    let answers = questions
        .iter()
        .map(|&(name, kind)| zone.answer(&Question::parse(&query(&encoded(name), kind)).unwrap()));
    let answers = answers.collect();
    let denied = violations.finish().violations.into_iter();
    (answers, denied.map(|violation| (violation.target, violation.count)).collect())
}

fn address(text: &str) -> Answer {
    Answer::Address(text.parse().unwrap())
}

#[test]
fn an_allowed_name_has_one_address_in_any_case_and_that_leads_back_to_it() {
    let questions = [
        ("db.test", A),
        ("a.wild.test", A),
        ("DB.Test", A),
        ("db.test", AAAA),
        ("2.64.19.198.in-addr.arpa", PTR),
    ];
    let (answers, denied) = ask(&["db.test:5432", "*.wild.test"], &questions);
    let expected = [
        address("198.19.64.1"),
        address("198.19.64.2"),
        address("198.19.64.1"),
        Answer::NoRecord,
        Answer::Name("a.wild.test".into()),
    ];
    assert_eq!((answers, denied), (expected.into(), Vec::new()));
}

#[test]
fn a_denied_look_up_counts_once_whatever_it_asks_for() {
    let questions = [("a.test", A), ("a.test", AAAA), ("a.test", A), ("x.db.test", TXT)];
    let (answers, denied) = ask(&["db.test", "0.0.0.0/0"], &questions);
    assert!(answers.iter().all(|answer| *answer == Answer::NoSuchName));
    assert_eq!(denied, [("a.test".into(), 2), ("x.db.test".into(), 1)]);
}

#[test]
fn routine_look_ups_are_no_violations() {
    let questions = [
        ("app.localhost", A),
        ("coldroom", AAAA),
        ("coldroom.local", A),
        ("1.0.0.10.in-addr.arpa", PTR),
        ("_http._tcp.db.test", SRV),
        ("10.0.0.1", A),
        ("", 2),
    ];
    let (answers, denied) = ask(&["db.test"], &questions);
    assert_eq!(answers[..2], [address("127.0.0.1"), address("::1")]);
    assert!(answers[2..].iter().all(|answer| *answer == Answer::NoSuchName));
    assert_eq!(denied, []);
}

#[test]
fn a_label_cannot_pass_for_two_or_for_another() {
    let packet = query(b"\x06a.wild\x04test\0", A);
    assert_eq!(Question::parse(&packet).unwrap().name, r"a\046wild.test");
    let (answers, denied) = ask(&["*"], &[("%61.test", A), ("a b\n.test", A)]);
    assert_eq!(answers, [Answer::NoSuchName, Answer::NoSuchName]);
    assert_eq!(denied[1].0, r"a\032b\010.test");
}

#[test]
fn what_is_not_one_plain_question_is_ignored() {
    let good = query(&encoded("a.test"), A);
    let reply = Question::parse(&good).unwrap().reply(&Answer::NoRecord);
    let too_long = query(&encoded(&["a"; 128].join(".")), A);
    for packet in [reply, too_long, query(&[0xC0, 12], A)] {
        assert!(Question::parse(&packet).is_none());
    }
    assert!((0..good.len()).all(|length| Question::parse(&good[..length]).is_none()));
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn a_damaged_query_is_ignored_or_has_its_question_echoed(
        name in "[a-cA-C_ ]{1,4}(\\.[a-c]{1,3}){0,3}",
        damage in prop::collection::vec((0..40usize, any::<u8>()), 0..3),
    ) {
        let mut packet = query(&encoded(&name), A);
        for (at, byte) in damage {
            let at = at % packet.len();
            packet[at] = byte;
        }
        if let Some(question) = Question::parse(&packet) {
            let reply = question.reply(&Answer::NoSuchName);
            prop_assert_eq!(&reply[..2], &packet[..2]);
            prop_assert_eq!(&reply[12..], &packet[12..reply.len()]);
            prop_assert!(question.name.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    }
}
