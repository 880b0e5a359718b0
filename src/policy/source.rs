//! A TOML file that a user wrote, with errors that point into it.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::error::Context;
use crate::host_path::Writable;
use crate::text::printable;
use crate::{Error, Result};

const LARGEST: u64 = 1 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Source {
    /// As the user named it.
    name: PathBuf,
    path: PathBuf,
    text: String,
}

/// A path from a file, which starts at HOME if it starts with `~`, and else at `start`.
pub(crate) fn from_home_or(start: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => start.join(path),
    }
}

impl Source {
    pub(crate) fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_in(path.as_ref(), &Writable::here())
    }

    /// For a file that may lie where more than the current directory is writable.
    pub(crate) fn read_in(name: &Path, writable: &Writable) -> Result<Self> {
        let mut bytes = Vec::new();
        writable.open(name)?.take(LARGEST + 1).read_to_end(&mut bytes).cannot_at("read", name)?;
        let invalid = |what| Error::invalid(format!("{} {what}", printable(name)));
        if bytes.len() as u64 > LARGEST {
            return Err(invalid("is larger than the limit of 1 MiB"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| invalid("is not UTF-8 text").with_help("save it as UTF-8"))?;
        Self::new(name, text)
    }

    /// Text that stands for the file `name`.
    pub(crate) fn new(name: impl AsRef<Path>, text: impl Into<String>) -> Result<Self> {
        let name = name.as_ref().to_owned();
        let path = std::path::absolute(&name).cannot_at("find", &name)?;
        Ok(Self { name, path, text: text.into().trim_start_matches('\u{feff}').to_owned() })
    }

    /// The file's absolute path.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Where the file's relative paths start.
    pub(crate) fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        self.convert(self.root()?, &[])
    }

    /// Reads the table at `path` as two types: `A` takes `a_keys`, and `B` the rest. A missing
    /// table counts as empty.
    pub(crate) fn parse_split<A: DeserializeOwned, B: DeserializeOwned>(
        &self,
        path: &[&str],
        a_keys: &[&str],
    ) -> Result<(A, B)> {
        let mut table = self.root()?;
        for name in path {
            let Some(value) = table.get_mut().remove(*name) else {
                table = Spanned::new(0..0, DeTable::new());
                break;
            };
            let span = value.span();
            let DeValue::Table(inner) = value.into_inner() else {
                let error = Error::invalid(format!("`{name}` must be a table"));
                return Err(error.at(Some(self.location(span))));
            };
            table = Spanned::new(span, inner);
        }
        let span = table.span();
        let (a, b) = (table.into_inner().into_iter())
            .partition(|(key, _)| a_keys.contains(&key.get_ref().as_ref()));
        let a = self.convert(Spanned::new(span.clone(), a), &[])?;
        Ok((a, self.convert(Spanned::new(span, b), a_keys)?))
    }

    /// `file:line:column` of a span of the text.
    pub(crate) fn location(&self, span: Range<usize>) -> String {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let line = before.rsplit('\n').next().unwrap_or_default();
        let row = before.matches('\n').count() + 1;
        let column = line.chars().count() + 1;
        format!("{}:{row}:{column}", self.name.display())
    }

    /// Where the file gives `key` the string `value`, alone or in a list, in any table.
    pub(crate) fn locate(&self, key: &str, value: &str) -> Option<String> {
        self.locate_all(key).remove(value)
    }

    /// Each string that the file gives `key`, with where it first does.
    pub(crate) fn locate_all(&self, key: &str) -> BTreeMap<String, String> {
        fn search(
            at: &Spanned<DeValue>,
            under: &str,
            key: &str,
            found: &mut BTreeMap<usize, String>,
        ) {
            match at.get_ref() {
                DeValue::String(text) if under == key => {
                    found.insert(at.span().start, text.to_string());
                }
                DeValue::Array(items) => {
                    items.iter().for_each(|item| search(item, under, key, found));
                }
                DeValue::Table(table) => {
                    table.iter().for_each(|(name, item)| search(item, name.get_ref(), key, found));
                }
                _ => {}
            }
        }
        let mut found = BTreeMap::new();
        if let Some(Ok(root)) = self.text.contains(key).then(|| self.root()) {
            search(&Spanned::new(0..0, DeValue::Table(root.into_inner())), "", key, &mut found);
        }
        // One pass over the text, since a file may list thousands of paths.
        let mut locations = BTreeMap::new();
        let mut row = 1;
        let mut column = 1;
        for (offset, character) in self.text.char_indices() {
            if let Some(text) = found.remove(&offset) {
                locations.entry(text).or_insert(format!("{}:{row}:{column}", self.name.display()));
            }
            column += 1;
            if character == '\n' {
                row += 1;
                column = 1;
            }
        }
        locations
    }

    fn root(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.text).map_err(|error| self.explain(&error, &[]))
    }

    fn convert<T: DeserializeOwned>(&self, table: Spanned<DeTable>, also: &[&str]) -> Result<T> {
        T::deserialize(Deserializer::from(table)).map_err(|error| self.explain(&error, also))
    }

    /// `also` are keys that the table allows besides those that the error lists.
    fn explain(&self, error: &toml::de::Error, also: &[&str]) -> Error {
        let location = self.location(error.span().unwrap_or_default());
        let Some(names) = error.message().strip_prefix("unknown field ") else {
            return Error::invalid(error.message()).at(Some(location));
        };
        let mut names = names.split('`').skip(1).step_by(2);
        let typed = names.next().unwrap_or_default();
        let known: Vec<&str> = names.chain(also.iter().copied()).collect();
        let likeness = |key: &&str| strsim::jaro_winkler(&typed.to_lowercase(), key);
        let nearest = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let help = match nearest.filter(|key| likeness(key) > 0.7) {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Error::invalid(format!("unknown key `{typed}`")).at(Some(location)).with_help(help)
    }
}
