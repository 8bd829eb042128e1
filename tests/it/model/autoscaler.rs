//! A client that treats the answers as the cluster-autoscaler does.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::History;
use crate::support::*;

const INSTANCE_CACHE: Duration = Duration::from_secs(120);
/// Shorter than the defaults, so that they come up within a history.
const PROVISION_TIME: Duration = Duration::from_secs(240);
const UNREADY_TIME: Duration = Duration::from_secs(180);

/// What the autoscaler remembers of a group.
#[derive(Default)]
pub struct Memory {
    cache: Option<(Instant, Vec<Instance>)>,
    /// When the open scale-up began.
    scale_up: Option<Instant>,
    /// Since when an instance has had no Node, a Node has been unready, or the size has been wrong.
    unregistered: BTreeMap<String, Instant>,
    unready: BTreeMap<String, Instant>,
    wrong_size: Option<((usize, i32), Instant)>,
}

impl History {
    /// A failed call or a restart of the server can end the loop at any point.
    pub(super) async fn autoscaler_loop(&mut self, busy: bool) -> Option<()> {
        // The controller that removes Nodes is often late.
        if !busy || self.rng.u8(..3) == 0 {
            self.world.nodes.prune();
        }
        self.world.nodes.register();
        self.maybe_trouble().await;
        self.world.refresh().await.ok()?;
        let offered = self.world.groups().await;
        let (nodes, mut members) = (self.world.nodes.list(), BTreeMap::<String, Vec<ExternalGrpcNode>>::new());
        for node in &nodes {
            members.entry(self.world.group_of(node).await).or_default().push(node.clone());
        }
        self.note_nodes(&nodes);
        for group in &offered {
            self.check_view(&group.id, &nodes).await;
        }
        for group in offered {
            let members = members.remove(&group.id).unwrap_or_default();
            self.clean_up(&group.id, &nodes, &members).await?;
            if busy {
                self.scale(&group, members).await?;
            }
        }
        Some(())
    }

    fn remembered(&mut self, id: &str) -> &mut Memory {
        self.memory.get_mut(id).unwrap()
    }

    async fn clean_up(&mut self, id: &str, nodes: &[ExternalGrpcNode], members: &[ExternalGrpcNode]) -> Option<()> {
        let target = self.world.try_target(id).await.ok()?;
        let memory = &self.memory[id];
        let instances = match &memory.cache {
            Some((at, cached)) if at.elapsed() < INSTANCE_CACHE && memory.scale_up.is_none() => cached.clone(),
            _ => self.remembered_now(id).await,
        };
        let up: Vec<String> = self.world.vms(id).into_iter().filter(Vm::is_up).map(|vm| vm.host).collect();
        let memory = self.remembered(id);
        let without_node = |instance: &&Instance| {
            state(instance) != InstanceState::InstanceDeleting
                && nodes.iter().all(|node| node.provider_id != instance.id)
        };
        let unregistered =
            overdue(&mut memory.unregistered, instances.iter().filter(without_node).map(|one| &one.id), PROVISION_TIME);
        let unready = overdue(
            &mut memory.unready,
            members.iter().map(|node| &node.name).filter(|name| !up.contains(name)),
            UNREADY_TIME,
        );
        let sizes = (members.len(), target - memory.unregistered.len() as i32);
        let timed_out =
            memory.scale_up.take_if(|at| members.len() as i32 >= target || at.elapsed() > PROVISION_TIME).is_some();
        let wrong_since = memory.wrong_size.filter(|(before, _)| *before == sizes).map_or(Instant::now(), |(_, at)| at);
        memory.wrong_size = ((sizes.0 as i32) < sizes.1).then_some((sizes, wrong_since));
        let fix_size = memory.wrong_size.is_some() && wrong_since.elapsed() > PROVISION_TIME;

        let restarted = self.maybe_trouble().await;
        let failed: Vec<String> =
            instances.iter().filter(|one| error(one).is_some()).map(|one| one.id.clone()).collect();
        // On the strength of an old list, or of an id that it cannot match, it may pick on any instance.
        let mistaken = self.rng.choice(&instances).filter(|_| !self.mild && self.rng.f64() < self.storm / 4.0);
        let mistaken = mistaken.map(|one| one.id.clone()).into_iter().collect();
        for ids in [unregistered, failed, mistaken].into_iter().filter(|ids| !ids.is_empty()) {
            self.delete(id, ids.iter().map(|id| fake(id)).collect(), nodes, restarted).await;
            *self.remembered(id) = Memory { cache: None, scale_up: None, ..std::mem::take(self.remembered(id)) };
        }
        // From 1.36, a scale-up that times out is taken back too.
        let missing = target - members.len() as i32;
        if missing > 0 && (fix_size || timed_out || (!self.mild && self.rng.f64() < self.storm / 4.0)) {
            self.trace(|| format!("decrease {id} by {missing}"));
            self.books.get_mut(id).unwrap().note_giving_up();
            self.world.decrease(id, -missing).await.ok()?;
        }
        for node in members.iter().filter(|node| unready.contains(&node.name)) {
            self.delete(id, vec![node.clone()], nodes, restarted).await;
        }
        Some(())
    }

