//! Reads what an agent prints while it prints it, in bounded memory.

use serde_json::Value;

use super::{FailureKind, Usage};

/// An event or a message may be this long. A longer event is skipped.
const LONGEST: usize = 8 << 20;

/// What a CLI's events have said so far.
#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct AgentOutput {
    pub(super) message: String,
    /// The CLI's last word on how it went, unless more work has followed.
    pub(super) end: Option<Result<(), String>>,
    /// What the CLI's events, apart from their wording, say of the model server's last error.
    pub(super) server_fault: Option<FailureKind>,
    /// The CLI's own count, which matters only where there is no gateway.
    pub(super) usage: Usage,
}

impl AgentOutput {
    pub(super) fn fail(&mut self, error: &Value) {
        self.end = Some(Err(error.as_str().map_or_else(|| error.to_string(), Into::into)));
    }

    /// The final message, if a good final event came after it.
    pub(super) fn conclusion(&self) -> Result<&str, &str> {
        match &self.end {
            Some(Err(error)) => Err(error),
            None => Err("it printed no final event"),
            Some(Ok(())) if self.message.len() > LONGEST => Err("its message is over 8 MiB"),
            Some(Ok(())) if self.message.trim().is_empty() => Err("its message is empty"),
            Some(Ok(())) => Ok(&self.message),
        }
    }
}

/// Takes in one event.
pub(super) type Reader = fn(&mut AgentOutput, &Value);

pub(super) struct Stream {
    /// With none, all that is printed is the message.
    read: Option<Reader>,
    line: Vec<u8>,
    output: AgentOutput,
}

impl Stream {
    pub(super) fn new(read: Option<Reader>) -> Self {
        Self { read, line: Vec::new(), output: AgentOutput::default() }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) -> &AgentOutput {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() <= LONGEST {
                self.line.extend(piece);
            }
            if let (Some(read), Some(b'\n')) = (self.read, piece.last()) {
                self.end_line(read);
            }
        }
        &self.output
    }

    pub(super) fn finish(&mut self) -> AgentOutput {
        match self.read {
            Some(read) => self.end_line(read),
            None => {
                self.output.message = String::from_utf8_lossy(&self.line).into_owned();
                self.output.end = Some(Ok(()));
            }
        }
        std::mem::take(&mut self.output)
    }

    fn end_line(&mut self, read: Reader) {
        if self.line.len() > LONGEST {
            // It may have been the final message, for which an earlier one must not stand in.
            self.output.message.clear();
        } else if let Ok(event) = serde_json::from_slice(&self.line) {
            read(&mut self.output, &event);
            let message = &mut self.output.message;
            message.truncate(message.ceil_char_boundary(LONGEST + 1));
        }
        self.line.clear();
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A count of tokens. The cap keeps sums of forged counts from overflowing.
pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::Harness::{self, *};
    use super::super::retry::kind_in_words;
    use super::*;

    const CLIS: [Harness; 5] = [Codex, Claude, Opencode, Pi, Gemini];
    const ANSWER: &str = r#"{"status": "pass", "summary": "wrote hello.txt"}"#;

    fn recorded(harness: Harness, case: &str) -> Vec<u8> {
        let checkout = std::env::var("COLDROOM_CHECKOUT");
        let checkout = checkout.as_deref().unwrap_or(env!("CARGO_MANIFEST_DIR"));
        std::fs::read(format!("{checkout}/tests/fixtures/streams/{harness}-{case}.jsonl")).unwrap()
    }

    fn read(harness: Harness, bytes: &[u8], chunk: usize) -> AgentOutput {
        let mut stream = Stream::new(harness.driver().read);
        bytes.chunks(chunk).for_each(|chunk| _ = stream.feed(chunk));
        stream.finish()
    }

    fn read_case(harness: Harness, case: &str) -> AgentOutput {
        read(harness, &recorded(harness, case), 4096)
    }

    #[test]
    fn every_cli_gives_the_same_message_and_usage_for_the_same_run() {
        for harness in CLIS {
            let output = read_case(harness, "success");
            assert_eq!(output.conclusion(), Ok(ANSWER), "{harness}");
            let reasoning = if harness == Pi { 0 } else { 40 };
            let billed = Usage { input: 3000, cached: 1000, output: 120, reasoning };
            assert_eq!(output.usage, billed, "{harness}");
        }
    }

    #[test]
    fn no_recorded_failure_reads_as_an_answer() {
        for harness in CLIS {
            for case in ["401", "429", "500", "drop", "eof", "stall", "refused", "sigterm"] {
                let output = read_case(harness, case);
                let answer = output.conclusion().map(super::super::parse_answer::<Value>);
                // These two call half an answer a success.
                let is_fooled = case == "eof" && [Pi, Gemini].contains(&harness);
                assert_eq!(answer.is_ok(), is_fooled, "{harness} {case}");
                assert!(!matches!(answer, Ok(Ok(_))), "{harness} {case}");
            }
        }
        assert!(read_case(Claude, "noperm").conclusion().unwrap_err().contains("Bash"));
    }

    #[test]
    fn each_clis_own_words_tell_a_rejected_key_from_an_outage() {
        for harness in CLIS {
            for case in ["401", "429", "500"] {
                let kind = kind_in_words(read_case(harness, case).conclusion().unwrap_err());
                let expected =
                    if case == "401" { FailureKind::Rejected } else { FailureKind::Unavailable };
                assert_eq!(kind, expected, "{harness} {case}");
            }
        }
    }

    #[test]
    fn an_endless_line_is_skipped_and_an_endless_message_refused() {
        let endless = vec![b'x'; 2 * LONGEST];
        let mut stream = Stream::new(Codex.driver().read);
        endless.chunks(4096).for_each(|chunk| _ = stream.feed(chunk));
        assert!(stream.line.len() <= LONGEST + 4096);
        stream.feed(b"\n");
        stream.feed(&recorded(Codex, "success"));
        assert_eq!(stream.finish().conclusion(), Ok(ANSWER));
        assert_eq!(read(Command, &endless, 4096).conclusion(), Err("its message is over 8 MiB"));
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn chunks_and_stray_lines_change_nothing(
            harness in prop::sample::select(&CLIS), chunk in 1..500usize, noise in "[^\n]*",
        ) {
            let clean = String::from_utf8(recorded(harness, "success")).unwrap();
            let noisy = clean.replace('\n', &format!("\r\n{noise}\n[1]\n{{\"type\":7}}\n"));
            prop_assert_eq!(read(harness, noisy.as_bytes(), chunk), read_case(harness, "success"));
        }

        #[test]
        fn a_stream_that_is_cut_short_gives_the_whole_answer_or_none(
            harness in prop::sample::select(&CLIS), cut: prop::sample::Index,
        ) {
            let whole = recorded(harness, "success");
            let output = read(harness, &whole[..cut.index(whole.len())], 4096);
            prop_assert!(output.conclusion().ok().is_none_or(|message| message == ANSWER));
        }
    }
}
