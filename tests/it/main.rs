//! Every integration test, in one binary because linking is slow.
#![allow(clippy::unwrap_used)]

mod model;
mod support;
