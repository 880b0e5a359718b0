//! Judges a request to a secret's host, and puts the real values into its headers.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, HOST, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{Request, StatusCode, Version};

use super::Stop;
use super::mask::Mask;
use crate::egress::proxy::{end_hop, wanted_upgrade};
use crate::policy::hosts::Destination;
use crate::policy::secrets::{Headers, Route, Secret, Secrets, path};

/// These would have the server echo the request, or tunnel it elsewhere.
const NEVER_SENT: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];

/// Some servers take the method from one of these.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

const DROPPED: [&str; 12] = [
    // An echo could be fetched in pieces too small to be recognised.
    "range",
    "request-range",
    "if-range",
    // These could choose another site or path behind the same server.
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "x-original-host",
    "x-original-url",
    "x-rewrite-url",
    // The proxy has answered the first itself, and passes on no trailers.
    "expect",
    "trailer",
];

/// The starts of the names of headers that are no credentials, and that servers store or echo.
const NO_CREDENTIALS: [&str; 19] = [
    "accept",
    "access-control-",
    "content-",
    "destination",
    "from",
    "host",
    "if-",
    "link",
    "location",
    "origin",
    "referer",
    "sec-",
    "user-agent",
    "via",
    "x-amz-meta-",
    "x-forwarded-",
    "x-goog-meta-",
    "x-ms-meta-",
    "x-request-id",
];

/// The request as the server is to get it, and what to remove from its answer. `used` hears the
/// name of each secret that is put in.
pub(super) async fn prepare<B>(
    secrets: &Secrets,
    to: &Destination,
    mut request: Request<B>,
    used: impl Fn(&str),
) -> Result<(Request<B>, Mask), Stop> {
    check_host(to, &request)?;
    if wanted_upgrade(&request).is_some() {
        let why = format!("{to} has a secret, so no WebSocket or other upgrade is carried to it");
        return Err(Stop::Failed(StatusCode::UPGRADE_REQUIRED, why));
    }
    let headers = request.headers_mut();
    end_hop(headers, None);
    for name in DROPPED {
        headers.remove(name);
    }
    let is_carried = |secret: &&Arc<Secret>| {
        secret.routes.iter().any(|route| route.to == *to)
            && headers.iter().any(|(name, value)| fill(secret, "", name, value).is_some())
    };
    let carried: Vec<&Arc<Secret>> = secrets.iter().filter(is_carried).collect();
    let path = check_routes(secrets, &carried, to, &request)?;

    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = format!("{path}{query}").parse().map_err(malformed)?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    let host = if to.port == 443 { to.host.to_string() } else { to.to_string() };
    headers.insert(HOST, host.try_into().map_err(malformed)?);
    // The answer has to be read here, and is passed on without compression.
    let takes_gzip = (headers.get_all(ACCEPT_ENCODING).iter())
        .any(|list| list.to_str().is_ok_and(|list| list.contains("gzip")));
    let encoding = if takes_gzip { "gzip" } else { "identity" };
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(encoding));

    let mut hidden = Vec::new();
    for secret in carried {
        let value = value_of(secret).await?;
        hidden.extend(fill_all(headers, secret, &value)?);
        hidden.push(value);
        used(&secret.name);
    }
    // A server may also give back what an earlier request, or an earlier run, has left with it.
    hidden.extend(secrets.known_values());
    Ok((request, Mask::new(hidden)))
}

/// A server may hold other sites, and would hand the request to the one that it names.
fn check_host<B>(to: &Destination, request: &Request<B>) -> Result<(), Stop> {
    let is_own = |named: &Authority| {
        let port = named.port_u16().unwrap_or(to.port);
        !named.as_str().contains('@') && Destination::new(named.host(), port).as_ref() == Some(to)
    };
    let mut hosts = request.headers().get_all(HOST).iter();
    if hosts.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|named| is_own(&named)))
        && request.uri().authority().is_none_or(is_own)
    {
        return Ok(());
    }
    let rule = "a request to a secret's host must name no other host";
    Err(Stop::Refused(StatusCode::MISDIRECTED_REQUEST, rule.into()))
}