    async fn remembered_now(&mut self, id: &str) -> Vec<Instance> {
        let instances = self.world.instances(id).await;
        self.remembered(id).cache = Some((Instant::now(), instances.clone()));
        instances
    }

    async fn scale(&mut self, group: &NodeGroup, mut members: Vec<ExternalGrpcNode>) -> Option<()> {
        self.maybe_trouble().await;
        let id = &group.id;
        let target = self.world.try_target(id).await.ok()?;
        let max = group.max_size.min(super::LARGEST);
        match self.rng.u8(..12) {
            0 | 1 if target < max => {
                let delta = self.rng.i32(1..=3).min(max - target);
                let result = self.world.increase(id, delta).await;
                self.trace(|| format!("increase {id} from {target} by {delta}: {result:?}"));
                result.ok()?;
                assert_eq!(self.world.target(id).await, target + delta, "the new target does not show at once");
                self.books.get_mut(id).unwrap().note_increase(delta);
                self.remembered(id).scale_up = Some(Instant::now());
            }
            2 => {
                self.rng.shuffle(&mut members);
                members.truncate(self.rng.usize(1..=3));
                self.note_named(id, &members);
                let results =
                    join_all(members.iter().map(|node| self.world.delete(id, std::slice::from_ref(node)))).await;
                let names: Vec<&String> = members.iter().map(|node| &node.name).collect();
                self.trace(|| format!("drain {names:?}: {results:?}"));
            }
            _ => {}
        }
        Some(())
    }

    async fn delete(&mut self, id: &str, doomed: Vec<ExternalGrpcNode>, nodes: &[ExternalGrpcNode], restarted: bool) {
        for node in doomed.iter().filter(|node| !restarted && node.name.starts_with("azscale:")) {
            assert_eq!(self.world.group_of(node).await, id, "a placeholder lost its group");
        }
        let guarded = self.running_with_node(id, &doomed, nodes).await;
        self.note_named(id, &doomed);
        self.books.get_mut(id).unwrap().note_giving_up();
        let result = self.world.delete(id, &doomed).await;
        let names: Vec<_> = doomed.iter().map(|node| short(&node.name)).collect();
        self.trace(|| format!("clean up {id} {names:?}: {result:?}"));
        assert!(result.is_err() || guarded.is_empty(), "{guarded:?} have Nodes, and may be deleted with no drain");
    }
}

pub fn short(id: &str) -> &str {
    let id = id.strip_prefix("azscale://placeholder/").map_or(id, |rest| &rest[16..rest.find('/').unwrap()]);
    id.rsplit('/').next().unwrap()
}

/// Keeps the times of `current`, and returns those that have lasted for `limit`.
fn overdue<'a>(
    since: &mut BTreeMap<String, Instant>,
    current: impl Iterator<Item = &'a String>,
    limit: Duration,
) -> Vec<String> {
    *since = current.map(|name| (name.clone(), since.get(name).copied().unwrap_or_else(Instant::now))).collect();
    since.iter().filter(|(_, at)| at.elapsed() > limit).map(|(name, _)| name.clone()).collect()
}
