//! Notes the modes that a command sets on the user's terminal, since a killed one resets none.
//!
//! The sequences are those of xterm's "Control Sequences" and of kitty's keyboard protocol.

use std::collections::BTreeSet;

const ESCAPE: u8 = 0x1b;
const LONGEST_SEQUENCE: usize = 64;
const SHOWS_CURSOR: u16 = 25;
/// The alternate screens, reports of the mouse and the focus, bracketed paste and held output.
const USUALLY_OFF: [u16; 12] =
    [47, 1047, 1049, 1000, 1002, 1003, 1004, 1006, 1015, 1016, 2004, 2026];

#[derive(Default)]
pub(super) struct Modes {
    /// The control sequence that has begun.
    sequence: Vec<u8>,
    changed: BTreeSet<u16>,
    pushed_keyboards: u16,
}

impl Modes {
    pub(super) fn read(&mut self, output: &[u8]) {
        for &byte in output {
            if byte == ESCAPE {
                self.sequence = vec![ESCAPE];
            } else if (1..LONGEST_SEQUENCE).contains(&self.sequence.len()) {
                let is_last = self.sequence.len() > 1 && (b'@'..=b'~').contains(&byte);
                self.sequence.push(byte);
                if is_last {
                    let sequence = std::mem::take(&mut self.sequence);
                    self.apply(&sequence);
                }
            }
        }
    }

    fn apply(&mut self, sequence: &[u8]) {
        match sequence {
            [ESCAPE, b'[', b'?', modes @ .., end @ (b'h' | b'l')] => {
                for mode in modes.split(|&byte| byte == b';').filter_map(number) {
                    self.set(mode, *end == b'h');
                }
            }
            [ESCAPE, b'[', b'>', .., b'u'] => {
                self.pushed_keyboards = self.pushed_keyboards.saturating_add(1);
            }
            [ESCAPE, b'[', b'<', count @ .., b'u'] => {
                let count = number(count).unwrap_or(1);
                self.pushed_keyboards = self.pushed_keyboards.saturating_sub(count);
            }
            _ => {}
        }
    }

    fn set(&mut self, mode: u16, is_on: bool) {
        let is_unusual = if is_on { USUALLY_OFF.contains(&mode) } else { mode == SHOWS_CURSOR };
        if is_unusual {
            self.changed.insert(mode);
        } else {
            self.changed.remove(&mode);
        }
    }

    /// What undoes them and clears the screen below the cursor. It is empty if none is left set.
    pub(super) fn reset(&self) -> String {
        let mut reset = String::new();
        if self.pushed_keyboards > 0 {
            reset += &format!("\x1b[<{}u", self.pushed_keyboards);
        }
        for &mode in &self.changed {
            reset += &format!("\x1b[?{mode}{}", if mode == SHOWS_CURSOR { 'h' } else { 'l' });
        }
        if !reset.is_empty() {
            reset += "\x1b[m\r\n\x1b[J";
        }
        reset
    }
}

fn number(digits: &[u8]) -> Option<u16> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_left_set_is_reset_however_the_output_is_cut() {
        let set = "a\x1b[?1049;1002h\x1b[?25l\x1b[>7u\x1b[?7l[?1000h";
        for (output, expected) in [
            (set.into(), "\x1b[<1u\x1b[?25h\x1b[?1002l\x1b[?1049l\x1b[m\r\n\x1b[J"),
            (format!("{set}\x1b[<u\x1b[?1002l\x1b[?1049l\x1b[?25h"), ""),
        ] {
            for size in 1..output.len() {
                let mut modes = Modes::default();
                output.as_bytes().chunks(size).for_each(|chunk| modes.read(chunk));
                assert_eq!(modes.reset(), expected);
            }
        }
    }
}
