//! The measurements, in groups that can run alone.

mod api;
mod credentials;
mod crowd;
mod latency;
mod lifecycle;
mod ssh;
mod throughput;

use crate::{report::Report, stage::Stage};

type Group = fn(&Stage, &mut Report);

/// `crowd` is last, because the cluster is busy for a while after it.
pub const GROUPS: [(&str, Group); 13] = [
    ("open", latency::open),
    ("exchange", latency::exchange),
    ("ssh", ssh::login),
    ("rsync", ssh::rsync),
    ("throughput", throughput::run),
    ("credential", credentials::processes),
    ("token", credentials::token_route),
    ("kubectl", api::kubectl),
    ("requests", api::requests),
    ("start", lifecycle::start_and_reload),
    ("idle", lifecycle::idle),
    ("burst", crowd::burst),
    ("crowd", crowd::crowd),
];
