//! One client's HTTP/2 connection, arranged so that a quick call costs one read and one write.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::{Ping, PingPong};
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::server::Stream;
use super::tls::Tls;
use super::{Front, call};

/// A gRPC client queues the calls beyond this.
const MOST_CALLS: u32 = 128;
/// Bytes that a client may send before we have read them.
const WINDOW: u32 = 1 << 20;
const HEADER_LIMIT: u32 = 16 << 10;
/// For a new client to speak HTTP/2.
const HANDSHAKE_TIME: Duration = Duration::from_secs(3);
/// Between our pings, and for the answer to one.
const PING_TIME: Duration = Duration::from_secs(20);

type Connection = h2::server::Connection<Wire, Bytes>;

/// After `stop`, the calls in progress may end and no others begin.
pub async fn serve(
    stream: Box<dyn Stream>,
    tls: Option<Arc<Tls>>,
    front: Arc<Front>,
    stop: CancellationToken,
) -> Result<(), BoxError> {
    let mut connection = timeout(HANDSHAKE_TIME, handshake(stream, tls)).await??;
    let pings = connection.ping_pong().ok_or("the connection offers no pings")?;
    // On a task of its own, so that a call does not pay for a look at the timers.
    let watch = AbortOnDropHandle::new(tokio::spawn(stop.run_until_cancelled_owned(until_silent(pings))));
    tokio::select! {
        biased;
        ended = accept(&mut connection, &front) => return Ok(ended?),
        silent = watch => if silent?.is_some() {
            return Err("the client does not answer pings".into());
        },
    }
    connection.graceful_shutdown();
    Ok(accept(&mut connection, &front).await?)
}

async fn handshake(mut stream: Box<dyn Stream>, tls: Option<Arc<Tls>>) -> Result<Connection, BoxError> {
    if let Some(tls) = tls {
        let refused = |error: &io::Error| {
            // A port probe just hangs up, and is not worth a line.
            if error.kind() == ErrorKind::InvalidData {
                tracing::warn!(%error, "a client failed the TLS handshake");
            }
        };
        stream = Box::new(tls.acceptor().accept(stream).await.inspect_err(refused)?);
    }
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MOST_CALLS)
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_header_list_size(HEADER_LIMIT)
        .handshake(Wire { stream: BufWriter::new(stream), just_read: false });
    Ok(handshake.await?)
}

async fn until_silent(mut pings: PingPong) {
    sleep(PING_TIME).await;
    while let Ok(Ok(_)) = timeout(PING_TIME, pings.ping(Ping::opaque())).await {
        sleep(PING_TIME).await;
    }
}

/// Takes calls until the connection ends.
async fn accept(connection: &mut Connection, front: &Arc<Front>) -> Result<(), h2::Error> {
    poll_fn(|cx| {
        // Another look always follows the first, so a reply that is queued between them need wake nobody.
        let mut next = connection.poll_accept(&mut Context::from_waker(Waker::noop()));
        loop {
            match next? {
                Poll::Ready(Some((request, respond))) => call::begin(front, request, respond),
                Poll::Ready(None) => return Poll::Ready(Ok(())),
                Poll::Pending => {}
            }
            next = connection.poll_accept(cx);
            if next.is_pending() {
                return Poll::Pending;
            }
        }
    })
    .await
}

struct Wire {
    stream: BufWriter<Box<dyn Stream>>,
    just_read: bool,
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.just_read |= read.is_ready();
        read
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    /// Go's client sends a ping with every call. Its answer waits one turn, to go out with the reply.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.just_read) && !self.stream.buffer().is_empty() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
