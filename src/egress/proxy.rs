//! The allow-list proxy: plain HTTP requests and CONNECT tunnels. It never looks inside TLS.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::bridge;
use super::dial::{Connection, DialError, Dialer};
use super::runtime::Slot;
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
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(answer(&dialer, request, slot.clone()).await)
    });
    let mut server = server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

async fn answer(dialer: &Dialer, request: Request<Incoming>, slot: Slot) -> Answer {
    let Some(to) = destination(&request) else {
        let why = "this proxy takes an http:// URL, or CONNECT HOST:PORT for anything else";
        return notice(StatusCode::BAD_REQUEST, why);
    };
    let answered = match *request.method() {
        Method::CONNECT => tunnel(dialer, &to, request, slot).await,
        _ => forward(dialer, &to, request).await,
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
        (_, Some("http")) if uri.authority()?.as_str().ends_with(uri.host()?) => 80,
        (_, Some("http")) => uri.port_u16()?,
        _ => return None,
    };
    Destination::new(uri.host()?, port)
}

async fn forward(
    dialer: &Dialer,
    to: &Destination,
    mut request: Request<Incoming>,
) -> Result<Answer, DialError> {
    let connection = dialer.dial(to, "http").await?;
    let authority = if to.port == 80 { to.host.to_string() } else { to.to_string() };
    let origin =
        if connection.via.is_some() { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() =
        format!("{origin}{}{query}", request.uri().path()).parse().map_err(failed)?;
    *request.version_mut() = Version::HTTP_11;
    end_hop(request.headers_mut());
    // The client's own Host could choose another site on the same server.
    request.headers_mut().insert(HOST, HeaderValue::try_from(authority).map_err(failed)?);
    let mut response = send(connection, request).await?;
    end_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Right))
}

async fn tunnel(
    dialer: &Dialer,
    to: &Destination,
    request: Request<Incoming>,
    slot: Slot,
) -> Result<Answer, DialError> {
    let connection = dialer.dial(to, if to.port == 80 { "http" } else { "https" }).await?;
    let (mut server, from_server) = match connection.via {
        None => (connection.stream, Bytes::new()),
        Some(_) => tunnel_upstream(connection, to).await?,
    };
    tokio::spawn(async move {
        let (mut client, from_client) = take_over(upgrade::on(request)).await?;
        server.write_all(&from_client).await.ok()?;
        client.write_all(&from_server).await.ok()?;
        // Each is a view of a whole read buffer.
        drop((from_client, from_server));
        bridge::join(client, Ok(server)).await;
        Some(slot)
    });
    Ok(Response::new(Either::Left(Full::default())))
}

/// Asks the caller's own proxy for a tunnel.
async fn tunnel_upstream(
    connection: Connection,
    to: &Destination,
) -> Result<(TcpStream, Bytes), DialError> {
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
async fn take_over(upgrade: OnUpgrade) -> Option<(TcpStream, Bytes)> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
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

fn end_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let listed = listed.collect::<Vec<_>>().join(",");
    for name in listed.split(',').map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn failed(cause: impl ToString) -> DialError {
    DialError::Failed(cause.to_string())
}

fn notice(status: StatusCode, why: &str) -> Answer {
    let mut answer = Response::new(Either::Left(format!("coldroom: {why}\n").into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert("content-type", HeaderValue::from_static("text/plain"));
    answer
}
