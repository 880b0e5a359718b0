//! Overwrites secrets in what a server sends.
//!
//! Nothing that the sandbox can see depends on a part of a secret. If a prefix were masked, or held
//! back for longer than other text, an agent could have guesses echoed and learn the rest by byte.

pub(super) use crate::policy::secrets::Mask;
use crate::policy::secrets::mask::COVER;

/// Masks a body that comes in pieces.
pub(super) struct MaskedStream {
    mask: Mask,
    /// As it came. A secret could start in it.
    held: Vec<u8>,
    /// How many bytes of `held` end a secret whose start has gone.
    covered: usize,
}

impl MaskedStream {
    pub(super) fn new(mask: Mask) -> Self {
        Self { mask, held: Vec::new(), covered: 0 }
    }

    /// Gives what is safe to pass on. No secret spans a line break, so whole lines are not delayed.
    pub(super) fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let tail = self.held.iter().rev().take(self.mask.longest());
        let kept = tail.take_while(|byte| matches!(byte, b' '..=b'~')).count();
        self.release(self.held.len() - kept)
    }

    pub(super) fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    fn release(&mut self, count: usize) -> Vec<u8> {
        let mut released = self.held[..count].to_vec();
        let earlier = 0..self.covered;
        self.covered = 0;
        for range in self.mask.find(&self.held).chain([earlier]) {
            if range.start < count || range.start == 0 {
                released[range.start..range.end.min(count)].fill(COVER);
                self.covered = self.covered.max(range.end.saturating_sub(count));
            }
        }
        self.held.drain(..count);
        released
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use proptest::prelude::*;

    use super::*;

    fn mask(value: &str) -> Mask {
        Mask::new(vec![value.to_owned()])
    }

    #[test]
    fn a_secret_is_masked_in_each_common_spelling_and_nothing_else_is() {
        let mask = mask("ab/c+d==&x");
        for spelling in [
            "ab/c+d==&x",
            r"ab\/c+d==&x",
            r"ab/c+d==\u0026x",
            r"ab/c\u002Bd==\u0026x",
            "ab%2Fc%2Bd%3D%3D%26x",
            "ab/c%2bd%3d%3d%26x",
            "ab/c+d==&amp;x",
            "61622f632b643d3d2678",
        ] {
            let covered = "*".repeat(spelling.len());
            assert_eq!(mask.in_text(&format!("<{spelling}>")), format!("<{covered}>"));
        }
        assert_eq!(mask.in_text("ab/c+d==&y b/c+d==&x"), "ab/c+d==&y b/c+d==&x");
    }

    #[test]
    fn what_is_held_back_does_not_depend_on_the_secret() {
        let released = |text: &str| MaskedStream::new(mask("made-up")).push(text.as_bytes()).len();
        assert_eq!([released("a line\nmade-"), released("a line\nwrong")], [7, 7]);
        assert_eq!(released("data: an event\n\n"), 16);
        assert_eq!(released(&"x".repeat(100)), 100 - "made-up".len() * 2);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn no_bit_of_a_secret_is_left_in_base64(
            before in "[a-z:]{0,7}", values in ["[!-~]{12}", "[!-~]{12}"], after in "[a-z]{0,4}",
        ) {
            let [one, other] = values.map(|value| {
                mask(&value).in_text(&STANDARD.encode(format!("{before}{value}{after}")))
            });
            prop_assert_eq!(one, other);
        }

        #[test]
        fn a_body_is_masked_the_same_however_it_is_cut(
            parts in prop::collection::vec("abab|ababcc|YWJhYg|FiYW|[abc\n ]{1,30}", 0..12),
            size in 1..20_usize,
        ) {
            let mask = || Mask::new(vec!["abab".into(), "ababcc".into()]);
            let body = parts.concat();
            let mut stream = MaskedStream::new(mask());
            let mut passed: Vec<u8> =
                body.as_bytes().chunks(size).flat_map(|piece| stream.push(piece)).collect();
            passed.extend(stream.finish());
            prop_assert_eq!(String::from_utf8(passed).unwrap(), mask().in_text(&body));
        }
    }
}
