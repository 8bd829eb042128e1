//! One call, from its HTTP/2 stream to [`Front`] and back.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tokio::time::timeout;
use tonic::Status;
use tower::BoxError;

use super::{Front, shortcut};

/// For a call to arrive whole and be answered.
pub const CALL_TIME: Duration = Duration::from_secs(4);

/// Answers a call on the spot. Only one that has to wait gets a task.
pub fn begin(front: &Arc<Front>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let mut request = request.map(|stream| Received { stream, peeked: None });
    if shortcut::suits(&request)
        && let Some(reply) = request.body_mut().whole().and_then(|bytes| front.look_up(bytes))
    {
        return note(send_at_once(&mut respond, reply).map_err(Into::into));
    }
    let mut call = Box::pin(answer(front.clone(), request, respond).map(note));
    if call.as_mut().now_or_never().is_none() {
        tokio::spawn(call);
    }
}

fn note(result: Result<(), BoxError>) {
    if let Err(error) = result {
        tracing::debug!(%error, "a reply was not sent");
    }
}

fn send_at_once(respond: &mut SendResponse<Bytes>, reply: Bytes) -> Result<(), h2::Error> {
    let mut stream = respond.send_response(shortcut::head(), false)?;
    stream.send_data(reply, false)?;
    stream.send_trailers(shortcut::trailers())
}

async fn answer(
    front: Arc<Front>,
    request: Request<Received>,
    mut respond: SendResponse<Bytes>,
) -> Result<(), BoxError> {
    let response = unless_reset(|cx| respond.poll_reset(cx), timeout(CALL_TIME, front.answer(request))).await?;
    let late = |_| Status::deadline_exceeded("the request took too long").into_http();
    let (head, mut body) = response.unwrap_or_else(late).into_parts();
    let empty = body.is_end_stream();
    let mut stream = respond.send_response(Response::from_parts(head, ()), empty)?;
    if empty {
        return Ok(());
    }
    while let Some(frame) = unless_reset(|cx| stream.poll_reset(cx), body.frame()).await? {
        match frame?.into_data() {
            Ok(data) => send_when_read(&mut stream, data).await?,
            Err(last) => return Ok(stream.send_trailers(last.into_trailers().unwrap_or_default())?),
        }
    }
    Ok(stream.send_data(Bytes::new(), true)?)
}

/// Drops the work when the client gives up on the call.
async fn unless_reset<T>(
    reset: impl FnMut(&mut Context<'_>) -> Poll<Result<Reason, h2::Error>>,
    work: impl Future<Output = T>,
) -> Result<T, h2::Error> {
    tokio::select! {
        biased;
        reason = poll_fn(reset) => Err(reason?.into()),
        done = work => Ok(done),
    }
}

/// h2 would buffer without limit for a client that asks and never reads.
async fn send_when_read(stream: &mut SendStream<Bytes>, data: Bytes) -> Result<(), BoxError> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or("the client gave up on the call")??;
    }
    Ok(stream.send_data(data, false)?)
}

/// A request's body.
struct Received {
    stream: RecvStream,
    peeked: Option<Result<Bytes, h2::Error>>,
}

impl Received {
    /// All of it, if it came in one frame with the headers. It can still be read afterwards.
    fn whole(&mut self) -> Option<&Bytes> {
        self.peeked = poll_fn(|cx| self.poll_data(cx)).now_or_never().flatten();
        self.peeked.as_ref()?.as_ref().ok().filter(|_| self.stream.is_end_stream())
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, h2::Error>>> {
        let data = ready!(self.stream.poll_data(cx));
        Poll::Ready(data.map(|data| {
            let data = data?;
            self.stream.flow_control().release_capacity(data.len())?;
            Ok(data)
        }))
    }
}

impl Body for Received {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let peeked = self.peeked.take().map(|data| Poll::Ready(Some(data)));
        peeked.unwrap_or_else(|| self.poll_data(cx)).map_ok(Frame::data)
    }
}
