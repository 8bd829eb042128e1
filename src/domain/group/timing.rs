//! Every wait in a group's life, with its reason.

use std::time::Duration;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A VM's state is acted on, unasked, only after this long: reads can lag behind Azure.
pub const SETTLE: Duration = secs(15);
/// The longest that a read is suspected of lagging, or a VM of being listed late.
pub const LAG: Duration = secs(60);
/// The autoscaler deletes nodes in parallel, one to a call. This gathers them into one batch.
pub const BATCH: Duration = Duration::from_millis(250);
/// A few tries and minutes: well inside the autoscaler's 15 minutes for a node to arrive.
pub const RETRY_TRIES: u32 = 6;
pub const RETRY_TIME: Duration = secs(300);
/// Growth waits this long, or twice as long, for deletes to end, since they leave capacity ambiguous.
pub const GROWTH_PATIENCE: Duration = secs(120);
/// A delete waits this long at most for the one before it, which Azure may not let it overlap.
pub const DELETE_PATIENCE: Duration = secs(60);
/// The autoscaler may use a drained node again after five minutes. We give up well before.
pub const DELETE_EXPIRY: Duration = secs(180);
/// Growth waits for the delete of a failed VM that it replaces, so that is given up sooner.
pub const REPLACE_EXPIRY: Duration = DELETE_PATIENCE.saturating_add(SETTLE);
/// Calm needed before a trim: short where an operation said that the VMs failed, else long.
pub const TRIM_AFTER_FAILURE: Duration = secs(20);
pub const TRIM_AFTER_SILENCE: Duration = secs(120);
/// After a lasting refusal of something that nobody is waiting for.
pub const LONG_PAUSE: Duration = secs(600);
/// How often to look at a group that somebody else keeps busy, while work waits for it.
pub const LOOK_AGAIN: Duration = secs(5);
/// The autoscaler can ask to delete a Node 20 minutes after its VM went.
pub const REMEMBER_GONE: Duration = secs(1800);
/// A transition that has shown no change for this long is stuck, and is read less often.
pub const STUCK: Duration = secs(1200);
pub const STUCK_READS: Duration = secs(120);
/// Members at rest are read again after one to two of these.
pub const MEMBER_AGE: Duration = secs(3600);
/// An eviction that deallocates moves neither capacity nor ETag, so only age reveals it.
pub const SPOT_MEMBER_AGE: Duration = secs(300);

/// The pause after `failures` failures in a row: 1.5 to 3 s at first, doubling up to `limit`.
pub fn backoff(failures: u32, limit: Duration, rng: &mut fastrand::Rng) -> Duration {
    let full = (secs(3) * (1 << failures.saturating_sub(1).min(10))).min(limit);
    full.mul_f64(0.5 + rng.f64() / 2.0)
}

/// The pause between polls when Azure names none. Its budget is 15 a minute, 45 at once.
pub fn poll_interval(age: Duration) -> Duration {
    match age.as_secs() {
        0..4 => secs(1),
        4..30 => secs(2),
        30..600 => secs(5),
        _ => secs(15),
    }
}
