//! The Kubernetes API, which only warm pools use.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, DeleteParams, Preconditions};
use tokio::sync::OnceCell;

use crate::backend::Cluster;

/// The group's task waits for this call, and has Azure to attend to.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Connects on first use, with `KUBECONFIG` or the pod's service account.
#[derive(Default)]
pub struct Kubernetes(OnceCell<Api<Node>>);

impl Kubernetes {
    async fn remove(&self, name: &str, provider_id: &str) -> Result<(), kube::Error> {
        let nodes = self.0.get_or_try_init(|| async { kube::Client::try_default().await.map(Api::all) }).await?;
        let Some(node) = nodes.get_opt(name).await? else { return Ok(()) };
        // Another machine may have taken the name since we heard of it.
        let theirs = node.spec.and_then(|spec| spec.provider_id).unwrap_or_default();
        if !theirs.is_empty() && !theirs.eq_ignore_ascii_case(provider_id) {
            return Ok(());
        }
        let same_node = Preconditions { uid: node.metadata.uid, resource_version: None };
        match nodes.delete(name, &DeleteParams::default().preconditions(same_node)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => other.map(drop),
        }
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    async fn remove_node(&self, name: &str, provider_id: &str) -> Result<(), String> {
        if !crate::domain::id::is_plain_name(name) {
            return Err(format!("{name:?} is not the name of a Node"));
        }
        let fix = "warm pools need `get` and `delete` on nodes (the chart's warmPools.enabled)";
        match tokio::time::timeout(TIMEOUT, self.remove(name, provider_id)).await {
            Ok(result) => result.map_err(|error| format!("{error}; {fix}")),
            Err(_) => Err("the Kubernetes API did not answer in time".into()),
        }
    }
}
