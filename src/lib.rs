//! An Azure cloud provider for the Kubernetes cluster-autoscaler.
#![allow(dead_code)]
mod azure;
mod backend;
mod config;
mod domain;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
