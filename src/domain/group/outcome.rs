//! Recording how reads, writes and operations turned out.

use std::time::{Duration, Instant};

use super::GroupState;
use super::plan::{Depth, Work, Write};
use super::timing::{LAG, backoff, poll_interval};
use crate::domain::fault::{Advice, Fault};
use crate::domain::observation::{Accepted, Operation, Progress};

/// Azure's longest recorded pause between polls is 61 s.
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(90);

/// An operation that Azure is carrying out for us.
pub struct Running {
    operation: Operation,
    work: Work,
    request_id: Option<String>,
    started: Instant,
    poll_at: Instant,
    /// When a poll last got an answer.
    heard: Instant,
}

impl GroupState {
    pub fn operations(&self) -> u32 {
        self.operations.len() as u32
    }

    pub fn is_building(&self) -> bool {
        self.operations.iter().any(|running| running.work == Work::Grow)
    }

    pub(super) fn is_removing(&self) -> bool {
        self.newest_removal().is_some()
    }

    pub(super) fn newest_removal(&self) -> Option<Instant> {
        self.operations
            .iter()
            .filter(|running| matches!(running.work, Work::Remove(_)))
            .map(|running| running.started)
            .max()
    }

    pub(super) fn next_poll(&self) -> Option<(Instant, &Operation)> {
        self.operations.iter().map(|running| (running.poll_at, &running.operation)).min_by_key(|(at, _)| *at)
    }

    /// The group has come to rest, so there is no point in waiting out a long Retry-After.
    pub(super) fn hasten_polls(&mut self, now: Instant) {
        self.operations.iter_mut().for_each(|running| running.poll_at = running.poll_at.min(now));
    }

    pub(super) fn read_succeeded(&mut self, now: Instant) {
        (self.last_read, self.read_failures) = (now, 0);
    }

    /// A read showed the past, or a group in motion where a steady one was needed.
    pub fn read_inconclusive(&mut self, now: Instant) {
        self.stirred = Some(now);
        self.refresh_after = Some(now + Duration::from_secs(2));
        self.read_after = [self.refresh_after; 3];
    }

    /// A read that only the view waited on. Nothing that was known is replaced.
    pub fn refresh_failed(&mut self, fault: &Fault, now: Instant) {
        self.read_failures += 1;
        let pause = match fault.advice {
            Advice::Wait(time) => time,
            _ => backoff(self.read_failures, LAG / 4, &mut self.rng),
        };
        self.refresh_after = Some(now + pause);
        // A wait for our own budget is no failure: the read is still wanted.
        self.stale &= fault.unsent && matches!(fault.advice, Advice::Wait(_));
        self.apply_verdict(now);
    }

    /// A read that a write waited on. The task tries again by itself.
    pub fn read_failed(&mut self, depth: Depth, fault: &Fault, now: Instant) {
        self.refresh_failed(fault, now);
        self.read_after[depth as usize..].fill(self.refresh_after);
        self.growth_blocked(fault, now);
        self.removal_blocked(fault);
        if depth == Depth::Steady {
            self.trim_refused(fault, now);
        }
    }

    pub fn written(&mut self, write: Write, result: Result<Accepted, Fault>, now: Instant) {
        let accepted = match (result, &write.work) {
            (Ok(accepted), _) => accepted,
            (Err(fault), Work::Grow) => return self.growth_refused(fault, now),
            (Err(fault), Work::Trim(_)) => return self.trim_refused(&fault, now),
            (Err(fault), work) => return self.ended(work, Err(fault), now),
        };
        match &write.work {
            Work::Grow => self.growth_accepted(now),
            Work::Trim(to) => self.trim_accepted(*to),
            Work::Remove(keys) => self.removal_accepted(keys),
            Work::Start(_) => {}
        }
        self.rivals.write_accepted();
        self.stirred = Some(now);
        if let Some(etag) = accepted.etag.filter(|etag| Some(etag) != self.summary.etag.as_ref()) {
            self.retire_etag(LAG, now);
            self.summary.etag = Some(etag);
        }
        let Some(operation) = accepted.operation else { return self.ended(&write.work, Ok(()), now) };
        let poll_at = now + poll_pause(accepted.retry_after, Duration::ZERO);
        let request_id = accepted.request_id;
        self.operations.push(Running { operation, work: write.work, request_id, started: now, poll_at, heard: now });
    }

    /// Returns the write's request id and its result, if the operation is over.
    pub fn polled(
        &mut self,
        operation: &Operation,
        answer: Result<Progress, Fault>,
        now: Instant,
    ) -> Option<(Option<String>, Result<(), Fault>)> {
        let at = self.operations.iter().position(|running| running.operation == *operation)?;
        let running = &mut self.operations[at];
        let age = now - running.started;
        let result = match answer {
            Ok(Progress::Ended(result)) => result,
            Ok(Progress::Running { retry_after }) => {
                (running.poll_at, running.heard) = (now + poll_pause(retry_after, age), now);
                return None;
            }
            // A failed poll says nothing of the operation. Reads will have to tell.
            Err(fault) if fault.is_lasting() || now >= running.heard + LAG * 2 => {
                Err(Fault { advice: Advice::Unsure, ..fault })
            }
            Err(fault) => {
                let pause = if let Advice::Wait(time) = fault.advice { time.min(LAG * 2) } else { poll_interval(age) };
                running.poll_at = now + pause;
                return None;
            }
        };
        let running = self.operations.remove(at);
        self.ended(&running.work, result.clone(), now);
        Some((running.request_id, result))
    }

    fn ended(&mut self, work: &Work, result: Result<(), Fault>, now: Instant) {
        (self.stale, self.stirred) = (true, Some(now));
        match (work, result) {
            (Work::Remove(keys), result) => self.removal_ended(keys, result, now),
            (Work::Start(keys), result) => self.start_ended(keys, result, now),
            // A newer write of ours pre-empted this one, and answers for its VMs.
            (Work::Grow, Err(fault)) if fault.advice == Advice::Unsure && self.is_building() => {}
            (Work::Grow, Err(fault)) if self.verdict.as_ref().is_none_or(|known| !known.is_lasting()) => {
                // Azure may have taken the capacity back.
                self.raised = None;
                self.verdict = Some(fault);
            }
            (Work::Grow | Work::Trim(_), _) => {}
        }
    }
}

fn poll_pause(retry_after: Option<Duration>, age: Duration) -> Duration {
    retry_after.map_or(poll_interval(age), |time| time.clamp(poll_interval(age), LONGEST_POLL_PAUSE))
}
