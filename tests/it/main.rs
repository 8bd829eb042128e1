//! Every integration test, in one binary because linking is slow.
#![allow(clippy::unwrap_used)]

mod aks;
mod backends;
mod basics;
mod failures;
mod model;
mod support;
