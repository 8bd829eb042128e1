//! A short way through for NodeGroupForNode, which is nearly every call in a large cluster.
//!
//! It skips the router, tonic's buffers and the Node's labels. A call that is not one plain
//! message goes on to tonic, which has the errors for it.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::Frame;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tower::{BoxError, ServiceExt};

use super::MESSAGE_LIMIT;
use super::service::{FAKE_NODE, Provider, node_ref_from};
use crate::domain::id::NodeRef;

const PATH: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/NodeGroupForNode";
/// Each gRPC message follows a flag for compression and four bytes of length.
const PREFIX: usize = 5;

/// NodeGroupForNodeRequest, with only the fields that are read.
#[derive(Message)]
struct Question {
    #[prost(message, optional, tag = "1")]
    node: Option<Node>,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    provider_id: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
}

#[derive(Message)]
struct Annotation {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
}

/// Answers every call to the gRPC port.
pub struct Front {
    pub(super) provider: Arc<Provider>,
    pub(super) routes: Routes,
}

impl Front {
    pub async fn answer<B>(&self, request: Request<B>) -> Response<Body>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        if !suits(&request) {
            return self.route(request.map(Body::new)).await;
        }
        let (parts, body) = request.into_parts();
        let bytes = match Limited::new(body, PREFIX + MESSAGE_LIMIT).collect().await {
            Ok(collected) => collected.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Status::out_of_range(format!("the request is larger than {MESSAGE_LIMIT} bytes")).into_http();
            }
            Err(error) => return Status::from_error(error).into_http(),
        };
        let Some(reply) = self.look_up(&bytes) else {
            return self.route(Request::from_parts(parts, Body::new(Full::new(bytes)))).await;
        };
        let frames = [Frame::data(reply), Frame::trailers(trailers())].map(Ok::<_, Infallible>);
        head().map(|()| Body::new(StreamBody::new(futures::stream::iter(frames))))
    }

    /// From the body of a call that [`suits`] to that of its reply. `None` leaves the call to tonic.
    pub(super) fn look_up(&self, bytes: &Bytes) -> Option<Bytes> {
        Some(encode(&self.provider.group_for_node(Some(decode(bytes)?))))
    }

    async fn route(&self, request: Request<Body>) -> Response<Body> {
        // Boxed, so that the short way does not carry this future's weight.
        let Ok(response) = Box::pin(self.routes.clone().oneshot(request)).await;
        response
    }
}

pub(super) fn suits<B>(request: &Request<B>) -> bool {
    request.uri().path() == PATH && request.method() == Method::POST
}

fn decode(bytes: &Bytes) -> Option<NodeRef> {
    let ([compressed, length @ ..], message) = bytes.split_first_chunk::<PREFIX>()?;
    (*compressed == 0 && u32::from_be_bytes(*length) as usize == message.len()).then_some(())?;
    let Node { provider_id, name, annotations } = Question::decode(bytes.slice(PREFIX..)).ok()?.node?;
    Some(node_ref_from(provider_id, name, annotations.iter().any(|annotation| annotation.key == FAKE_NODE)))
}

fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    // A Vec grows, so this cannot run out of room.
    let _ = message.encode(&mut bytes);
    bytes.into()
}

pub(super) fn head() -> Response<()> {
    let mut response = Response::new(());
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

pub(super) fn trailers() -> HeaderMap {
    HeaderMap::from_iter([(Status::GRPC_STATUS, const { HeaderValue::from_static("0") })])
}
