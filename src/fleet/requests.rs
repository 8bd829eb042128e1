//! The autoscaler's writes, from the ids it sends to entries in a group's ledger.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::group::Group;
use super::refresh::PATIENCE;
use super::{Fleet, now};
use crate::domain::group::{Doomed, Link, Refusal};
use crate::domain::id::{Identity, NodeRef};

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("there is no group {0:?}; `azscale status` lists the groups, and why any is left out")]
    UnknownGroup(String),
    #[error("{node:?} is not a member of {group}")]
    NotMember { node: String, group: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Asking again may help.
    #[error("{0}")]
    Unavailable(String),
    /// We lack the facts, and the autoscaler can do without.
    #[error("{0}")]
    Unknowable(String),
}

impl Fleet {
    pub fn increase(&self, id: &str, delta: u32) -> Result<(), RequestError> {
        let group = self.shared.loaded(id)?;
        group.lock().state.increase(delta, now())?;
        group.wake.notify_one();
        Ok(())
    }

    pub async fn decrease(&self, id: &str, count: u32) -> Result<(), RequestError> {
        let group = self.shared.loaded(id)?;
        let before = group.lock().state.target();
        reread(&group).await;
        let mut inner = group.lock();
        // What the read took off the target is part of what the autoscaler asked to be rid of.
        let fallen = before.saturating_sub(inner.state.target());
        inner.state.decrease(count.saturating_sub(fallen), now());
        group.wake.notify_one();
        Ok(())
    }

    pub async fn delete(&self, id: &str, nodes: &[NodeRef]) -> Result<(), RequestError> {
        let group = self.shared.loaded(id)?;
        let doomed: Vec<Doomed> = nodes.iter().map(|node| self.resolve(&group, node)).collect::<Result<_, _>>()?;
        let unlisted =
            |node: &Doomed| matches!(node, Doomed::Vm { key, .. } if self.shared.index.lock().owner(key).is_none());
        let reread_first = doomed.iter().any(unlisted);
        if reread_first && !reread(&group).await {
            let text = format!("a VM of the request is not known in {id}, and Azure cannot be asked about it now");
            return Err(RequestError::Unavailable(text));
        }
        let record = || group.lock().state.delete(&doomed, now());
        let mut result = record();
        // Protection may have been lifted since the last read: that does not show in a list of sets.
        if matches!(result, Err(Refusal::Protected(_))) && !reread_first && reread(&group).await {
            result = record();
        }
        group.wake.notify_one();
        Ok(result?)
    }

    fn resolve(&self, group: &Arc<Group>, node: &NodeRef) -> Result<Doomed, RequestError> {
        let ours = |other: &Arc<Group>| Arc::ptr_eq(other, group);
        let key = match node.identity() {
            Identity::Placeholder { group: id } if id == group.id => {
                return Ok(Doomed::Placeholder(node.provider_id.clone()));
            }
            Identity::Vm(key) => {
                let index = self.shared.index.lock();
                index.owner(&key).or_else(|| index.namesake(&key)).filter(ours).map(|_| key)
            }
            Identity::Hostname => {
                let spelled = group.lock().state.spelled(&node.provider_id).cloned();
                let by_host = || self.shared.match_by_host(node, Link::Hostname).filter(|(_, other)| ours(other));
                spelled.or_else(|| (!node.fake).then(by_host)?.map(|(key, _)| key))
            }
            Identity::Placeholder { .. } | Identity::Foreign => None,
        };
        key.map(|key| Doomed::Vm { key, fake: node.fake }).ok_or_else(|| {
            let name = if node.provider_id.is_empty() { &node.name } else { &node.provider_id };
            RequestError::NotMember { node: name.chars().take(400).collect(), group: group.id.clone() }
        })
    }

    /// Waits until Azure has been sent all that was accepted. Returns the groups where it has not.
    pub async fn drain(&self, limit: Duration) -> Vec<String> {
        let groups = self.shared.all();
        let results = join_all(groups.iter().map(|group| timeout(limit, group.drained()))).await;
        groups.iter().zip(results).filter(|(_, result)| result.is_err()).map(|(group, _)| group.id.clone()).collect()
    }
}

/// Returns whether the members were read in time.
async fn reread(group: &Group) -> bool {
    let asked = now();
    group.want_read();
    timeout(PATIENCE, group.caught_up()).await.is_ok() && group.lock().read_began >= Some(asked)
}
