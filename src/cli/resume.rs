//! The hint for resuming. A CLI's own names a command that finds no conversation on the host.

use std::io::{self, IsTerminal};

use super::print;
use crate::text::printable;

const FLAG: &str = "--continue";
/// Options whose value may be a secret, which must not end up in a log.
const PRIVATE: [&str; 3] = ["--env", "-e", "--token-command"];

/// Prints the command that was typed, without the CLI's own arguments and with `--continue`.
pub(super) fn print_hint() {
    let typed = std::env::args_os().skip(1).take_while(|word| word != "--");
    let words = Vec::from_iter(typed.filter(|word| word != FLAG).map(printable));
    let is_private = |word: &String| PRIVATE.iter().any(|option| word.starts_with(option));
    let may_be_shown = io::stderr().is_terminal() || !words.iter().any(is_private);
    match shlex::try_join(words.iter().map(String::as_str)) {
        Ok(words) if may_be_shown => {
            print::note(format_args!("To resume: coldroom {words} {FLAG}"));
        }
        _ => print::note(format_args!("To resume, add {FLAG} to this `coldroom agent` command")),
    }
}
