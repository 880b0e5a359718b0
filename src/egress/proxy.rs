//! The allow-list proxy: plain HTTP, upgrades and CONNECT tunnels. It looks inside TLS only for the
//! hosts of [`secrets`].

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::{Connection, DialError, Dialer};
use super::metered::{self, Metered};
use super::runtime::Slot;
use super::{bridge, secrets};
use crate::policy::hosts::Destination;

type Answer = Response<Either<Full<Bytes>, Incoming>>;

/// These describe one connection, so they end at a proxy.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

pub(super) async fn serve(dialer: Arc<Dialer>, client: TcpStream, slot: Slot) {
    let dialer = dialer.on(metered::by_client(dialer.timeline(), &client));
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(answer(&dialer, request, slot.clone()).await)
    });
    let mut server = server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

async fn answer(dialer: &Arc<Dialer>, request: Request<Incoming>, slot: Slot) -> Answer {
    let Some(to) = destination(&request) else {
        let why = "this proxy takes an http:// URL, or CONNECT HOST:PORT for anything else";
        return notice(StatusCode::BAD_REQUEST, why);
    };
    let to = dialer.meant_by(to);
    let has_secret = dialer.network().secrets.are_for(&to);
    let answered = match *request.method() {
        Method::CONNECT if has_secret => open_for_secrets(dialer, to, request, slot).await,
        Method::CONNECT => tunnel(dialer, &to, request, slot).await,
        _ if has_secret => Err(DialError::Refused(secrets::refuse_plain(dialer, &to))),
        _ => forward(dialer, &to, request, slot).await,
    };
    match answered {
        Ok(answer) => answer,
        Err(DialError::Refused(why)) => notice(StatusCode::FORBIDDEN, &why),
        Err(DialError::Failed(why)) => notice(StatusCode::BAD_GATEWAY, &why),
    }
}

fn destination(request: &Request<Incoming>) -> Option<Destination> {
    let uri = request.uri();
    let port = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, _) => uri.port_u16()?,
        (_, Some("http" | "ws")) if uri.authority()?.as_str().ends_with(uri.host()?) => 80,
        (_, Some("http" | "ws")) => uri.port_u16()?,
        _ => return None,
    };
    Destination::new(uri.host()?, port)
}

async fn forward(
    dialer: &Dialer,
    to: &Destination,
    mut request: Request<Incoming>,
    slot: Slot,
) -> Result<Answer, DialError> {
    let mut connection = dialer.dial(to, "http").await?;
    let mut protocols = wanted_upgrade(&request);
    if protocols.is_some() && connection.via.is_some() {
        // In a tunnel, or the sandbox could upgrade the connection to the caller's proxy itself.
        connection = match tunnel_upstream(connection, to).await {
            Ok((stream, early)) if early.is_empty() => Connection { stream, via: None },
            // Many proxies tunnel only to port 443. The request then goes without its upgrade.
            _ => {
                protocols = None;
                dialer.dial(to, "http").await?
            }
        };
    }
    let authority = if to.port == 80 { to.host.to_string() } else { to.to_string() };
    let origin =
        if connection.via.is_some() { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() =
        format!("{origin}{}{query}", request.uri().path()).parse().map_err(failed)?;
    *request.version_mut() = Version::HTTP_11;
    let client = protocols.is_some().then(|| upgrade::on(&mut request));
    end_hop(request.headers_mut(), protocols);
    // The client's own Host could choose another site on the same server.
    request.headers_mut().insert(HOST, HeaderValue::try_from(authority).map_err(failed)?);
    let mut response = send(connection, request).await?;
    let mut chosen = None;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client.ok_or_else(|| failed("the server switched protocols unasked"))?;
        let server = upgrade::on(&mut response);
        chosen = response.headers().get(UPGRADE).cloned();
        tokio::spawn(async move { carry(client, take_over(server).await?, slot).await });
    }
    end_hop(response.headers_mut(), chosen);
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Right))
}

/// The protocols, such as `websocket`, to which the client asks to switch.
pub(super) fn wanted_upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let options = connection_options(request.headers());
    let is_asked = options.iter().any(|option| option.eq_ignore_ascii_case("upgrade"));
    let protocols = request.headers().get(UPGRADE)?;
    // Clients offer h2c on any request, and do as well without. It needs a header that ends here.
    (is_asked && protocols != "h2c" && request.version() == Version::HTTP_11)
        .then(|| protocols.clone())
}

