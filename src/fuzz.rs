//! What must hold of Coldroom's own parsers for any bytes. `fuzz/` drives these under libFuzzer.

/// Each parser's name, and the check that panics if it is wrong.
pub const TARGETS: [(&str, Check); 14] = [
    ("manifest", crate::store::fuzz::manifest),
    ("journal", crate::hoh::fuzz::journal),
    ("timeline", crate::report::timeline::fuzz),
    ("events", crate::harness::fuzz::events),
    ("gateway", crate::egress::gateway::fuzz::reply),
    ("hosts", crate::policy::hosts::fuzz::rule),
    ("gitconfig", crate::policy::guards::gitconfig::fuzz::config),
    ("layer", crate::image::fuzz::layer),
    ("account", crate::policy::blueprint::account::fuzz),
    ("dockerfile", crate::build::fuzz::dockerfile),
    ("variables", crate::build::fuzz::variables),
    ("dockerignore", crate::build::fuzz::dockerignore),
    ("engine", crate::docker::fuzz::request),
    ("archive", crate::docker::fuzz::archive),
];

type Check = fn(&[u8]);

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::policy::seeded())]

    #[test]
    fn every_check_holds_for_any_bytes_and_any_text(bytes: Vec<u8>, text in "[ -~\n]{0,40}") {
        for (_, check) in TARGETS {
            check(&bytes);
            check(text.as_bytes());
        }
    }
}
