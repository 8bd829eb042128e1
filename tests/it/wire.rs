//! NodeGroupForNode has its own decoder, which must take whatever a client may send.

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;

use crate::support::*;

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// Sends the body in pieces of that size. Returns the group's id, or the status.
async fn ask(world: &World, body: &[u8], piece: usize) -> Result<String, Code> {
    let frames: Vec<_> =
        body.chunks(piece).map(|bytes| Ok::<_, tonic::Status>(Frame::data(Bytes::copy_from_slice(bytes)))).collect();
    let path = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/NodeGroupForNode";
    let request = http::Request::post(path).body(StreamBody::new(futures::stream::iter(frames))).unwrap();
    let (head, reply) = tower::ServiceExt::oneshot(world.rig.routes(), request).await.unwrap().into_parts();
    let reply = reply.collect().await.unwrap();
    match tonic::Status::from_header_map(reply.trailers().unwrap_or(&head.headers)).unwrap().code() {
        Code::Ok => Ok(NodeGroupForNodeResponse::decode(&reply.to_bytes()[5..]).unwrap().node_group.unwrap().id),
        code => Err(code),
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_may_come_in_pieces_and_a_broken_one_gets_an_error() {
    let world = World::new([Set::uniform("pool", 1)]).await;
    let mut node = world.node("pool", 0);
    node.labels.insert("kubernetes.io/os".into(), "linux".into());
    node.annotations.insert("node.alpha.kubernetes.io/ttl".into(), "0".into());
    let message = NodeGroupForNodeRequest { node: Some(node) }.encode_to_vec();
    let whole = framed(&message);
    for piece in [1, 3, whole.len()] {
        assert_eq!(ask(&world, &whole, piece).await.as_deref(), Ok("pool"));
    }
    let unknown_field = framed(&[&message[..], &[0x78, 1]].concat());
    assert_eq!(ask(&world, &unknown_field, 99).await.as_deref(), Ok("pool"));
    assert_eq!(ask(&world, &framed(&[]), 99).await.as_deref(), Ok(""));

    for cut in 0..whole.len() {
        assert_eq!(ask(&world, &whole[..cut], 99).await, Err(Code::Internal), "cut at {cut}");
    }
    assert_eq!(ask(&world, &[&[1], &whole[1..]].concat(), 99).await, Err(Code::Internal));
    assert_eq!(ask(&world, &framed(&[0xff; 20]), 99).await, Err(Code::Internal));
    assert_eq!(ask(&world, &framed(&vec![0; 5 << 20]), 1 << 14).await, Err(Code::OutOfRange));
    assert_has(&world.metrics().await, r#"count{method="NodeGroupForNode",code="OK"} 6"#);
}
