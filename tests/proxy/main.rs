//! The API proxy, as the real kubectl and the real Python client meet it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod fixture;
mod kubectl;
mod limits;
mod python;
mod resending;
mod shutdown;
mod streaming;