async fn tunnel(
    dialer: &Dialer,
    to: &Destination,
    request: Request<Incoming>,
    slot: Slot,
) -> Result<Answer, DialError> {
    let server = open_tunnel(dialer, to).await?;
    tokio::spawn(carry(upgrade::on(request), server, slot));
    Ok(Response::new(Either::Left(Full::default())))
}

/// To the client this is a tunnel too, but its far end is here.
async fn open_for_secrets(
    dialer: &Arc<Dialer>,
    to: Destination,
    request: Request<Incoming>,
    slot: Slot,
) -> Result<Answer, DialError> {
    let (server, _) = open_tunnel(dialer, &to).await?;
    let dialer = Arc::clone(dialer);
    tokio::spawn(async move {
        if let Ok(client) = upgrade::on(request).await {
            secrets::serve(dialer, to, TokioIo::new(client), Some(server)).await;
        }
        drop(slot);
    });
    Ok(Response::new(Either::Left(Full::default())))
}

/// A stream to an allowed destination, and what has been read of it already.
pub(super) async fn open_tunnel(
    dialer: &Dialer,
    to: &Destination,
) -> Result<(Metered, Bytes), DialError> {
    let connection = dialer.dial(to, if to.port == 80 { "http" } else { "https" }).await?;
    match connection.via {
        None => Ok((connection.stream, Bytes::new())),
        Some(_) => tunnel_upstream(connection, to).await,
    }
}

/// Joins a client to a server, once the client has had its last answer in HTTP.
async fn carry(client: OnUpgrade, server: (Metered, Bytes), slot: Slot) -> Option<Slot> {
    let (mut server, from_server) = server;
    let (mut client, from_client) = take_over::<TcpStream>(client).await?;
    server.write_all(&from_client).await.ok()?;
    client.write_all(&from_server).await.ok()?;
    // Each is a view of a whole read buffer.
    drop((from_client, from_server));
    bridge::join(client, server).await;
    Some(slot)
}

/// Asks the caller's own proxy for a tunnel.
async fn tunnel_upstream(
    connection: Connection,
    to: &Destination,
) -> Result<(Metered, Bytes), DialError> {
    let uri: Uri = to.to_string().parse().map_err(failed)?;
    let connect = Request::connect(uri).header(HOST, to.to_string());
    let response = send(connection, connect.body(Empty::new()).map_err(failed)?).await?;
    if !response.status().is_success() {
        return Err(failed(format!("the upstream proxy answered {}", response.status())));
    }
    let tunnel = take_over(upgrade::on(response)).await;
    tunnel.ok_or_else(|| failed("the upstream proxy closed the tunnel"))
}

/// The socket of a tunnel, and what had been read past the headers.
async fn take_over<S>(upgrade: OnUpgrade) -> Option<(S, Bytes)>
where
    S: AsyncRead + AsyncWrite + Unpin + 'static,
{
    let parts = upgrade.await.ok()?.downcast::<TokioIo<S>>().ok()?;
    Some((parts.io.into_inner(), parts.read_buf))
}

async fn send<B>(
    connection: Connection,
    mut request: Request<B>,
) -> Result<Response<Incoming>, DialError>
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    if let Some(login) = connection.via.as_ref().and_then(|proxy| proxy.basic_auth()) {
        // TRACE would have the proxy echo the caller's login into the sandbox.
        if request.method() == Method::TRACE {
            return Err(failed("TRACE is not sent to the upstream proxy"));
        }
        request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
    }
    let mut client = client::conn::http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true);
    let (mut sender, driver) =
        client.handshake(TokioIo::new(connection.stream)).await.map_err(failed)?;
    tokio::spawn(driver.with_upgrades());
    sender.send_request(request).await.map_err(failed)
}

/// With `upgrade`, the next hop is asked for that in turn.
pub(super) fn end_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    for name in connection_options(headers).iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocols) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocols);
    }
}

fn connection_options(headers: &HeaderMap) -> Vec<String> {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|option| option.trim().to_owned()).collect()
}

fn failed(cause: impl ToString) -> DialError {
    DialError::Failed(cause.to_string())
}

pub(super) fn notice<B>(status: StatusCode, why: &str) -> Response<Either<Full<Bytes>, B>> {
    let mut answer = Response::new(Either::Left(format!("coldroom: {why}\n").into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert("content-type", HeaderValue::from_static("text/plain"));
    answer
}
