//! Quotes, escapes and variables in an instruction's arguments.

use std::cell::Cell;
use std::iter::Peekable;
use std::str::Chars;

use super::pattern::ShellPattern;
use crate::text::printable;
use crate::{Error, Result};

const MAX_NESTING: usize = 32;
/// The most that one argument or here-document may grow to.
pub(super) const MAX_WORD: usize = 1 << 20;
const BUDGET_MIB: usize = 64;
/// What compiling a pattern counts as, in bytes of the budget.
const PATTERN_COST: usize = 32 << 10;

/// How many more bytes the variables of one Dockerfile may stand for.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    pub(super) fn new() -> Self {
        Self(Cell::new(BUDGET_MIB << 20))
    }

    pub(super) fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.0.get().checked_sub(bytes).ok_or_else(|| {
            Error::invalid(format!(
                "a Dockerfile's variables may expand to {BUDGET_MIB} MiB in all"
            ))
        })?;
        self.0.set(left);
        Ok(())
    }
}

/// Splits at spaces that are neither quoted nor escaped. The words keep their quotes.
pub(super) fn split(text: &str, escape: char) -> Vec<&str> {
    let mut quote = None;
    let mut is_escaped = false;
    let is_separator = |c: char| {
        match quote {
            _ if is_escaped => is_escaped = false,
            Some(open) if c == open => quote = None,
            Some('\'') => {}
            _ if c == escape => is_escaped = true,
            None if c == '"' || c == '\'' => quote = Some(c),
            None => return c.is_whitespace(),
            Some(_) => {}
        }
        false
    };
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

pub(super) struct Expander<'a> {
    pub(super) escape: char,
    pub(super) budget: &'a Budget,
    pub(super) lookup: &'a dyn Fn(&str) -> Option<&'a str>,
}

/// Where in the text a character stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Word,
    DoubleQuotes,
    /// Quotes are plain characters here.
    Document,
    /// Escapes are kept here, for the pattern to read.
    Pattern,
}

type Input<'a> = Peekable<Chars<'a>>;

impl Expander<'_> {
    /// Replaces variables, and removes quotes and escapes.
    pub(super) fn word(&self, text: &str) -> Result<String> {
        self.until(&mut text.chars().peekable(), "", Place::Word, 0)
    }

    /// Replaces the variables of a here-document.
    pub(super) fn document(&self, text: &str) -> Result<String> {
        self.until(&mut text.chars().peekable(), "", Place::Document, 0)
    }

    /// Reads up to one of `ends`, which stays unread. With none, it reads everything.
    fn until(&self, input: &mut Input, ends: &str, place: Place, depth: usize) -> Result<String> {
        if depth > MAX_NESTING {
            return Err(Error::invalid(format!("variables may nest {MAX_NESTING} deep")));
        }
        let has_quotes = matches!(place, Place::Word | Place::Pattern);
        let escape = if place == Place::Document { '\\' } else { self.escape };
        let mut result = String::new();
        while let Some(c) = input.next_if(|&c| !ends.contains(c)) {
            match c {
                '$' => result += &self.variable(input, place, depth)?,
                '\'' if has_quotes => {
                    result.extend(std::iter::from_fn(|| input.next_if(|&c| c != '\'')));
                    input.next().ok_or_else(|| unclosed("'"))?;
                }
                '"' if has_quotes => {
                    result += &self.until(input, "\"", Place::DoubleQuotes, depth + 1)?;
                    input.next();
                }
                _ if c == escape => unescape(input, escape, place, &mut result),
                _ => result.push(c),
            }
            check_length(result.len())?;
        }
        match ends.chars().last() {
            Some(end) if input.peek().is_none() => Err(unclosed(&end.to_string())),
            _ => Ok(result),
        }
    }

    /// What follows a `$`.
    fn variable(&self, input: &mut Input, place: Place, depth: usize) -> Result<String> {
        let has_braces = input.next_if_eq(&'{').is_some();
        let name = read_name(input);
        if name.is_empty() && !has_braces {
            return Ok("$".into());
        }
        let value = (self.lookup)(&name);
        let text = value.unwrap_or_default();
        self.budget.spend(text.len())?;
        if !has_braces {
            return Ok(text.into());
        }
        let has_colon = input.next_if_eq(&':').is_some();
        let is_set = value.is_some() && !(has_colon && text.is_empty());
        let inner = if place == Place::Document { place } else { Place::Word };
        let result = match input.next().ok_or_else(|| unclosed("}"))? {
            _ if name.is_empty() => return Err(Error::invalid("a `${` has no variable's name")),
            '}' if !has_colon => return Ok(text.into()),
            operator @ ('-' | '+' | '?') => {
                let word = self.until(input, "}", inner, depth + 1)?;
                match (operator, is_set) {
                    ('-' | '?', true) => text.into(),
                    ('-', false) | ('+', true) => word,
                    ('+', false) => String::new(),
                    _ => return Err(required(&name, &word)),
                }
            }
            operator @ ('#' | '%' | '/') if !has_colon => {
                self.edit(input, text, operator, inner, depth + 1)?
            }
            other => {
                let colon = if has_colon { ":" } else { "" };
                let start = printable(format!("${{{name}{colon}{other}"));
                return Err(Error::invalid(format!("the substitution {start} is not supported")));
            }
        };
        input.next();
        Ok(result)
    }

    /// `${a#b}`, `${a%b}`, `${a/b/c}`, and each with its operator doubled.
    fn edit(
        &self,
        input: &mut Input,
        value: &str,
        operator: char,
        inner: Place,
        depth: usize,
    ) -> Result<String> {
        let is_doubled = input.next_if_eq(&operator).is_some();
        let ends = if operator == '/' { "/}" } else { "}" };
        let pattern = self.until(input, ends, Place::Pattern, depth)?;
        self.budget
            .spend(value.len().saturating_mul(pattern.len()).saturating_add(PATTERN_COST))?;
        let pattern = ShellPattern::new(&pattern, self.escape);
        match operator {
            '#' => pattern.remove_prefix(value, is_doubled),
            '%' => pattern.remove_suffix(value, is_doubled),
            _ => {
                input.next_if_eq(&'/');
                let replacement = self.until(input, "}", inner, depth)?;
                let parts = pattern.split(value, is_doubled)?;
                let added = replacement.len().saturating_mul(parts.len() - 1);
                check_length(added)?;
                self.budget.spend(added)?;
                Ok(parts.join(&replacement))
            }
        }
    }
}

