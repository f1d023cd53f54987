//! Exec plugins: which may run, with what, and running them.
//!
//! A kubeconfig is input, not a script. [`Catalog::resolve`] turns its `exec` stanza into an
//! [`Invocation`] or refuses it, and [`Runner::run`] runs nothing but an `Invocation`.

mod catalog;
mod entry;
mod home;
mod invocation;
mod mounted;
mod process;
mod program;
mod redact;
mod refusal;
mod reply;
mod runner;
mod stanza;
mod vet;
mod withhold;

pub use catalog::{Catalog, CatalogError, Listing};
pub use invocation::Invocation;
pub use refusal::Refusal;
pub use reply::Reply;
pub use runner::{RunError, Runner};
pub use stanza::Stanza;
