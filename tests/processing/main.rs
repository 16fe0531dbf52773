//! Interceptors, selectors and `flumix test`.

#![cfg(all(feature = "cli", feature = "java-regex"))]
#![allow(clippy::unwrap_used)]

mod exec;
mod faults;
mod recipes;
mod recorded;
mod selectors;
mod steps;
#[path = "../support/mod.rs"]
mod support;
mod times;
