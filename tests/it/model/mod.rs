//! Seeded histories: an autoscaler, an Azure that misbehaves, and the real server between them.
//!
//! `MODEL_HISTORIES` says how many to run, and `MODEL_SEED` where to start. A single one is traced.

mod autoscaler;
mod promises;
mod trouble;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::support::*;
use autoscaler::Memory;
use promises::Books;

const STEPS: u32 = 40;
const LARGEST: i32 = 10;
/// Far above the time that it takes to clean up after any history.
const SETTLING: Duration = Duration::from_secs(3600);
/// Longer than the longest pause before a write.
const STILLNESS: Duration = Duration::from_secs(720);

struct History {
    world: World,
    rng: fastrand::Rng,
    groups: Vec<String>,
    memory: BTreeMap<String, Memory>,
    books: BTreeMap<String, Books>,
    /// Only faults that pass, and no other writer: every VM that is asked for must come, and no more.
    mild: bool,
    /// The chance of trouble between any two calls.
    storm: f64,
    began: Instant,
    traced: bool,
}

#[test]
fn the_promises_hold_in_seeded_histories() {
    let setting = |name: &str, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (setting("MODEL_SEED", 0), setting("MODEL_HISTORIES", 300));
    let (mut failed, mut fired) = (Vec::new(), 0);
    for seed in first..first + count {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(play(seed, count == 1)))) {
            Ok(faults) => fired += faults,
            Err(_) => {
                eprintln!("^ replay it with MODEL_SEED={seed} MODEL_HISTORIES=1");
                failed.push(seed);
            }
        }
    }
    println!("{count} histories from seed {first}; {fired} faults fired");
    assert!(failed.is_empty(), "{} histories broke a promise; their seeds: {failed:?}", failed.len());
    assert!(count == 1 || fired > count, "the faults did not fire");
}

/// Returns how many faults fired.
async fn play(seed: u64, traced: bool) -> u64 {
    // The server draws its jitter from this thread's generator.
    fastrand::seed(seed);
    if traced {
        logs::capture();
    }
    let mut history = History::new(seed, traced).await;
    for _ in 0..STEPS {
        history.autoscaler_loop(true).await;
        let pause = if history.rng.u8(..12) == 0 { 20_000..150_000 } else { 200..10_000 };
        let pause = history.rng.u64(pause);
        history.pass(Duration::from_millis(pause)).await;
    }
    history.calm_down();

    let (calmed, mut since, mut writes) = (Instant::now(), Instant::now(), 0u64);
    while since.elapsed() < STILLNESS {
        history.autoscaler_loop(false).await;
        let (difference, now_writes) =
            (history.difference().await, Call::WRITES.map(|call| history.world.count(call)).iter().sum());
        if difference.is_some() || now_writes != writes {
            (since, writes) = (Instant::now(), now_writes);
            assert!(calmed.elapsed() < SETTLING, "it never settles: {difference:?}\n{}", history.world.rig.status());
        }
        history.pass(secs(if since.elapsed() < secs(60) { 20 } else { 120 })).await;
    }
    history.check_totals();
    history.world.fired()
}

impl History {
    async fn new(seed: u64, traced: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let (mild, aks) = (rng.u8(..4) == 0, rng.u8(..3) == 0);
        let mut sets = Vec::new();
        for name in ["one", "two"].into_iter().take(rng.usize(1..=2)) {
            let mut set = set_of(KINDS[usize::from(aks) * 2 + rng.usize(..2)], name, rng.u32(..5));
            set.spot = [None, None, Some(Eviction::Delete), Some(Eviction::Deallocate)][rng.usize(..4)];
            set.overprovision = set.kind == Kind::Uniform && rng.u8(..5) == 0;
            if !aks && rng.u8(..3) == 0 {
                set = set.tag("azscale-warm-pool", "3");
            }
            sets.push(set);
        }
        if sets[0].kind == Kind::AksVms && rng.bool() {
            sets.truncate(1);
            sets.push(Set::new(Kind::AksVms, "one/Standard_D2s_v5", rng.u32(..3)));
        }
        let groups: Vec<String> = sets.iter().map(|set| set.name.clone()).collect();
        let books = sets.iter().map(|set| (set.name.clone(), Books::new(set.capacity))).collect();
        let sim = Sim::new(sets);
        trouble::choose_azure(&mut sim.cloud(), &mut rng, mild);
        // A pool's PUT holds every size's count, and only the ETag keeps it from undoing a delete.
        sim.cloud().quirks.quiet_etag &= !groups.iter().any(|group| group.ends_with("D2s_v5"));
        // Deletes that expire can push a group past its maximum, and then growth is rightly dropped.
        let max = if mild { 99 } else { LARGEST };
        let flags: Vec<String> = groups.iter().map(|name| format!("--nodes=0:{max}:{name}")).collect();
        let flags: Vec<&str> = flags.iter().map(String::as_str).chain(["--prices-url=off"]).collect();
        let world = World::silent(&sim, &flags, &[]).await;
        *world.nodes.kubelet.lock() = trouble::choose_kubelet(&mut rng, mild);
        let memory = groups.iter().map(|name| (name.clone(), Memory::default())).collect();
        let storm = [0.03, 0.1, 0.25][rng.usize(..3)];
        let history = Self { world, rng, groups, memory, books, mild, storm, began: Instant::now(), traced };
        history.trace(|| {
            let cloud = sim.cloud();
            let sets: Vec<_> =
                cloud.sets.values().map(|set| (set.kind, set.spot, set.overprovision, &set.tags)).collect();
            format!(
                "mild {mild}, {sets:?}, {:?}, boot {:?}, listed after {:?}",
                cloud.quirks, cloud.boot_time, cloud.listing_delay
            )
        });
        history
    }

    async fn pass(&mut self, time: Duration) {
        tokio::time::sleep(time).await;
        self.check_removals();
    }

    fn trace(&self, what: impl FnOnce() -> String) {
        if self.traced {
            print!("{}", logs::text());
            logs::capture();
            let what = what();
            let cloud = self.world.cloud();
            let vm = |vm: &Vm| format!("{}:{:?}/{:?}", vm.handle, vm.state, vm.power);
            let sets = cloud
                .sets
                .values()
                .map(|set| format!("{} [{}]", set.capacity, set.vms.iter().map(vm).collect::<Vec<_>>().join(" ")));
            let azure = sets.collect::<Vec<_>>().join(" ").replace(":Succeeded/Running", "");
            println!("{:7.1} {what}  | Azure: {azure}", self.began.elapsed().as_secs_f64());
        }
    }
}
