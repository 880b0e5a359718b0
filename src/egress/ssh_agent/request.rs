//! Which requests of the ssh-agent protocol pass. The numbers are those of OpenSSH's `authfd.h`.

pub(super) const FAILURE: u8 = 5;
pub(super) const LIST: u8 = 11;
pub(super) const LISTED: u8 = 12;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;

/// Tells the agent which server a connection is for, so that `ssh-add -h` can narrow a key.
const SESSION_BIND: &[u8] = b"session-bind@openssh.com";

/// What a refused request asked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Refused {
    Add,
    Remove,
    Lock,
    Provider,
    Extension,
    Unknown,
    Malformed,
    Oversized,
}

impl Refused {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Add => "add a key",
            Self::Remove => "remove a key",
            Self::Lock => "lock or unlock",
            Self::Provider => "load or unload a provider library",
            Self::Extension => "an extension",
            Self::Unknown => "an unknown request",
            Self::Malformed => "a malformed request",
            Self::Oversized => "a request over 256 KiB",
        }
    }
}

/// Passes only a whole request with nothing after it, so that no agent reads a second one into it.
pub(super) fn judge(message: &[u8]) -> Result<(), Refused> {
    let (&kind, body) = message.split_first().ok_or(Refused::Malformed)?;
    let (strings, tail) = match kind {
        LIST => (0, 0),
        // The key, the data, and flags.
        SIGN => (2, 4),
        // The name, the host's key, the session, its signature, and whether it is forwarded.
        EXTENSION if split_string(body).is_some_and(|(name, _)| name == SESSION_BIND) => (4, 1),
        EXTENSION => return Err(Refused::Extension),
        7 | 17 | 24 | 25 => return Err(Refused::Add),
        8 | 9 | 18 | 19 => return Err(Refused::Remove),
        20 | 21 | 26 => return Err(Refused::Provider),
        22 | 23 => return Err(Refused::Lock),
        _ => return Err(Refused::Unknown),
    };
    let mut rest = body;
    for _ in 0..strings {
        (_, rest) = split_string(rest).ok_or(Refused::Malformed)?;
    }
    if rest.len() == tail { Ok(()) } else { Err(Refused::Malformed) }
}

fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn message(kind: u8, strings: &[&[u8]], tail: &[u8]) -> Vec<u8> {
        let mut bytes = vec![kind];
        for string in strings {
            bytes.extend((string.len() as u32).to_be_bytes());
            bytes.extend(*string);
        }
        [&bytes, tail].concat()
    }

    #[test]
    fn of_every_kind_only_listing_signing_and_binding_pass() {
        for kind in 0..=u8::MAX {
            let passes = |strings: &[&[u8]], tail| judge(&message(kind, strings, tail)).is_ok();
            assert_eq!(passes(&[], &[]), kind == LIST);
            assert_eq!(passes(&[b"key", b"data"], &[0; 4]), kind == SIGN);
            assert_eq!(passes(&[SESSION_BIND, b"a", b"b", b"c"], &[0]), kind == EXTENSION);
            assert!(!passes(&[b"session-bind@openssh.com\0", b"a", b"b", b"c"], &[0]));
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_request_passes_only_at_its_exact_length(
            key in vec(any::<u8>(), 0..40),
            data in vec(any::<u8>(), 0..40),
            more in vec(any::<u8>(), 1..9),
        ) {
            let whole = message(SIGN, &[&key, &data], &[0; 4]);
            prop_assert_eq!(judge(&whole), Ok(()));
            for end in 0..whole.len() {
                prop_assert_eq!(judge(&whole[..end]), Err(Refused::Malformed));
            }
            prop_assert_eq!(judge(&[whole, more].concat()), Err(Refused::Malformed));
        }
    }
}
