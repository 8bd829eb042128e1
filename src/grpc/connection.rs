//! One client's HTTP/2 connection, arranged so that a quick call costs one read and one write.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufWriter, ReadBuf};
use tokio::time::timeout;
use tonic::Status;
use tower::BoxError;

use super::Front;
use super::server::Stream;
use super::tls::Tls;

/// A gRPC client queues the calls beyond this.
const MOST_CALLS: u32 = 128;
/// For a new client to speak HTTP/2, and for a call to arrive whole and be answered.
const HANDSHAKE_TIME: Duration = Duration::from_secs(3);
pub const CALL_TIME: Duration = Duration::from_secs(4);
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub async fn serve(
    stream: Box<dyn Stream>,
    tls: Option<Arc<Tls>>,
    front: Arc<Front>,
    watcher: Watcher,
) -> Result<(), BoxError> {
    let stream = BufWriter::new(timeout(HANDSHAKE_TIME, handshake(stream, tls)).await??);
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let front = front.clone();
        async move {
            let mut answer = pin!(front.answer(request));
            let late = |_| Status::deadline_exceeded("the request took too long").into_http();
            Ok::<_, Infallible>(match answer.as_mut().now_or_never() {
                Some(response) => response,
                None => timeout(CALL_TIME, answer).await.unwrap_or_else(late),
            })
        }
    });
    let served = http2::Builder::new(Eager)
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .max_concurrent_streams(MOST_CALLS)
        .keep_alive_interval(PING_INTERVAL)
        .serve_connection(TokioIo::new(Wire { stream, unread: PREFACE, just_read: false }), service);
    Ok(watcher.watch(served).await?)
}

/// hyper would wait for HTTP/2's opening words for ever, so we read them here.
async fn handshake(mut stream: Box<dyn Stream>, tls: Option<Arc<Tls>>) -> Result<Box<dyn Stream>, BoxError> {
    if let Some(tls) = tls {
        let refused = |error: &io::Error| {
            // A port probe just hangs up, and is not worth a line.
            if error.kind() == ErrorKind::InvalidData {
                tracing::warn!(%error, "a client failed the TLS handshake");
            }
        };
        stream = Box::new(tls.acceptor().accept(stream).await.inspect_err(refused)?);
    }
    let mut opening = [0; PREFACE.len()];
    stream.read_exact(&mut opening).await?;
    if opening == *PREFACE { Ok(stream) } else { Err("the client does not speak HTTP/2".into()) }
}

/// Answers a call on the spot. Only one that has to wait gets a task.
#[derive(Clone)]
struct Eager;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Eager {
    fn execute(&self, call: F) {
        let mut call = Box::pin(call);
        if call.as_mut().now_or_never().is_none() {
            tokio::spawn(call);
        }
    }
}

struct Wire {
    stream: BufWriter<Box<dyn Stream>>,
    /// What the handshake read, and hyper has yet to.
    unread: &'static [u8],
    just_read: bool,
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            return Pin::new(&mut self.unread).poll_read(cx, buffer);
        }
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
