//! The only module that knows protobuf: the autoscaler's service, and the server that carries it.

mod call;
pub mod connection;
mod objects;
mod options;
pub mod server;
mod service;
mod shortcut;
pub mod tls;

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tonic::service::Routes;

use crate::fleet::Fleet;
use proto::cloud_provider_server::CloudProviderServer;
pub use shortcut::Front;

#[allow(missing_docs, clippy::enum_variant_names)]
pub mod proto {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

/// The client's own limit for replies. A DeleteNodes call for 1,000 real Nodes is half of it.
const MESSAGE_LIMIT: usize = 4 << 20;
const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The provider, health and reflection services.
pub async fn services(fleet: Arc<Fleet>, registry: &mut Registry) -> Result<Front, tonic_reflection::server::Error> {
    let provider = Arc::new(service::Provider::new(fleet, registry));
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<CloudProviderServer<service::Provider>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(CloudProviderServer::from_arc(provider.clone()).max_decoding_message_size(MESSAGE_LIMIT))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(Front { provider, routes: routes.prepare() })
}
