//! Accepts connections. `axum::serve` would stop at 200 streams each, and let them outlive the server.

use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const MAX_STREAMS: u32 = 1 << 17;
/// Accepting fails while there are no free file descriptors, and would do so again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

/// Serves until dropped, which ends its connections too.
pub(super) async fn serve(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(connection(stream, router.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn connection(stream: TcpStream, router: Router) {
    let mut builder = Builder::new(TokioExecutor::new());
    // A job that stops cancels all of its requests at once, which hyper would otherwise take for an attack.
    builder.http2().max_concurrent_streams(MAX_STREAMS).max_pending_accept_reset_streams(MAX_STREAMS as usize);
    // Both fail only when the client has gone or is broken, which concerns nobody else.
    let _ = stream.set_nodelay(true);
    let _ = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await;
}
