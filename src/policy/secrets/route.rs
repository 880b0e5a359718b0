//! `[METHODS ]HOST[:PORT][/PATH]`: the requests that a secret may go in.

use std::fmt;
use std::str::FromStr;

use super::path;
use crate::policy::hosts::{Destination, port};

const HTTPS: u16 = 443;
/// Those of HTTP, of WebDAV and of caches.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY \
                       COPY LOCK MKCOL MOVE PROPFIND PROPPATCH REPORT SEARCH UNLOCK PURGE";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) to: Destination,
    /// With none, any.
    pub(super) methods: Vec<String>,
    /// A normal path with no final slash, or nothing. It covers all that is beneath it.
    pub(super) path: String,
}

impl Route {
    pub(super) fn whole(to: Destination) -> Self {
        Self { to, methods: Vec::new(), path: String::new() }
    }

    pub(crate) fn has_path(&self) -> bool {
        !self.path.is_empty()
    }

    /// `path` must be [normal](path::normal) if the route has a path.
    pub(crate) fn allows(&self, method: &str, path: &str) -> bool {
        let has_method = self.methods.is_empty() || self.methods.iter().any(|own| own == method);
        has_method && (!self.has_path() || path::is_within(path, &self.path))
    }

    /// The host, with its port unless that is 443.
    pub(super) fn authority(&self) -> String {
        if self.to.port == HTTPS { self.to.host.to_string() } else { self.to.to_string() }
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (methods, place) = match text.trim().rsplit_once(' ') {
            Some((methods, place)) => (parse_methods(methods)?, place),
            None => (Vec::new(), text.trim()),
        };
        let place = place.strip_prefix("https://").unwrap_or(place);
        let (authority, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        if authority.ends_with(':') && path.starts_with("//") {
            return Err("a secret is sent only over HTTPS".into());
        }
        Ok(Self { to: parse_destination(authority)?, methods, path: parse_path(path)? })
    }
}

fn parse_methods(list: &str) -> Result<Vec<String>, String> {
    let methods: Vec<String> = list.split(',').map(|method| method.trim().to_owned()).collect();
    let is_method =
        |word: &String| !word.is_empty() && word.bytes().all(|c| c.is_ascii_uppercase());
    if !methods.iter().all(is_method) {
        return Err(
            "methods go before the host, in capitals, such as `GET,HEAD example.com`".into()
        );
    }
    if methods.iter().any(|method| ["TRACE", "TRACK", "CONNECT"].contains(&method.as_str())) {
        return Err("TRACE, TRACK and CONNECT are never sent to a secret's host".into());
    }
    if !methods.iter().all(|method| METHODS.split(' ').any(|known| known == method)) {
        return Err(format!("a method is one of {METHODS}"));
    }
    Ok(methods)
}

fn parse_destination(text: &str) -> Result<Destination, String> {
    if text.contains('*') {
        return Err("a wildcard cannot stand for its host or port: name each one".into());
    }
    if text.contains('@') {
        return Err("leave the login out of its address: the value comes from the variable".into());
    }
    if text.contains(',') {
        return Err("a rule names one host, so write a rule for each".into());
    }
    let (host, number) = match text.rsplit_once(':') {
        Some((host, _)) if host.contains(':') && !host.starts_with('[') => {
            return Err("an IPv6 address goes in brackets, such as [fd00::1]:8443".into());
        }
        Some((host, number)) if !text.ends_with(']') => {
            (host, port(number).map_err(|_| "a port is a number from 1 to 65535")?)
        }
        _ => (text, HTTPS),
    };
    if number == 80 {
        return Err("a secret is sent only over HTTPS, and port 80 is for plain HTTP".into());
    }
    Destination::new(host, number).ok_or_else(|| "its host must be one name or address".into())
}

fn parse_path(text: &str) -> Result<String, String> {
    if text.is_empty() {
        return Ok(String::new());
    }
    let is_plain = |c: u8| c.is_ascii_graphic() && !b"?#\"'`<>{}".contains(&c);
    if !text.bytes().all(is_plain) {
        return Err("its path must be written as in a URL, with no query".into());
    }
    if text.split('/').any(|part| part.contains('*') && part != "*") {
        return Err(
            "`*` stands for one whole part of a path, and a path covers all beneath it".into()
        );
    }
    let normal = path::normal(text).filter(|_| !text.split('/').any(|part| part == ".."));
    let normal = normal.ok_or("its path must have no `..`, and no `%` but in an escape")?;
    Ok(normal.trim_end_matches('/').to_owned())
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", self.methods.join(","))?;
        }
        write!(f, "{}{}", self.to, self.path)
    }
}
