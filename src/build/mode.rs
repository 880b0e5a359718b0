//! The value of `--chmod`.

use crate::text::printable;
use crate::{Error, Result};

pub(super) enum Mode {
    Octal(u32),
    Symbolic(Vec<Clause>),
}

/// Such as `go-w`.
pub(super) struct Clause {
    /// The bits of those whom it is about.
    whose: u32,
    operator: char,
    rights: u32,
    /// `X`: the right to execute, for directories and for what someone may execute already.
    has_search: bool,
}

impl Mode {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mode = match u32::from_str_radix(text, 8) {
            Ok(bits) => (bits <= 0o7777).then_some(Self::Octal(bits)),
            Err(_) => text.split(',').map(Clause::parse).collect::<Option<_>>().map(Self::Symbolic),
        };
        mode.ok_or_else(|| {
            Error::invalid(format!("{} is not a mode", printable(text)))
                .with_help("write it as 755, +x or u=rwX,go=rX")
        })
    }

    pub(super) fn apply(&self, mode: u32, is_directory: bool) -> u32 {
        match self {
            Self::Octal(bits) => *bits,
            Self::Symbolic(clauses) => {
                let is_executable = is_directory || mode & 0o111 != 0;
                clauses.iter().fold(mode, |mode, clause| clause.apply(mode, is_executable))
            }
        }
    }
}

impl Clause {
    fn parse(text: &str) -> Option<Self> {
        let (whom, rest) = text.split_at(text.find(['+', '-', '='])?);
        let mut clause =
            Self { whose: 0, operator: rest.chars().next()?, rights: 0, has_search: false };
        for letter in if whom.is_empty() { "a" } else { whom }.chars() {
            clause.whose |= match letter {
                'u' => 0o4700,
                'g' => 0o2070,
                'o' => 0o1007,
                'a' => 0o7777,
                _ => return None,
            };
        }
        for letter in rest[1..].chars() {
            match letter {
                'r' => clause.rights |= 0o444,
                'w' => clause.rights |= 0o222,
                'x' => clause.rights |= 0o111,
                's' => clause.rights |= 0o6000,
                't' => clause.rights |= 0o1000,
                'X' => clause.has_search = true,
                _ => return None,
            }
        }
        Some(clause)
    }

    fn apply(&self, mode: u32, is_executable: bool) -> u32 {
        let search = if self.has_search && is_executable { 0o111 } else { 0 };
        let bits = (self.rights | search) & self.whose;
        match self.operator {
            '+' => mode | bits,
            '-' => mode & !bits,
            _ => mode & !self.whose | bits,
        }
    }
}
