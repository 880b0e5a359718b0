//! Tells credentials by their names and their shapes. In doubt, a thing is taken for one.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use memchr::memmem;

/// Files and folders, in lower case.
const KNOWN_NAMES: &[&str] = &[
    ".aws",
    ".azure",
    ".claude.json",
    ".docker",
    ".envrc",
    ".git",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".secrets",
    ".ssh",
    "history.jsonl",
    "hosts.yml",
    "keyrings",
    "kubeconfig",
];
const KEY_EXTENSIONS: &[&str] =
    &["env", "gpg", "jks", "kdbx", "key", "keystore", "p12", "pem", "pfx", "ppk"];
const DATA_EXTENSIONS: &[&str] =
    &["", "bak", "cfg", "conf", "db", "ini", "json", "toml", "txt", "yaml", "yml"];
const SECRET_ENDINGS: &[&str] = &[
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "key",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "secrets",
    "token",
];
const SECRET_WORDS: &[&str] = &["dsn", "keys", "pass", "pat", "pin", "pw", "pwd", "webhook"];
/// How the tokens of well-known issuers begin.
const TOKEN_STARTS: &[&str] = &[
    "AIza",
    "AKIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "npm_",
    "pypi-",
    "sk-",
    "sk_",
    "xoxb-",
    "xoxp-",
];
/// Flags whose value is a login or a header.
const LOGIN_FLAGS: &[&str] = &["-H", "--header", "--headers", "--user"];

/// Whether a variable, a key or a flag is named like a credential.
pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    })
}

pub(super) fn is_credential_folder(path: &Path) -> bool {
    KNOWN_NAMES.contains(&name_of(path).as_str())
}

pub(super) fn is_credential_file(path: &Path) -> bool {
    let name = name_of(path);
    let (stem, extension) = match name.rsplit_once('.') {
        Some((stem, extension)) if !stem.is_empty() => (stem, extension),
        _ => (name.as_str(), ""),
    };
    let is_sample = ["example", "sample", "template"].contains(&extension);
    let is_ssh_key =
        ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].iter().any(|it| stem.starts_with(it));
    KNOWN_NAMES.contains(&name.as_str())
        || is_ssh_key
        || name.ends_with("_history")
        || (name == ".env" || name.starts_with(".env.")) && !is_sample
        || KEY_EXTENSIONS.contains(&extension)
        || DATA_EXTENSIONS.contains(&extension) && is_secret_name(stem) && !is_for_cli(path)
}

