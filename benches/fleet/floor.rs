//! For scale: a plain hyper server that answers every call with nothing.

use std::convert::Infallible;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tonic::Status;

/// Serves one connection.
pub async fn serve(address: &str) {
    let (stream, _) = tokio::net::TcpListener::bind(address).await.unwrap().accept().await.unwrap();
    stream.set_nodelay(true).unwrap();
    let service = hyper::service::service_fn(async |request: Request<Incoming>| {
        request.into_body().collect().await.unwrap();
        let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
        let frames = [Frame::data(Bytes::from_static(&[0; 5])), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
        let head = Response::builder().header(header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
        head.body(StreamBody::new(futures::stream::iter(frames)))
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    tokio::spawn(builder.auto_date_header(false).serve_connection(TokioIo::new(stream), service)).await.unwrap().ok();
}
