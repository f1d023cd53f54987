//! Where tunnels may go. RBAC can limit namespaces but not ports.

use std::{ops::RangeInclusive, str::FromStr};

use super::Error;

/// The allow-lists. An empty one allows everything.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The namespaces.
    pub namespaces: Vec<String>,
    /// The ports, as the pod sees them.
    pub ports: Vec<PortRange>,
}

/// `PORT` or `FIRST-LAST`.
#[derive(Clone, Debug)]
pub struct PortRange(RangeInclusive<u16>);

impl FromStr for PortRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self(first..=last)),
            _ => Err("write PORT or FIRST-LAST"),
        }
    }
}

impl Policy {
    pub(super) fn check_namespace(&self, namespace: &str) -> Result<(), Error> {
        if self.namespaces.is_empty() || self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Ok(());
        }
        Err(Error::NotAllowed(format!(
            "tunnels to the namespace {namespace} are not allowed; start the sidecar with --allow-namespace {namespace}"
        )))
    }

    pub(super) fn check_port(&self, port: u16) -> Result<(), Error> {
        if self.ports.is_empty() || self.ports.iter().any(|allowed| allowed.0.contains(&port)) {
            return Ok(());
        }
        Err(Error::NotAllowed(format!(
            "tunnels to port {port} are not allowed; start the sidecar with --allow-port {port}"
        )))
    }
}
