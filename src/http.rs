//! The HTTP client of the host side, for registries, model providers and GitHub.
//!
//! It honours `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, and trusts the system's authorities, or
//! those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use url::{Host, Url};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[allow(deprecated, reason = "the post-quantum provider needs a large C library")]
pub(crate) fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The wait that an answer asks for. The header holds seconds or a date.
#[cfg(feature = "images")]
pub(crate) fn retry_after(headers: &reqwest::header::HeaderMap) -> Option<Duration> {
    let text = headers.get(reqwest::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text.parse().ok().or_else(|| {
        let date = httpdate::parse_http_date(text).ok()?;
        Some(date.duration_since(std::time::SystemTime::now()).ok()?.as_secs() + 1)
    });
    seconds.map(Duration::from_secs)
}

/// TLS for HTTP/1.1 that trusts what [`client`] does. The first call reads the authorities.
#[cfg(feature = "network")]
pub(crate) fn verifying_tls() -> Result<Arc<rustls::ClientConfig>, String> {
    use std::sync::OnceLock;

    use rustls_platform_verifier::BuilderVerifierExt;

    static CONFIG: OnceLock<Arc<rustls::ClientConfig>> = OnceLock::new();
    if let Some(config) = CONFIG.get() {
        return Ok(config.clone());
    }
    let mut config = rustls::ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(|error| format!("cannot verify any server: {}", setup_failure(&error)))?
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(CONFIG.get_or_init(|| Arc::new(config)).clone())
}

/// A client builder with TLS ready. `reqwest::blocking::ClientBuilder::from` makes it blocking.
pub(crate) fn client() -> reqwest::ClientBuilder {
    // An error means that the program which embeds Coldroom has chosen a provider already.
    _ = Arc::unwrap_or_clone(crypto()).install_default();
    reqwest::Client::builder()
        .user_agent(concat!("coldroom/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
}

/// A client that sends a secret to `url` alone: through no redirect, and to loopback by no proxy.
pub(crate) fn client_for_secret(url: &Url) -> reqwest::ClientBuilder {
    let client = client().redirect(reqwest::redirect::Policy::none());
    match (is_loopback(url), url.scheme()) {
        // No authorities are needed, and a small system may have none.
        (true, "http") => client.no_proxy().tls_certs_only([]),
        (true, _) => client.no_proxy(),
        (false, _) => client,
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

/// Why a client could not be built, with the variables that replaced the system's authorities.
pub(crate) fn setup_failure(error: &(dyn Error + 'static)) -> String {
    let mut text = causes(error);
    for name in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
        if let Some(value) = std::env::var_os(name) {
            text += &format!("; {name} is set to \"{}\"", crate::text::printable(value));
        }
    }
    text
}

/// An error with its causes: the outermost alone says only that a request failed.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
