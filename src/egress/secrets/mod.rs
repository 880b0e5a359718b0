//! Serves a sandbox's connections to the hosts of its secrets. These are the only ones whose TLS
//! is opened.
//!
//! A connection has one destination, which was checked before it got here. Whatever its requests
//! say, they go to that server alone, once the host's authorities have vouched for it.

mod body;
mod mask;
mod request;
mod response;
mod upstream;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, server};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio_rustls::TlsAcceptor;

use self::body::MaskedBody;
use self::upstream::{Upstream, UpstreamError};
use super::dial::{DialError, Dialer};
use super::metered::Metered;
use super::proxy::notice;
use crate::audit::timeline::{Event, Kind};
use crate::audit::{Op, Source, Violation};
use crate::policy::hosts::Destination;
use crate::policy::secrets::Secrets;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

const ONLY_HTTPS: &str = "the host and port of a secret are reached only over HTTPS";

type Answer = Response<Either<Full<Bytes>, MaskedBody>>;

/// Why a request gets no answer from the server.
enum Stop {
    /// A violation, with its rule.
    Refused(StatusCode, String),
    Failed(StatusCode, String),
    /// The server closed a connection that had been idle. The client is shown the same, and knows
    /// whether to try again.
    HangUp,
}

struct Session {
    dialer: Arc<Dialer>,
    secrets: Secrets,
    to: Destination,
    upstream: tokio::sync::Mutex<Upstream>,
}

/// `server` is a connection to `to` on which nothing has been said, if there is one yet.
pub(super) async fn serve(
    dialer: Arc<Dialer>,
    to: Destination,
    client: impl AsyncRead + AsyncWrite + Unpin,
    server: Option<Metered>,
) {
    let secrets = dialer.network().secrets.clone();
    let Some(config) = secrets.authority().and_then(|it| it.server(&to.host)) else { return };
    let upstream = Upstream::new(dialer.clone(), to.clone(), server).into();
    let session = Session { dialer, secrets, to, upstream };
    let mut client = BufReader::new(client);
    let mut http = server::conn::http1::Builder::new();
    http.preserve_header_case(true).auto_date_header(false);
    match client.fill_buf().await.map(|bytes| bytes.first().copied()) {
        Ok(Some(HANDSHAKE)) => {
            let Ok(client) = TlsAcceptor::from(config).accept(client).await else { return };
            let service = service_fn(|request| session.answer(request));
            _ = http.serve_connection(TokioIo::new(client), service).await;
        }
        Ok(Some(_)) => {
            let why = refuse_plain(&session.dialer, &session.to);
            let answer = |_| async { Ok::<Answer, &str>(notice(StatusCode::FORBIDDEN, &why)) };
            let service = service_fn(answer);
            _ = http.keep_alive(false).serve_connection(TokioIo::new(client), service).await;
        }
        Ok(None) | Err(_) => {}
    }
}

/// Records an attempt to reach a secret's host without TLS, and gives the words for the client.
pub(super) fn refuse_plain(dialer: &Dialer, to: &Destination) -> String {
    refuse(dialer, format!("http://{to}"), ONLY_HTTPS)
}

fn refuse(dialer: &Dialer, target: String, rule: &str) -> String {
    let words = format!("{target} is refused: {rule}");
    dialer.record(Violation::new(Op::Connect, target, rule, Source::Proxy));
    words
}

impl Session {
    async fn answer(&self, request: Request<Incoming>) -> Result<Answer, &'static str> {
        let target = format!("{} https://{}{}", request.method(), self.to, request.uri().path());
        match self.exchange(request, &target).await {
            Ok(response) => Ok(response.map(Either::Right)),
            Err(Stop::Refused(status, rule)) => {
                Ok(notice(status, &refuse(&self.dialer, target, &rule)))
            }
            Err(Stop::Failed(status, why)) => Ok(notice(status, &why)),
            Err(Stop::HangUp) => Err("the server closed the connection"),
        }
    }

    async fn exchange(
        &self,
        request: Request<Incoming>,
        target: &str,
    ) -> Result<Response<MaskedBody>, Stop> {
        let used = |name: &str| {
            let event = Event::Secret { name: name.into(), target: target.into() };
            self.dialer.timeline().act(Kind::Secrets, event);
        };
        let (request, mask) = request::prepare(&self.secrets, &self.to, request, used).await?;
        let failed = |why: &str| Stop::Failed(StatusCode::BAD_GATEWAY, mask.in_text(why));
        match self.upstream.lock().await.send(request).await {
            Ok(response) => response::prepare(response, mask),
            Err(UpstreamError::Stale) => Err(Stop::HangUp),
            Err(UpstreamError::Dial(DialError::Failed(why))) => Err(failed(&why)),
            // The dialer has recorded it.
            Err(UpstreamError::Dial(DialError::Refused(why))) => {
                Err(Stop::Failed(StatusCode::FORBIDDEN, why))
            }
        }
    }
}
