//! A run's timeline for a person, and in the formats that other tools read.

pub(crate) mod answer;
pub(crate) mod ocsf;
pub(crate) mod otlp;
pub(crate) mod page;
mod protobuf;
mod tree;
mod words;

pub(crate) use tree::Tree;
pub(crate) use words::flat;

/// The host and the port of a connection's target, which for a secret's host may be a whole request.
fn host_and_port(target: &str) -> (&str, Option<u16>) {
    let authority = match target.split_once("://") {
        Some((_, rest)) => rest.split('/').next().unwrap_or(rest),
        None => target,
    };
    let split =
        authority.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    split.map_or((authority, None), |(host, port)| (host.trim_matches(['[', ']']), Some(port)))
}

/// Whatever lines are read, each view takes them, and the tree stays plain text. See [`crate::fuzz`].
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(bytes: &[u8]) {
    assert!(answer::refusal("", bytes).is_none_or(|why| !why.contains(char::is_control)));
    let mut tree = Tree::default();
    let mut events = ocsf::Converter::new(String::new());
    let mut spans = otlp::Converter::new(String::new(), Vec::new());
    let lines = bytes.split(|&byte| byte == b'\n');
    for line in lines.filter_map(|line| crate::audit::timeline::parse(line).ok()?) {
        events.convert(&line);
        spans.add(&line);
        tree.add(line);
    }
    spans.finish();
    while spans.take().is_some() {}
    assert!(tree.lines().all(|line| !line.contains(char::is_control)));
}
