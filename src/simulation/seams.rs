//! Where the product meets the simulated world: the clock, the environment, the network and the disk.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use reqwest::{Client, Request, Response};
use rusqlite::Connection;
use tokio::time::sleep;

use super::world::{Call, Delivery, World};

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

pub(super) fn with_new_world<T>(world: World, work: impl FnOnce() -> T) -> (T, World) {
    WORLD.set(Some(world));
    (work(), WORLD.take().unwrap())
}

pub(super) fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().unwrap()))
}

pub(crate) fn is_active() -> bool {
    WORLD.with_borrow(Option::is_some)
}

pub(crate) fn unix_millis() -> Option<u64> {
    is_active().then(|| world(|world| world.now().saturating_add_signed(world.weather.clock_skew_ms)))
}

pub(crate) fn variable(name: &str) -> Option<String> {
    is_active().then(|| world(|world| world.variable(name))).flatten()
}

/// Lets the world fail a commit, or kill the process just before or after it.
pub(crate) fn attach_disk(mut connection: Connection) -> Connection {
    if is_active() {
        connection.pragma_update(None, "synchronous", "OFF").unwrap();
        connection.commit_hook(Some(|| !world(World::allows_commit))).unwrap();
    }
    connection
}

pub(crate) async fn send(mut request: Request) -> reqwest::Result<Response> {
    let body = request.body_mut().take().unwrap_or_default().collect().await?.to_bytes();
    let call =
        Call { method: request.method().clone(), url: request.url().clone(), headers: request.headers().clone(), body };
    let Some(answer) = world(|world| world.handle(&call)) else { return std::future::pending().await };
    sleep(Duration::from_millis(answer.delay_ms)).await;
    world(|world| world.deliver(&answer));
    let chunks = match answer.delivery {
        Delivery::Refused => return Err(refused_connection(request).await),
        Delivery::Dropped => return Err(response_of(vec![broken()]).bytes().await.unwrap_err()),
        Delivery::Whole => vec![Ok(answer.body.into())],
        Delivery::BrokenAfter(length) => vec![Ok(Bytes::from(answer.body).split_to(length)), broken()],
    };
    let mut response = http::Response::from(response_of(chunks));
    *response.status_mut() = answer.status.try_into().unwrap();
    response.headers_mut().extend(answer.headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())));
    Ok(response.into())
}

fn broken() -> io::Result<Bytes> {
    Err(io::ErrorKind::ConnectionReset.into())
}

fn response_of(chunks: Vec<io::Result<Bytes>>) -> Response {
    let frames = stream::iter(chunks).map(|chunk| chunk.map(http_body::Frame::data));
    http::Response::new(reqwest::Body::wrap(StreamBody::new(frames))).into()
}

/// Only reqwest can make its errors, so this asks a client whose connector refuses everything.
async fn refused_connection(request: Request) -> reqwest::Error {
    let refuse = |_| tower::service_fn(|_| async { Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()) });
    let client = Client::builder().no_proxy().tls_certs_only([]).connector_layer(tower::layer::layer_fn(refuse));
    client.build().unwrap().execute(request).await.unwrap_err()
}
