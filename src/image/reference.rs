//! How a user names an image.

use std::fmt;
use std::path::PathBuf;

use oci_spec::distribution;

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Layout,
    OciArchive,
    DockerArchive,
}

impl Format {
    fn prefix(self) -> &'static str {
        match self {
            Self::Layout => "oci:",
            Self::OciArchive => "oci-archive:",
            Self::DockerArchive => "docker-archive:",
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Reference {
    /// The path is absolute.
    Local {
        format: Format,
        path: PathBuf,
        tag: Option<String>,
    },
    Registry(distribution::Reference),
    /// The start of a stored image's digest, with its `sha256:`.
    Stored(String),
}

impl Reference {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let bad = |why: &dyn fmt::Display| {
            Error::invalid(format!("`{}` does not name an image: {why}", printable(text))).with_help(
                "write oci:DIR:TAG, oci-archive:FILE, docker-archive:FILE, or a registry's name \
                 such as debian:12",
            )
        };
        let after = |prefix: &str| {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(rest)
        };
        for format in [Format::Layout, Format::OciArchive, Format::DockerArchive] {
            let Some(rest) = after(format.prefix()) else { continue };
            // At the first colon, because a tag may be a whole name such as debian:12.
            let (path, tag) = rest.split_once(':').unwrap_or((rest, ""));
            if path.is_empty() {
                return Err(bad(&"it has no path"));
            }
            let path = std::path::absolute(path).cannot_at("find", path)?;
            return Ok(Self::Local { format, path, tag: (!tag.is_empty()).then(|| tag.into()) });
        }
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        match after("sha256:").or((text.len() >= 12 && is_hex(text)).then_some(text)) {
            Some(hex) if hex.len() >= 4 && is_hex(hex) => {
                Ok(Self::Stored(format!("sha256:{}", hex.to_ascii_lowercase())))
            }
            Some(_) => Err(bad(&"a digest needs at least 4 hex digits")),
            None => {
                let name = after("docker://").unwrap_or(text);
                name.parse().map(Self::Registry).map_err(|cause| bad(&cause))
            }
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { format, path, tag } => {
                write!(f, "{}{}", format.prefix(), path.display())?;
                match tag {
                    Some(tag) => write!(f, ":{tag}"),
                    None => Ok(()),
                }
            }
            Self::Registry(name) => name.fmt(f),
            Self::Stored(start) => start.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_has_one_full_spelling() {
        for (written, full) in [
            ("oci:/a/b:v1", "oci:/a/b:v1"),
            (" OCI:/a/./b: ", "oci:/a/b"),
            ("docker-archive:/a.tar:debian:12", "docker-archive:/a.tar:debian:12"),
            ("debian", "docker.io/library/debian:latest"),
            ("docker://localhost:5000/a/b:1", "localhost:5000/a/b:1"),
            ("0123456789AB", "sha256:0123456789ab"),
        ] {
            assert_eq!(Reference::parse(written).unwrap().to_string(), full);
        }
        for bad in ["", "oci:", "sha256:../x", "Debian", "./image.tar", "https://example.com/a"] {
            assert!(Reference::parse(bad).is_err(), "{bad}");
        }
    }
}
