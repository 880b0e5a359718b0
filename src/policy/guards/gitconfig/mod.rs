//! Reads git's configuration without running git, which a repository could make run anything.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;

use crate::error::Context;
use crate::policy::host::Host;
use crate::text::printable;
use crate::{Error, Result};

const LARGEST: u64 = 8 << 20;
/// Git's own limit.
const DEEPEST_INCLUDE: usize = 10;
const MOST_FILES: usize = 200;

/// What matters here of some config files and all that they include.
#[derive(Debug, Clone, Default)]
pub(super) struct Settings {
    /// Every file that git may read, whatever the condition and whether or not it exists.
    pub(super) files: Vec<PathBuf>,
    /// Every `core.hooksPath` in them.
    pub(super) hooks: Vec<PathBuf>,
    pub(super) worktree: Option<PathBuf>,
    pub(super) name: Option<Vec<u8>>,
    pub(super) email: Option<Vec<u8>>,
}

impl Settings {
    /// Adds a file, as git would read it for the repository `git_folder`.
    pub(super) fn read(&mut self, host: &Host, file: &Path, git_folder: &Path) -> Result<()> {
        self.include(host, file, Some(git_folder), 0)
    }

    /// With no `git_folder`, the file's condition does not hold.
    fn include(
        &mut self,
        host: &Host,
        file: &Path,
        git_folder: Option<&Path>,
        depth: usize,
    ) -> Result<()> {
        self.files.push(file.to_owned());
        if self.files.len() > MOST_FILES {
            let file = printable(file);
            return Err(Error::invalid(format!(
                "git's config includes over {MOST_FILES} files, such as {file}"
            )));
        }
        let folder = file.parent().unwrap_or(file);
        for (key, value) in parse(&read_small(file)?.unwrap_or_default()) {
            let path = || expand(host, OsStr::from_bytes(&value).as_ref());
            let condition =
                key.strip_prefix("includeif.").and_then(|key| key.strip_suffix(".path"));
            match key.as_str() {
                "user.name" if git_folder.is_some() => self.name = Some(value),
                "user.email" if git_folder.is_some() => self.email = Some(value),
                "core.hookspath" => self.hooks.push(path()),
                "core.worktree" if depth == 0 => self.worktree = Some(folder.join(path())),
                key if depth < DEEPEST_INCLUDE
                    && (key == "include.path" || condition.is_some()) =>
                {
                    let holds =
                        |git: &&Path| condition.is_none_or(|text| holds(host, text, folder, git));
                    self.include(host, &folder.join(path()), git_folder.filter(holds), depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn expand(host: &Host, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), &host.home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether an `includeIf` condition is a `gitdir` that matches.
fn holds(host: &Host, condition: &str, folder: &Path, git_folder: &Path) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else {
        return false;
    };
    let start = if written.starts_with("./") { folder } else { Path::new("**") };
    let mut glob: PathBuf = start.join(expand(host, written.as_ref())).components().collect();
    if written.ends_with('/') {
        glob.push("**");
    }
    let glob = glob.to_string_lossy();
    let glob =
        GlobBuilder::new(&glob).literal_separator(true).case_insensitive(kind != "gitdir").build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(git_folder))
}

/// The bytes of a regular file, or `None` where git would get none either.
pub(super) fn read_small(path: &Path) -> Result<Option<Vec<u8>>> {
    let open =
        || File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    // Only to open a device can have an effect, and files in /proc claim to be empty.
    let size = match path.metadata() {
        Ok(found) if found.is_file() => found.len(),
        _ => return Ok(None),
    };
    if size > LARGEST {
        return Err(Error::invalid(format!(
            "{} is larger than the limit of 8 MiB",
            printable(path)
        )));
    }
    let Ok(file) = open() else { return Ok(None) };
    let mut bytes = Vec::new();
    file.take(size).read_to_end(&mut bytes).cannot_at("read", path)?;
    Ok(Some(bytes))
}

/// Each `section.subsection.name`, in lower case but for the subsection, with its value.
fn parse(text: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut section = String::new();
    let mut entries = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        let Some(&first) = rest.first() else { return entries };
        if first == b'[' {
            rest = &rest[1..];
            section = word(&mut rest);
            let subsection = value(&mut rest, b']');
            if !subsection.is_empty() {
                section = format!("{section}.{}", String::from_utf8_lossy(&subsection));
            }
        } else {
            let name = word(&mut rest);
            if let Some(value) = value(&mut rest, b'\n').strip_prefix(b"=") {
                entries.push((format!("{section}.{name}"), value.to_vec()));
            }
        }
    }
}

fn word(rest: &mut &[u8]) -> String {
    let length =
        rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte)).count();
    let word = rest.split_off(..length).unwrap_or_default();
    String::from_utf8_lossy(word).to_ascii_lowercase()
}

/// Reads past `end`, without quotes, a comment, or the spaces at either end and after a first `=`.
fn value(rest: &mut &[u8], end: u8) -> Vec<u8> {
    let mut value = Vec::new();
    let mut kept = 0;
    let mut is_quoted = false;
    let mut is_comment = false;
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            _ if byte == b'\n' || byte == end && !is_quoted => break,
            _ if is_comment => continue,
            b'#' | b';' if !is_quoted => is_comment = true,
            b' ' | b'\t' | b'\r' if !is_quoted => {
                value.extend((!matches!(value[..], [] | [b'='])).then_some(byte));
                continue;
            }
            b'"' => is_quoted = !is_quoted,
            b'\\' => match rest.split_off_first() {
                Some(b'\r') => _ = rest.split_off_first(),
                Some(b'\n') | None => {}
                Some(b'n') if end == b'\n' => value.push(b'\n'),
                Some(b't') if end == b'\n' => value.push(b'\t'),
                Some(b'b') if end == b'\n' => value.push(8),
                Some(&other) => value.push(other),
            },
            _ => value.push(byte),
        }
        kept = if is_comment { kept } else { value.len() };
    }
    value.truncate(kept);
    value
}

/// A value as a config file holds it.
pub(super) fn quote(value: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in value {
        match byte {
            b'\n' => quoted.extend(br"\n"),
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_a_file_as_git_does() {
        let text = "\u{feff}# top\r\n[User]\r\n\tName = Ada  \"B; \\\"L\\\" \" ; note\r\n flag\n\
            [core] hooksPath=a\\\r\n b\\tc # d\n;x = y\n[includeIf \"gitdir:~/A ]\\\\/\"]\npath = =p\n\
            [a.B]\nempty =\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let git = Command::new("git")
            .current_dir("/")
            .args(["config", "-lz", "-f"])
            .arg(file.path())
            .output();
        let listed = String::from_utf8(git.unwrap().stdout).unwrap();
        let expected = listed.split('\0').filter_map(|entry| entry.split_once('\n'));
        let expected: Vec<_> =
            expected.map(|(key, value)| (key.to_owned(), value.into())).collect();
        assert_eq!(expected.len(), 4);
        assert_eq!(parse(text.as_bytes()), expected);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn any_value_survives_quoting_and_any_text_parses(value: Vec<u8>) {
            parse(&value);
            let text = [b"[user]\nname = ", &quote(&value)[..], b"\n"].concat();
            prop_assert_eq!(parse(&text), [("user.name".to_owned(), value)]);
        }
    }
}
