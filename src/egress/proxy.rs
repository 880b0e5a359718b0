//! The allow-list proxy: plain HTTP requests and CONNECT tunnels. It never looks inside TLS.

use std::pin::pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future;
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Connection, Parts};
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, Version, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::bridge;
use super::dial::{Dialer, Link, NoLink};
use super::download::Download;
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

/// Where a request leaves a reply that hyper is not to send.
type Handover = Mutex<Option<Download>>;

pub(super) async fn serve(dialer: Arc<Dialer>, client: TcpStream, slot: Slot) {
    let handover = Handover::default();
    let service = service_fn(|request| async {
        let answer = answer(&dialer, request, slot.clone(), &handover).await;
        // On an error hyper lets go of the connection, and writes nothing more to it.
        answer.ok_or("handed over")
    });
    let mut server = server::conn::http1::Builder::new();
    server.preserve_header_case(true).auto_date_header(false);
    let mut connection = server.serve_connection(TokioIo::new(client), service).with_upgrades();
    _ = (&mut connection).await;
    let client = connection.into_parts().map(|parts| parts.io.into_inner());
    if let (Some(client), Ok(Some(download))) = (client, handover.into_inner()) {
        _ = download.deliver(client).await;
    }
}

async fn answer(
    dialer: &Dialer,
    request: Request<Incoming>,
    slot: Slot,
    handover: &Handover,
) -> Option<Answer> {
    let Some(to) = destination(&request) else {
        let why = "this proxy takes an http:// URL, or CONNECT HOST:PORT for anything else";
        return Some(notice(StatusCode::BAD_REQUEST, why));
    };
    let answered = match *request.method() {
        Method::CONNECT => tunnel(dialer, &to, request, slot).await.map(Some),
        _ => forward(dialer, &to, request, handover).await,
    };
    answered.unwrap_or_else(|no_link| match no_link {
        NoLink::Refused(why) => Some(notice(StatusCode::FORBIDDEN, &why)),
        NoLink::Failed(why) => Some(notice(StatusCode::BAD_GATEWAY, &why)),
    })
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
    handover: &Handover,
) -> Result<Option<Answer>, NoLink> {
    let link = dialer.dial(to, "http").await?;
    let authority = if to.port == 80 { to.host.to_string() } else { to.to_string() };
    let origin = if link.via.is_some() { format!("http://{authority}") } else { String::new() };
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() =
        format!("{origin}{}{query}", request.uri().path()).parse().map_err(failed)?;
    *request.version_mut() = Version::HTTP_11;
    end_hop(request.headers_mut());
    // The client's own Host could choose another site on the same server.
    request.headers_mut().insert(HOST, HeaderValue::try_from(authority).map_err(failed)?);
    let is_bare = request.body().is_end_stream();
    let (mut response, connection) = send(link, request).await?;
    end_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    match (connection, Download::length_of(&response)) {
        (Upstream::Open(connection), Some(length)) if is_bare => {
            *handover.lock().map_err(failed)? = Some(Download::new(response, length, *connection));
            return Ok(None);
        }
        (Upstream::Open(connection), _) => drop(tokio::spawn(connection)),
        (Upstream::Ended(_), _) => {}
    }
    Ok(Some(response.map(Either::Right)))
}

async fn tunnel(
    dialer: &Dialer,
    to: &Destination,
    request: Request<Incoming>,
    slot: Slot,
) -> Result<Answer, NoLink> {
    let link = dialer.dial(to, if to.port == 80 { "http" } else { "https" }).await?;
    let (mut server, from_server) = match link.via {
        None => (link.stream, Bytes::new()),
        Some(_) => {
            let uri: Uri = to.to_string().parse().map_err(failed)?;
            let connect = Request::connect(uri).header(HOST, to.to_string());
            let (response, connection) =
                send(link, connect.body(Empty::new()).map_err(failed)?).await?;
            if !response.status().is_success() {
                return Err(failed(format!("the upstream proxy answered {}", response.status())));
            }
            let parts = match connection {
                Upstream::Open(connection) => {
                    connection.without_shutdown().await.map_err(failed)?
                }
                Upstream::Ended(parts) => parts,
            };
            (parts.io.into_inner(), parts.read_buf)
        }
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

/// The socket of a tunnel, and what had been read past the headers.
async fn take_over(upgrade: OnUpgrade) -> Option<(TcpStream, Bytes)> {
    let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
    Some((parts.io.into_inner(), parts.read_buf))
}

/// A connection to a server, once the head of its reply has come.
enum Upstream<B: Body + 'static> {
    /// The body arrives only while this is polled.
    Open(Box<Connection<TokioIo<TcpStream>, B>>),
    Ended(Parts<TokioIo<TcpStream>>),
}

async fn send<B>(
    link: Link,
    mut request: Request<B>,
) -> Result<(Response<Incoming>, Upstream<B>), NoLink>
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    if let Some(login) = link.via.as_ref().and_then(|proxy| proxy.basic_auth()) {
        // TRACE would have the proxy echo the caller's login into the sandbox.
        if request.method() == Method::TRACE {
            return Err(failed("TRACE is not sent to the upstream proxy"));
        }
        request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
    }
    let mut client = client::conn::http1::Builder::new();
    client.preserve_header_case(true).title_case_headers(true);
    let (mut sender, connection) =
        client.handshake(TokioIo::new(link.stream)).await.map_err(failed)?;
    let mut connection = Box::new(connection);
    let response = pin!(sender.send_request(request));
    let (response, upstream) = match future::select(response, &mut connection).await {
        future::Either::Left((response, _)) => (response, Upstream::Open(connection)),
        future::Either::Right((_, response)) => {
            let parts = connection.into_parts();
            (response.await, Upstream::Ended(parts))
        }
    };
    Ok((response.map_err(failed)?, upstream))
}

fn end_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let listed = listed.collect::<Vec<_>>().join(",");
    for name in listed.split(',').map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn failed(cause: impl ToString) -> NoLink {
    NoLink::Failed(cause.to_string())
}

fn notice(status: StatusCode, why: &str) -> Answer {
    let mut answer = Response::new(Either::Left(format!("coldroom: {why}\n").into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert("content-type", HeaderValue::from_static("text/plain"));
    answer
}