/// Whether a file is a command, a rule or a hook, whose name says what it is about.
fn is_for_cli(path: &Path) -> bool {
    let is_in = |names: &[&str]| path.iter().any(|part| names.iter().any(|name| part == *name));
    let is_executable = || path.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
    match path.extension() {
        Some(extension) => extension == "toml" && is_in(&["commands", "policies"]),
        None => is_in(&["bin", "hooks", "scripts"]) && is_executable(),
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether text holds a PEM or OpenPGP private key, and does not only speak of one.
pub(super) fn holds_private_key(content: &[u8]) -> bool {
    memmem::find_iter(content, b"PRIVATE KEY").any(|at| {
        // A header is shorter than this, and a line may be very long.
        let before = &content[at.saturating_sub(200)..at];
        let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or(before);
        line.trim_ascii_start().starts_with(b"-----BEGIN ")
    })
}

/// A scheme such as `Bearer ` or nothing, and the rest of a header's value.
pub(super) fn split_scheme(value: &str) -> (&str, &str) {
    let schemes = ["Bearer ", "bearer ", "Basic ", "Token ", "token "];
    value.split_at(schemes.iter().find(|it| value.starts_with(**it)).map_or(0, |it| it.len()))
}

/// The variable that a value stands for, if it is only `$NAME`, `${NAME}` or `{env:NAME}`, perhaps
/// after a scheme such as `Bearer`.
pub(super) fn referenced_variable(value: &str) -> Option<&str> {
    let (_, value) = split_scheme(value);
    let braced = value.strip_prefix("${").or_else(|| value.strip_prefix("{env:"));
    let name = match braced {
        Some(rest) => rest.strip_suffix('}')?,
        // In lower case it is more likely a password that starts with the sign.
        None => value.strip_prefix('$').filter(|name| !name.contains(char::is_lowercase))?,
    };
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some(name)
}

/// Whether a variable may keep this value: a switch, a reference, or plain words under a plain name.
pub(super) fn is_plain_variable(name: &str, value: &str) -> bool {
    let is_switch = ["", "0", "1", "true", "false"].contains(&value);
    let is_plain = || {
        let is_short_word = |word: &str| word.len() <= 48 || word.contains('/');
        value.split([' ', ',', ':']).all(is_short_word)
            && (is_path(value) || !is_secret_name(value))
            && !value.starts_with('!')
            && !command_holds_secret(value)
    };
    is_switch || referenced_variable(value).is_some() || !is_secret_name(name) && is_plain()
}

/// Whether any text holds what can only be a credential.
pub(super) fn holds_token(text: &str) -> bool {
    let is_token = |word: &str| {
        TOKEN_STARTS.iter().any(|start| word.starts_with(start))
            && word.len() >= 16
            && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_token)
        || words(text).any(has_login)
        || holds_private_key(text.as_bytes())
}

/// Prose or code, with a mark in place of each token of a well-known issuer.
pub(super) fn without_tokens(text: &str) -> String {
    let is_outside = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    let is_generated = |run: &str| {
        run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    let starts = TOKEN_STARTS.iter().flat_map(|start| memmem::find_iter(text.as_bytes(), start));
    let mut starts =
        Vec::from_iter(starts.filter(|&at| at == 0 || text[..at].ends_with(is_outside)));
    starts.sort_unstable();
    let mut kept = String::with_capacity(text.len());
    let mut done = 0;
    for at in starts {
        let rest = &text[at..];
        let (word, after) = rest.split_at(rest.find(is_outside).unwrap_or(rest.len()));
        // Any JSON in Base64 starts so, and a JWT goes on after a dot.
        let is_other_json = word.starts_with("eyJ") && !after.starts_with('.');
        if word.split(['-', '_']).any(is_generated) && !is_other_json {
            kept.extend([&text[done..at], "LEFT_OUT"]);
            done = at + word.len();
        }
    }
    kept + &text[done..]
}

/// Whether a shell command, a URL or the like may hold a credential.
pub(super) fn command_holds_secret(command: &str) -> bool {
    arguments_hold_secret(&[command])
}

pub(super) fn arguments_hold_secret(arguments: &[&str]) -> bool {
    let words = Vec::from_iter(arguments.iter().flat_map(|argument| words(argument)));
    let is_literal = |value: &str| {
        !value.is_empty()
            && !value.starts_with(['$', '-'])
            && !value.starts_with("{env:")
            && !is_path(value)
    };
    let is_secret = |(index, word): (usize, &&str)| {
        // What a flag or a header's name is followed by, past a scheme and a header's name.
        let mut rest = words[index + 1..].iter().filter(|next| {
            !next.ends_with(':')
                && !["bearer", "basic", "token"].contains(&next.to_lowercase().as_str())
        });
        let is_json_key = words.get(index + 1) == Some(&":");
        let takes_secret = LOGIN_FLAGS.contains(word) && !is_plain_header(words.get(index + 1))
            || (word.starts_with('-') || word.ends_with(':') || is_json_key)
                && !word.contains('=')
                && is_secret_name(word);
        let is_login = *word == "-u" && words.get(index + 1).is_some_and(|next| next.contains(':'));
        let assigns_secret = word.split(['?', '&', ';', ',']).any(|part| {
            let pair = part.split_once('=').or_else(|| part.split_once(':'));
            pair.is_some_and(|(name, value)| {
                let takes_secret = is_secret_name(name) || LOGIN_FLAGS.contains(&name);
                let assigns_again = value.contains('=') && command_holds_secret(value);
                takes_secret && !name.contains(['/', '@']) && is_literal(value) || assigns_again
            })
        });
        (takes_secret || is_login) && rest.next().is_some_and(|value| is_literal(value))
            || assigns_secret
            || is_random(word)
    };
    arguments.iter().any(|argument| holds_token(argument))
        || words.iter().enumerate().any(is_secret)
}

/// Whether a header is one that says nothing of the sender.
pub(super) fn is_plain_header(name: Option<&&str>) -> bool {
    let name = name.map(|name| name.split(':').next().unwrap_or(name).to_lowercase());
    name.is_some_and(|name| ["accept", "content-type", "user-agent"].contains(&name.as_str()))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "'\"`\\".contains(c)).filter(|word| !word.is_empty())
}

fn is_path(word: &str) -> bool {
    ["~/", "./", "../"].iter().any(|start| word.starts_with(start))
        || word.starts_with('/') && Path::new(word).ancestors().any(|it| it != "/" && it.exists())
}

/// Whether a URL has a password, or a user that may be a token.
fn has_login(word: &str) -> bool {
    let Some((_, rest)) = word.split_once("://") else { return false };
    let authority = rest.split(['/', '?']).next().unwrap_or(rest);
    authority.rsplit_once('@').is_some_and(|(login, _)| {
        let secret = login.rsplit(':').next().unwrap_or(login);
        login != "git" && referenced_variable(secret).is_none()
    })
}

/// Whether a word has a stretch that a generator made, or is a URL with a value in its query.
fn is_random(word: &str) -> bool {
    let is_generated = |run: &str| {
        let count = |is: fn(&u8) -> bool| run.bytes().filter(is).count();
        let is_mixed =
            count(u8::is_ascii_uppercase) * 4 > run.len() && count(u8::is_ascii_lowercase) > 0;
        run.len() >= 12 && count(u8::is_ascii_digit) >= 2 || run.len() >= 16 && is_mixed
    };
    let query = word.split_once("://").and_then(|(_, rest)| rest.split_once('?'));
    let has_long_value = query.is_some_and(|(_, query)| {
        let mut values = query.split('&').filter_map(|pair| pair.rsplit('=').next());
        values.any(|value| value.len() > 12 && referenced_variable(value).is_none())
    });
    let value = word.rsplit_once('=').map_or(word, |(_, value)| value);
    let text = if is_path(value) { &word[..word.len() - value.len()] } else { word };
    has_long_value || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_generated)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_credential_is_found_in_every_place_of_a_command() {
        for command in [
            "server --api-key made-up",
            "server --token=made-up",
            "env GITHUB_TOKEN=made-up server",
            "docker run -e DB_PASSWORD=x image",
            "docker run --env=DB_PASSWORD=x image",
            "server postgres://me:pw@db.test/app",
            "server https://made-up@a.test/",
            "server https://a.test/mcp?api_key=x",
            "server https://a.test/mcp?s=made-up-long-value",
            "server https://a.test/s/0f8fad5b-d9cb-469f-a165-70867728950e/mcp",
            "curl -H 'Authorization: Bearer made-up' https://a.test",
            "curl -u me:pw https://a.test",
            "remote --header X-Team:made-up",
            r#"server --config {"apiKey":"made-up"}"#,
            "server ghp_madeUpMadeUpMadeUp",
        ] {
            assert!(command_holds_secret(command), "{command}");
        }
    }

    #[test]
    fn ordinary_commands_and_references_are_no_credentials() {
        for command in [
            "npx -y @modelcontextprotocol/server-filesystem@2025.8.21 /usr/share",
            "python3 -u ~/.claude/hooks/block-secret.py",
            "jq -r '.tool_input.file_path' | xargs prettier --write",
            "server --api-key ${KEY} --max-tokens 5",
            "server --key-file ~/.config/x/key",
            "curl -H 'Authorization: Bearer $TOKEN' -H 'Accept: text/plain' http://localhost:80/a",
            "uvx --from git+ssh://git@a.test/me/server server",
            "https://a.test/mcp?transport=sse",
        ] {
            assert!(!command_holds_secret(command), "{command}");
        }
    }

    #[test]
    fn a_variable_needs_a_plain_name_and_a_plain_value() {
        let kept = [("MAX_THINKING_TOKENS", "31999"), ("EDITOR", "vim"), ("GH_TOKEN", "${OTHER}")];
        assert!(kept.iter().all(|(name, value)| is_plain_variable(name, value)));
        for (name, value) in [
            ("apiKey", "x"),
            ("PGPASSWORD", "$ecret"),
            ("GH_TOKEN", "${OTHER:-x}"),
            ("DATABASE", "mysql://me:pw@db.test"),
            ("THING", "made-up-token"),
            ("THING", "a81f02c9be7d4416"),
        ] {
            assert!(!is_plain_variable(name, value), "{name}={value}");
        }
    }

    #[test]
    fn only_a_token_is_taken_out_of_prose() {
        let prose =
            "Use `ghp_[a-z]+`, sk-learn-2024-release-notes and npm_config_HTTP_PROXY. é\r\n";
        assert_eq!(without_tokens(prose), prose);
        assert_eq!(without_tokens("é=ghp_madeUpMadeUpMadeUp1é\n"), "é=LEFT_OUTé\n");
    }

    #[test]
    fn a_file_is_told_by_its_name() {
        let names = [".credentials.json", "oauth_creds.json", "auth.json", ".env.local", "id_rsa"];
        assert!(names.iter().all(|name| is_credential_file(name.as_ref())));
        let names = [
            "auth.md",
            "secret.py",
            ".env.example",
            "keybindings.json",
            "tokens.json",
            "commands/auth.toml",
        ];
        assert!(!names.iter().any(|name| is_credential_file(name.as_ref())));
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_generated_key_is_found_whatever_surrounds_it(
            before in "[ -~é]{0,30}",
            key in "[a-f]{6}[0-9]{2}[a-f0-9]{24}",
            after in "[ -~é]{0,30}",
        ) {
            let command = format!("{before} {key} {after}");
            prop_assert!(command_holds_secret(&command));
        }

        #[test]
        fn a_token_is_taken_out_of_any_text(around in "(sk-|eyJ|ghp_|[ .é\\n]|[a-zA-Z0-9]{16}){0,9}") {
            let text = without_tokens(&format!("{around} ghp_madeUpMadeUpMadeUp1 {around}"));
            prop_assert!(text.contains(" LEFT_OUT ") && !text.contains("madeUp"));
        }
    }
}
