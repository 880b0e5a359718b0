use std::net::Ipv6Addr;

use proptest::prelude::*;

use super::*;

fn network(rules: &[&str]) -> Network {
    let allow_hosts = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Network { allow_hosts, ..Network::default() }
}

fn allows(rule: &str, host: &str, port: u16) -> bool {
    Destination::new(host, port).is_some_and(|to| network(&[rule]).rule_for(&to).is_some())
}

#[test]
fn a_rule_without_a_port_means_the_two_web_ports() {
    let ports = |rule| [22, 80, 443].map(|port| allows(rule, "example.com", port));
    assert_eq!(ports("example.com"), [false, true, true]);
    assert_eq!(ports("example.com:22"), [true, false, false]);
    assert_eq!(ports("example.com:*"), [true, true, true]);
}

#[test]
fn a_wildcard_covers_what_is_beneath_a_domain_and_nothing_beside_it() {
    for host in ["a.example.com", "a.b.example.com", "A.Example.COM."] {
        assert!(allows("*.example.com", host, 443), "{host}");
    }
    for host in ["example.com", ".example.com", "badexample.com", "a.example.com.test"] {
        assert!(!allows("*.example.com", host, 443), "{host}");
    }
}

#[test]
fn every_spelling_of_a_host_is_the_same_host() {
    assert!(allows(" Bücher.Example. ", "xn--bcher-kva.example", 443));
    for host in ["127.1", "0x7f.0.0.1", "2130706433", "127.0.0.1.", "[::ffff:127.0.0.1]"] {
        assert!(allows("127.0.0.1", host, 80) && !allows("*", host, 80), "{host}");
    }
}

#[test]
fn a_name_that_a_resolver_might_read_differently_matches_nothing() {
    for host in
        ["a.test\0.example.com", "a.test%00.example.com", "a b.example.com", "a..example.com"]
    {
        assert!(!allows("*.example.com", host, 443), "{host:?}");
    }
}

#[test]
fn a_name_may_resolve_only_to_public_or_granted_addresses() {
    let open = network(&["*:*"]);
    let inner = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 \
                 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 \
                 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: 2001::1";
    for address in inner.split(' ') {
        assert!(!open.may_resolve_to(address.parse().unwrap(), 443), "{address}");
    }
    for address in ["11.0.0.1", "172.32.0.1", "2600::1", "64:ff9b::11.0.0.1"] {
        assert!(open.may_resolve_to(address.parse().unwrap(), 443), "{address}");
    }
    let granted = network(&["10.1.2.3:443", "[fd00::/8]"]);
    let may = |address: &str, port| granted.may_resolve_to(address.parse().unwrap(), port);
    assert!(may("10.1.2.3", 443) && may("fd00::1", 443));
    assert!(!may("10.1.2.3", 80) && !may("10.1.2.4", 443));
}

#[test]
fn a_malformed_rule_is_refused_with_the_reason() {
    for (rule, reason) in [
        ("https://example.com/", "no scheme"),
        ("example.com:0", "1 to 65535"),
        ("example.com:", "1 to 65535"),
        ("::1", "brackets"),
        ("a.*.com", "*.example.com"),
        ("example.com/path", "*.example.com"),
        ("a.com,b.com", "*.example.com"),
        ("", "*.example.com"),
    ] {
        let error = rule.parse::<HostRule>().unwrap_err();
        assert!(error.contains(reason), "{rule}: {error}");
    }
}

#[test]
fn the_proxy_makes_way_for_other_ports_and_exists_only_for_allowed_hosts() {
    let mut network = network(&["127.0.0.1:3128"]);
    network.publish.push("80:3129".parse().unwrap());
    assert_eq!(network.listening_ports(), [3128, 3130]);
    network.allow_hosts.clear();
    assert!(network.listening_ports().is_empty());
}

#[test]
fn a_port_cannot_be_both_published_and_bridged() {
    let publish = vec!["8080:80".parse().unwrap()];
    let with = |port| Network { host_ports: vec![port], publish: publish.clone(), ..network(&[]) };
    assert_eq!(
        [80, 8080, 0, 81].map(|port| with(port).check().is_ok()),
        [false, false, false, true]
    );
}

#[test]
fn only_the_hosts_port_may_be_0() {
    assert_eq!("0:80".parse(), Ok(Publish { host: 0, inside: 80 }));
    for text in ["0", "80:0", "0:0", ":80"] {
        assert!(text.parse::<Publish>().is_err(), "{text}");
    }
}

#[test]
fn allowed_addresses_are_routed_and_the_loopback_stays_the_sandboxs_own() {
    let routed = |rules: &[&str]| {
        ["198.19.64.1", "10.0.4.7", "127.0.0.2", "127.0.0.1", "0.0.0.0", "fd00::7"]
            .into_iter()
            .filter(|address| network(rules).is_routed(address.parse().unwrap()))
            .count()
    };
    assert_eq!(routed(&[]), 0);
    assert_eq!(routed(&["127.0.0.0/8:*", "127.0.0.1:80", "0.0.0.0", "[fd00::7]"]), 1);
    assert_eq!([routed(&["*"]), routed(&["10.0.0.0/8:22"]), routed(&["0.0.0.0/1"])], [2; 3]);
    assert_eq!(routed(&["10.0.4.7", "127.0.0.2"]), 3);
}

proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn a_rule_reads_back_as_it_prints(text in r"(\*\.)?[a-cA-Cé0-2.\[\]/:*-]{1,9}(:[0-9*]{1,3})?") {
        if let Ok(rule) = text.parse::<HostRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels(
        domain in prop::collection::vec("[ab]{1,2}", 1..3),
        name in prop::collection::vec("[ab]{1,2}", 1..5),
    ) {
        let is_beneath = name.len() > domain.len() && name.ends_with(&domain);
let rule = format!("*.{}", domain.join("."));
let host = name.join(".").to_uppercase();
        prop_assert_eq!(allows(&rule, &host, 443), is_beneath);
    }

    #[test]
    fn wrapping_an_address_in_ipv6_changes_nothing(bits: u32) {
        let plain = Ipv4Addr::from_bits(bits);
        let translated = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(bits));
        for wrapped in [plain.to_ipv6_mapped(), translated] {
            prop_assert_eq!(address::is_public(wrapped.into()), address::is_public(plain.into()));
        }
    }
}