/// Gives the path to send, which is the one that was judged.
fn check_routes<B>(
    secrets: &Secrets,
    carried: &[&Arc<Secret>],
    to: &Destination,
    request: &Request<B>,
) -> Result<String, Stop> {
    let refused = |rule: String| Stop::Refused(StatusCode::FORBIDDEN, rule);
    let overrides = METHOD_OVERRIDES.iter().flat_map(|name| request.headers().get_all(*name));
    let overrides = overrides.map(|method| method.to_str().unwrap_or_default());
    let methods: Vec<&str> = overrides.chain([request.method().as_str()]).collect();
    if methods.iter().any(|method| NEVER_SENT.iter().any(|it| it.eq_ignore_ascii_case(method))) {
        return Err(refused("TRACE, TRACK and CONNECT are never sent to a secret's host".into()));
    }

    let is_here = |route: &&Route| route.to == *to;
    let mut path = request.uri().path().to_owned();
    if secrets.routes().filter(is_here).any(Route::has_path) {
        let rule = "rules by path cannot judge a path that servers read in different ways";
        path = path::normal(&path).ok_or_else(|| refused(rule.into()))?;
    }
    let check = |routes: Vec<&Route>, subject: &str| {
        if methods.iter().all(|method| routes.iter().any(|route| route.allows(method, &path))) {
            return Ok(());
        }
        let routes: Vec<String> = routes.iter().map(ToString::to_string).collect();
        Err(refused(format!("{subject} only for {}", routes.join(" and "))))
    };
    for secret in carried {
        let subject = format!("the secret {} is", secret.name);
        check(secret.routes.iter().filter(is_here).collect(), &subject)?;
    }
    if !secrets.is_open(to) {
        check(secrets.routes().filter(is_here).collect(), "its secrets allow this host")?;
    }
    Ok(path)
}

async fn value_of(secret: &Arc<Secret>) -> Result<String, Stop> {
    let asked = Arc::clone(secret);
    let cause = match tokio::task::spawn_blocking(move || asked.value()).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => match error.help() {
            Some(help) => format!("{}; {help}", error.message()),
            None => error.message().to_owned(),
        },
        Err(_) => "its source has failed".into(),
    };
    let why = format!("cannot get the secret {}: {cause}", secret.name);
    Err(Stop::Failed(StatusCode::BAD_GATEWAY, why))
}

/// Gives each basic login that it made, which is as secret as the value.
fn fill_all(headers: &mut HeaderMap, secret: &Secret, value: &str) -> Result<Vec<String>, Stop> {
    let mut logins = Vec::new();
    for (name, header) in headers {
        let text = match fill(secret, value, name, header) {
            Some(Filled::Plain(text)) => text,
            Some(Filled::Basic(login)) => {
                logins.push(login.clone());
                format!("Basic {login}")
            }
            None => continue,
        };
        *header = text.try_into().map_err(malformed)?;
        header.set_sensitive(true);
    }
    Ok(logins)
}

enum Filled {
    /// The whole header.
    Plain(String),
    /// `USER:PASSWORD` in base64.
    Basic(String),
}

/// The header with `value` for the secret's placeholder, if it has that and may carry the secret.
fn fill(secret: &Secret, value: &str, name: &HeaderName, header: &HeaderValue) -> Option<Filled> {
    let may_carry = match secret.headers {
        Headers::Authorization => name == AUTHORIZATION,
        Headers::Any => !NO_CREDENTIALS.iter().any(|start| name.as_str().starts_with(start)),
    };
    let text = header.to_str().ok().filter(|_| may_carry)?;
    // Only the first, so that a request cannot grow by more than one value to a header.
    let replaced = |text: &str| {
        let placeholder = secret.placeholder.as_str();
        let is_there = !placeholder.is_empty() && text.contains(placeholder);
        is_there.then(|| text.replacen(placeholder, value, 1))
    };
    if let Some(text) = replaced(text) {
        return Some(Filled::Plain(text));
    }
    let (scheme, login) = text.split_once(' ').filter(|_| name == AUTHORIZATION)?;
    let login = STANDARD_NO_PAD.decode(login.trim().trim_end_matches('=')).ok();
    let login = String::from_utf8(login.filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()?;
    Some(Filled::Basic(STANDARD.encode(replaced(&login)?)))
}

fn malformed(cause: impl ToString) -> Stop {
    Stop::Failed(StatusCode::BAD_REQUEST, cause.to_string())
}
