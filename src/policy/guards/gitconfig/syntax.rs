//! The syntax of git's config files.
//!
//! Git stops at a line that it cannot read. This goes on with the next, since other programs that
//! read these files are more lenient.

/// Each `section.subsection.name`, in lower case but for the subsection, with its value.
pub(super) fn parse(text: &[u8]) -> Vec<(String, Vec<u8>)> {
    let entries = parse_with_flags(text).into_iter();
    entries.filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Also gives the keys that stand alone, which git reads as true.
pub(super) fn parse_with_flags(text: &[u8]) -> Vec<(String, Option<Vec<u8>>)> {
    let mut reader = Reader(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    let mut prefix = Vec::new();
    let mut entries = Vec::new();
    loop {
        reader.0 = reader.0.trim_ascii_start();
        if reader.0.is_empty() {
            return entries;
        }
        if reader.eat(b'[') {
            prefix = reader.section();
            continue;
        }
        let name = reader.name();
        reader.skip_blanks();
        if name.is_empty() {
            reader.skip_line();
            continue;
        }
        let key = until_nul([&prefix[..], &name].concat());
        let key = String::from_utf8_lossy(&key).into_owned();
        if reader.eat(b'=') {
            entries.push((key, Some(until_nul(reader.value()))));
        } else {
            reader.skip_line();
            entries.push((key, None));
        }
    }
}

/// Git keeps keys and values as C strings.
fn until_nul(mut bytes: Vec<u8>) -> Vec<u8> {
    if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
        bytes.truncate(end);
    }
    bytes
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

/// The text that is still to be read.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    /// The next byte, with CRLF as LF. The end of the text reads as the end of a line.
    fn take(&mut self) -> u8 {
        match self.0.split_off_first() {
            Some(b'\r') if self.eat(b'\n') => b'\n',
            Some(&byte) => byte,
            None => b'\n',
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let Some(rest) = self.0.strip_prefix(&[byte]) else { return false };
        self.0 = rest;
        true
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &[u8] {
        let length = self.0.iter().take_while(|&&byte| wanted(byte)).count();
        self.0.split_off(..length).unwrap_or_default()
    }

    fn skip_blanks(&mut self) {
        self.take_while(is_blank);
    }

    fn skip_line(&mut self) {
        while self.take() != b'\n' {}
    }

    fn name(&mut self) -> Vec<u8> {
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.');
        self.take_while(is_in_name).to_ascii_lowercase()
    }

    /// Reads what follows `[`, and gives `section.` or `section.subsection.`.
    fn section(&mut self) -> Vec<u8> {
        let mut prefix = self.name();
        prefix.push(b'.');
        self.skip_blanks();
        if self.eat(b'"') {
            loop {
                match self.take() {
                    b'"' => break,
                    b'\n' => return prefix,
                    b'\\' => prefix.push(self.take()),
                    byte => prefix.push(byte),
                }
            }
            prefix.push(b'.');
            self.skip_blanks();
        }
        self.eat(b']');
        prefix
    }

    /// Reads what follows `=`, without quotes, a comment, or the blanks at either end.
    fn value(&mut self) -> Vec<u8> {
        let mut value = Vec::new();
        let mut length_without_blanks = 0;
        let mut is_quoted = false;
        loop {
            match self.take() {
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.take() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(b'\x08'),
                    byte => value.push(byte),
                },
                byte => value.push(byte),
            }
            length_without_blanks = value.len();
        }
        value.truncate(length_without_blanks);
        value
    }
}

/// A value as a config file holds it.
pub(crate) fn quote(value: &[u8]) -> Vec<u8> {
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

    use super::*;

    type Entries = Vec<(String, Vec<u8>)>;

    /// What git reads in a file, unless it refuses the file.
    fn read_by_git(text: &[u8]) -> Option<Entries> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = Command::new("git");
        git.current_dir("/").args(["config", "--list", "--null", "--file"]).arg(file.path());
        let output = git.output().unwrap();
        let listed = String::from_utf8_lossy(&output.stdout);
        let pairs = listed.split('\0').filter_map(|entry| entry.split_once('\n'));
        let entries = pairs.map(|(key, value)| (key.to_owned(), value.into()));
        output.status.success().then(|| entries.collect())
    }

    /// Older versions of git read each blank inside a value as a space.
    fn with_plain_blanks(mut entries: Entries) -> Entries {
        let bytes = entries.iter_mut().flat_map(|(_, value)| value);
        bytes.filter(|byte| is_blank(**byte)).for_each(|byte| *byte = b' ');
        entries
    }

    #[test]
    fn reads_a_file_as_git_does() {
        let text = "\u{feff}# top\r\n[User]\r\n\tName = Ada  \"B; \\\"L\\\" \" ; note\r\n flag\n\
            [core] hooksPath=a\\\r\n b\\tc # d\n;x = y\n[includeIf \"gitdir:~/A ]\\\\/\"]\npath = =p\n\
            [a.B]\nempty =\n";
        let expected = read_by_git(text.as_bytes()).unwrap();
        assert_eq!(expected.len(), 4);
        assert_eq!(parse(text.as_bytes()), expected);
    }

    #[test]
    fn no_odd_byte_hides_a_key_that_git_reads() {
        for (text, key) in [
            ("[core \"hookspath\0\"]\nx = hooks\n", "core.hookspath"),
            ("[core]\nhooksPath = hooks\0rest\n", "core.hookspath"),
            ("[includeIf \"a\\\r\"] path = hooks\n", "includeif.a\r.path"),
        ] {
            let expected = vec![(key.to_owned(), b"hooks".to_vec())];
            assert_eq!(parse(text.as_bytes()), expected);
            assert_eq!(read_by_git(text.as_bytes()), Some(expected));
        }
    }

    #[test]
    fn a_line_that_git_refuses_hides_no_later_one() {
        let entries = parse(b"[a \"open\n!\n[core]\nhooksPath = hooks\n");
        assert_eq!(entries, [("core.hookspath".to_owned(), b"hooks".to_vec())]);
    }

    #[test]
    fn every_generated_file_that_git_accepts_is_read_as_git_reads_it() {
        const NOISE: [&str; 22] = [
            "a", "B", "é", " ", "  ", "\t", "\r", "\0", "=", ".", "#", ";", "[", "]", "\"", "\"\"",
            "\" #\"", "\\\n", "\\\r\n", "\\\\", "\\\"", "\\n",
        ];
        const LINES: [&str; 9] = [
            "[Core]",
            "[a.B]",
            "[a \"*\"]",
            "[a \"*\"] k = *",
            "Key=*",
            "\tk-1 = *",
            "k = \"*\"*",
            "flag",
            "# *",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..1000 {
            let mut text = String::new();
            for _ in 0..3 {
                for character in random.choice(LINES).unwrap().chars() {
                    if character != '*' {
                        text.push(character);
                        continue;
                    }
                    for _ in 0..random.usize(..5) {
                        text += random.choice(NOISE).unwrap();
                    }
                }
                text += random.choice(["\n", "\n", "\r\n", ""]).unwrap();
            }
            if let Some(expected) = read_by_git(text.as_bytes()) {
                compared += expected.len();
                let found = parse(text.as_bytes());
                assert_eq!(with_plain_blanks(found), with_plain_blanks(expected), "{text:?}");
            }
        }
        assert!(compared > 300, "git accepted only {compared} entries");
    }
}
