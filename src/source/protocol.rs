//! What the host asks of the parser's sandbox, and what it answers: one line of JSON for each.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::language::Language;

/// Started under this name, Coldroom's binary is the parser.
pub(crate) const PROGRAM: &str = "/coldroom/coldroom-parser";
/// The parser's first line.
pub(super) const GREETING: &str = concat!("coldroom-parser ", env!("CARGO_PKG_VERSION"));

/// The answer is `null` for a file that is past the parser's limits.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub language: Language,
    pub text: Text,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Gives an [`Outline`].
    Outline,
    /// Gives the text with a guard at the start of each of these functions.
    Disable { functions: Vec<Guard>, style: Style, switch: Switch },
    /// Gives the text with the inline tests of this other version in place of its own.
    TakeTests(Text),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Guard {
    /// Its place in the outline.
    pub function: usize,
    /// The path that the function creates when it is called.
    pub mark: String,
}

/// How a function is disabled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Style {
    /// It leaves a mark, and does nothing wherever the language has a way.
    Marked,
    /// With the least new code, for where the other style does not build. That may be a trap.
    Plain,
}

/// Whether the guards act. The two texts differ in one digit of each guard.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Switch {
    On,
    /// The placebo: what fails on it objects to the guards' text, and not to their effect.
    Off,
}

/// A hash of code without its layout and its comments.
pub(super) type Fingerprint = u64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Outline {
    pub functions: Vec<Function>,
    /// The code outside functions, but for imports and declarations of types.
    pub statements: Vec<Fingerprint>,
    /// How many of those would end a test run early, with success.
    pub silencers: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Function {
    pub name: String,
    pub line: u32,
    pub last_line: u32,
    pub fingerprint: Fingerprint,
    /// It is a constructor that only a trap disables, or it is named like a test. Disabling it
    /// would make a command that asserts nothing fail, or one that asserts pass.
    pub is_last_resort: bool,
    /// It does little but exit with success. It is never disabled, so it silences a control too.
    pub is_silencer: bool,
}

/// A file's bytes, in whatever encoding.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Text(pub Vec<u8>);

impl From<Text> for String {
    fn from(text: Text) -> Self {
        BASE64_STANDARD.encode(text.0)
    }
}

impl TryFrom<String> for Text {
    type Error = base64::DecodeError;

    fn try_from(encoded: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(encoded).map(Self)
    }
}
