//! See [`crate::fuzz`].

use super::{Destination, HostRule};

/// Of `RULE HOST`: each means the same once printed, and a wildcard allows only what is beneath it.
pub(crate) fn rule(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (rule, host) = text.split_once(' ').unwrap_or((&text, &text));
    let destination = Destination::new(host, 443);
    if let Some(destination) = &destination {
        let again = Destination::new(&destination.host.to_string(), 443);
        assert_eq!(again.as_ref(), Some(destination));
    }
    let Ok(rule) = rule.parse::<HostRule>() else { return };
    let printed = rule.to_string();
    assert_eq!(printed.parse().as_ref(), Ok(&rule));
    if let Some(allowed) = destination.filter(|destination| rule.allows(destination))
        && let Some(suffix) = printed.strip_prefix("*.").and_then(|rest| rest.split(':').next())
    {
        assert!(allowed.host.to_string().ends_with(&format!(".{suffix}")));
    }
}