/// Reads what follows an escape character.
fn unescape(input: &mut Input, escape: char, place: Place, result: &mut String) {
    let Some(next) = input.next() else { return };
    let keeps_escape = match place {
        Place::Word => false,
        Place::DoubleQuotes => !['"', '$', escape].contains(&next),
        Place::Document => !['$', escape].contains(&next),
        Place::Pattern => true,
    };
    if keeps_escape {
        result.push(escape);
    }
    result.push(next);
}

fn read_name(input: &mut Input) -> String {
    let is_number = input.peek().is_some_and(char::is_ascii_digit);
    let belongs =
        |c: &char| if is_number { c.is_ascii_digit() } else { c.is_alphanumeric() || *c == '_' };
    std::iter::from_fn(|| input.next_if(belongs)).collect()
}

fn check_length(length: usize) -> Result<()> {
    if length > MAX_WORD {
        return Err(Error::invalid("an argument may expand to 1 MiB at most"));
    }
    Ok(())
}

fn unclosed(end: &str) -> Error {
    Error::invalid(format!("a closing {end} is missing"))
}

fn required(name: &str, message: &str) -> Error {
    let message = if message.is_empty() { "it needs a value" } else { message };
    Error::invalid(printable(format!("{name}: {message}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String> {
        let lookup = |name: &str| match name {
            "str" => Some("foobarbaz"),
            "empty" => Some(""),
            _ => None,
        };
        Expander { escape: '\\', budget: &Budget::new(), lookup: &lookup }.word(text)
    }

    #[test]
    fn each_form_of_substitution_gives_what_a_shell_would() {
        for (text, expected) in [
            ("$str/${str}_$none.$", "foobarbaz/foobarbaz_.$"),
            (r#"\$str '$str' "$str \"\n" a\ b"#, r#"$str $str foobarbaz "\n a b"#),
            ("${none:-a}${empty:-b}${empty-c}${none-${str:+d}}", "abd"),
            ("${none+a}${empty+b}${empty:+c}${str:?d}", "bfoobarbaz"),
            ("${str#f*b} ${str##f*b} ${str%b*} ${str%%b*}", "arbaz az foobar foo"),
            (
                "${str/ba/fo} ${str//ba/fo} ${str/?o} ${str#\\*}",
                "fooforbaz fooforfoz obarbaz foobarbaz",
            ),
        ] {
            assert_eq!(expand(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_malformed_or_too_deep_is_an_error() {
        let deep = format!("{}{}", "${a:-".repeat(40), "}".repeat(40));
        for text in ["${", "${}", "${str", "${str:1}", "${a:-b", "'a", "\"a", "${empty:?}", &deep] {
            assert!(expand(text).is_err(), "{text}");
        }
    }
}
