//! The languages that have a grammar.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Language {
    Python,
    JavaScript,
    TypeScript,
    Tsx,
    Rust,
    Go,
    C,
    Cpp,
    /// Of C or of C++.
    Header,
    Java,
    Shell,
    GdScript,
}

impl Language {
    /// `extension` is in lower case.
    pub(super) fn of_extension(extension: &str) -> Option<Self> {
        Some(match extension {
            "py" | "pyw" => Self::Python,
            "js" | "cjs" | "mjs" | "jsx" => Self::JavaScript,
            "ts" | "cts" | "mts" => Self::TypeScript,
            "tsx" => Self::Tsx,
            "rs" => Self::Rust,
            "go" => Self::Go,
            "c" => Self::C,
            "cc" | "cpp" | "cxx" | "c++" | "hh" | "hpp" | "hxx" | "ipp" => Self::Cpp,
            "h" => Self::Header,
            "java" => Self::Java,
            "sh" | "bash" => Self::Shell,
            "gd" => Self::GdScript,
            _ => return None,
        })
    }

    /// `line` follows a `#!`.
    pub(super) fn of_interpreter(line: &str) -> Option<Self> {
        line.split_whitespace().find_map(|word| {
            let program = word.rsplit('/').next()?;
            match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
                "python" | "pypy" => Some(Self::Python),
                "node" | "nodejs" => Some(Self::JavaScript),
                "sh" | "bash" | "dash" | "ksh" => Some(Self::Shell),
                _ => None,
            }
        })
    }

    /// The same for languages whose files import each other.
    pub(super) fn family(self) -> Self {
        match self {
            Self::TypeScript | Self::Tsx => Self::JavaScript,
            Self::Cpp | Self::Header => Self::C,
            other => other,
        }
    }
}
