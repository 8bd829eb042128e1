//! Scale sets with AKS VirtualMachines pools beside them, as the in-tree provider allows.

use async_trait::async_trait;

use super::aks::Aks;
use super::scale_sets::ScaleSets;
use crate::backend::{Backend, Listed, Urgency};
use crate::domain::fault::Fault;
use crate::domain::model::Kind;
use crate::domain::observation::{Accepted, Change, Member, Operation, Progress, Summary};

pub struct Mixed {
    pub sets: ScaleSets,
    pub pools: Aks,
    pub vm_pools: Vec<String>,
}

impl Mixed {
    fn of(&self, group: &Summary) -> &dyn Backend {
        if group.model.kind == Kind::AksVirtualMachines { &self.pools } else { &self.sets }
    }
}

#[async_trait]
impl Backend for Mixed {
    fn scope(&self) -> String {
        format!("{} and {}", self.sets.scope(), self.pools.scope())
    }

    async fn list(&self) -> Result<Vec<Listed>, Fault> {
        let (sets, pools) = tokio::join!(biased; self.sets.list(), self.pools.list());
        let mut all = sets?;
        match pools {
            Ok(pools) => all.extend(pools.into_iter().filter(|pool| pool.name.contains('/'))),
            // The sets go on without the pools.
            Err(fault) => all.extend(self.vm_pools.iter().map(|name| Listed {
                name: name.clone(),
                tags: Default::default(),
                summary: Err(fault.clone()),
            })),
        }
        Ok(all)
    }

    async fn read(&self, group: &Summary, urgency: Urgency) -> Result<Summary, Fault> {
        self.of(group).read(group, urgency).await
    }

    async fn members(&self, group: &Summary, urgency: Urgency) -> Result<Vec<Member>, Fault> {
        self.of(group).members(group, urgency).await
    }

    async fn write(&self, group: &Summary, change: &Change) -> Result<Accepted, Fault> {
        self.of(group).write(group, change).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Progress, Fault> {
        self.sets.poll(operation).await
    }

    async fn missing_permissions(&self, group: &Summary, warm: bool) -> Result<Vec<String>, Fault> {
        self.of(group).missing_permissions(group, warm).await
    }
}
