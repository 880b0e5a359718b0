//! The HTTP client of the host side.
//!
//! It honours `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, and trusts the system's authorities, or
//! those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.

use std::error::Error;
use std::time::Duration;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client builder with TLS ready. `reqwest::blocking::ClientBuilder::from` makes it blocking.
pub(crate) fn client() -> reqwest::ClientBuilder {
    // An error means that the program which embeds Coldroom has chosen a provider already.
    #[allow(deprecated, reason = "the post-quantum provider needs a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    reqwest::Client::builder()
        .user_agent(concat!("coldroom/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
}

/// An error with its causes: the outermost alone says only that a request failed.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
