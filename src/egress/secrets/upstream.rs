//! The verified connection to a secret's host, which is made again whenever the server closes it.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::egress::dial::{DialError, Dialer};
use crate::egress::metered::Metered;
use crate::egress::proxy::open_tunnel;
use crate::http::{self, CONNECT_TIMEOUT, causes};
use crate::policy::hosts::{Destination, Host};

pub(super) struct Upstream {
    dialer: Arc<Dialer>,
    to: Destination,
    /// Connected, with no TLS yet.
    first: Option<Metered>,
    sender: Option<SendRequest<Incoming>>,
}

pub(super) enum UpstreamError {
    Dial(DialError),
    /// A connection that had served a request ended before this one's answer.
    Stale,
}

impl From<DialError> for UpstreamError {
    fn from(error: DialError) -> Self {
        Self::Dial(error)
    }
}

impl Upstream {
    pub(super) fn new(dialer: Arc<Dialer>, to: Destination, first: Option<Metered>) -> Self {
        Self { dialer, to, first, sender: None }
    }

    pub(super) async fn send(
        &mut self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, UpstreamError> {
        if let Some(sender) = &mut self.sender
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => request = error.take_message().ok_or(UpstreamError::Stale)?,
            }
        }
        let sender = self.connect().await?;
        let response = self.sender.insert(sender).send_request(request).await;
        response.map_err(|error| self.failure("no answer from", &error).into())
    }

    async fn connect(&mut self) -> Result<SendRequest<Incoming>, DialError> {
        let config = tokio::task::spawn_blocking(http::verifying_tls).await;
        let config = config.map_err(|error| self.failure("cannot verify", &error))?;
        let config = config.map_err(DialError::Failed)?;
        let name = match &self.to.host {
            Host::Domain(name) => ServerName::try_from(name.clone()),
            Host::Address(address) => Ok((*address).into()),
        };
        let name = name.map_err(|error| self.failure("cannot verify", &error))?;
        // A client may have waited so long with its first request that the server has left.
        let is_silent = |Metered { stream, .. }: &Metered| {
            stream.try_read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
        };
        let stream = match self.first.take().filter(is_silent) {
            Some(stream) => stream,
            None => open_tunnel(&self.dialer, &self.to).await?.0,
        };
        let handshake = TlsConnector::from(config).connect(name, stream);
        let stream = async { timeout(CONNECT_TIMEOUT, handshake).await? }.await;
        let stream = stream.map_err(|error| self.unverified(&error))?;
        let mut client = Builder::new();
        client.preserve_header_case(true).title_case_headers(true);
        let started = client.handshake(TokioIo::new(stream)).await;
        let (sender, driver) = started.map_err(|error| self.failure("cannot reach", &error))?;
        tokio::spawn(driver);
        Ok(sender)
    }

    fn unverified(&self, error: &std::io::Error) -> DialError {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let help = match cause {
            Some(rustls::Error::InvalidCertificate(_)) => {
                "; Coldroom trusts the host's authorities, or those in its SSL_CERT_FILE"
            }
            _ => "",
        };
        DialError::Failed(format!(
            "nothing was sent to {}, since TLS failed: {error}{help}",
            self.to
        ))
    }

    fn failure(&self, what: &str, error: &(dyn std::error::Error + 'static)) -> DialError {
        DialError::Failed(format!("{what} {}: {}", self.to, causes(error)))
    }
}
