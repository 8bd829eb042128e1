//! Sends calls as the autoscaler's Go client does: each in one write, with a deadline and a ping.
//!
//! tonic's own channel takes three writes for a call, and would wake the server for each.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tonic::Status;
use tonic::body::Body;
use tower::util::BoxCloneService;

pub type Wire = BoxCloneService<Request<Body>, Response<Body>, h2::Error>;

pub async fn connect(address: &str) -> Option<Wire> {
    let stream = TcpStream::connect(address).await.ok()?;
    stream.set_nodelay(true).ok()?;
    let (sender, mut connection) = h2::client::handshake(stream).await.ok()?;
    let pings = Arc::new(Mutex::new(connection.ping_pong()?));
    tokio::spawn(connection);
    let origin = format!("http://{address}");
    Some(BoxCloneService::new(tower::service_fn(move |request: Request<Body>| {
        let (sender, pings, (mut head, body)) = (sender.clone(), pings.clone(), request.into_parts());
        head.uri = format!("{origin}{}", head.uri.path()).parse().unwrap();
        head.headers.insert("grpc-timeout", format!("{}u", fastrand::u32(59_999_950..60_000_000)).parse().unwrap());
        async move {
            let (message, mut pings) = (body.collect().await.unwrap().to_bytes(), pings.lock().await);
            let (reply, mut call) = sender.ready().await?.send_request(Request::from_parts(head, ()), false)?;
            call.send_data(message, true)?;
            let (_, reply) = tokio::try_join!(pings.ping(h2::Ping::opaque()), reply)?;
            let (head, mut body) = reply.into_parts();
            let mut frames: Vec<Frame<Bytes>> = Vec::new();
            while let Some(data) = body.data().await.transpose()? {
                body.flow_control().release_capacity(data.len())?;
                frames.push(Frame::data(data));
            }
            frames.extend(body.trailers().await?.map(Frame::trailers));
            let frames = stream::iter(frames.into_iter().map(Ok::<_, Status>));
            Ok(Response::from_parts(head, Body::new(StreamBody::new(frames))))
        }
    })))
}
