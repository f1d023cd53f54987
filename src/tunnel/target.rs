//! What callers name: a target and a port. Both end up in URLs, so both are checked here.

use std::{fmt, str::FromStr};

use kube::core::{ApiResource, GroupVersionKind};

use crate::text::is_object_name;

/// The kinds that lead to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Service,
    ReplicationController,
    Deployment,
    StatefulSet,
    ReplicaSet,
    DaemonSet,
    Job,
}

/// Each kind, with its API group and its short name.
const KINDS: [(Kind, &str, &str); 8] = [
    (Kind::Pod, "", "po"),
    (Kind::Service, "", "svc"),
    (Kind::ReplicationController, "", "rc"),
    (Kind::Deployment, "apps", "deploy"),
    (Kind::StatefulSet, "apps", "sts"),
    (Kind::ReplicaSet, "apps", "rs"),
    (Kind::DaemonSet, "apps", "ds"),
    (Kind::Job, "batch", "job"),
];

impl Kind {
    pub fn resource(self) -> ApiResource {
        let group = KINDS.iter().find(|(kind, ..)| *kind == self).map_or("", |(_, group, _)| group);
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &format!("{self:?}")))
    }

    /// `deploy`, `Deployment`, `deployments.apps` and `deployment.v1.apps` are all one kind.
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (name, qualifier) = text.split_once('.').unwrap_or((&text, ""));
        let group = qualifier.strip_prefix("v1.").unwrap_or(qualifier);
        let found = KINDS.iter().find(|(kind, its_group, short)| {
            (group.is_empty() || group == *its_group)
                && (name == *short || name.strip_suffix('s').unwrap_or(name) == kind.to_string())
        });
        found.map(|(kind, ..)| *kind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

/// A pod's name, or `KIND/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub(super) kind: Kind,
    pub(super) name: String,
}

impl Target {
    pub(super) fn pod(&self) -> Option<&str> {
        (self.kind == Kind::Pod).then_some(&self.name)
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        let kind = Kind::parse(kind).ok_or_else(|| {
            let kinds = KINDS.map(|(kind, ..)| kind.to_string()).join(", ");
            format!("cannot forward to a {kind:?}; write KIND/NAME with one of {kinds}")
        })?;
        if !is_object_name(name) {
            return Err(format!("{name:?} is not a valid {kind} name; names hold a-z, 0-9, `-` and `.`"));
        }
        Ok(Self { kind, name: name.into() })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// A port of a target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    /// From 1 to 65535.
    Number(u16),
    /// The name of a container's port, or of a service's.
    Name(String),
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            _ if crate::text::is_dns_label(text) && text.contains(char::is_alphabetic) => {
                Ok(Self::Name(text.into()))
            }
            _ => Err(format!("{text:?} is not a port; write a number from 1 to 65535, or a port's name")),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_that_kubectl_takes() {
        for (text, meaning) in [
            ("web-0", "pod/web-0"),
            ("po/a.b", "pod/a.b"),
            ("Pods/a", "pod/a"),
            ("svc/a", "service/a"),
            ("deployment.apps/a", "deployment/a"),
            ("deployments.v1.apps/a", "deployment/a"),
            ("sts/a", "statefulset/a"),
            ("rs/a", "replicaset/a"),
            ("jobs.batch/a", "job/a"),
        ] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), meaning);
        }
        for text in ["", "pod/", "/a", "pod/a/b", "pod/..", "a?watch=1", "secret/a", "service.knative.dev/a"]
        {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }

    #[test]
    fn ports() {
        assert_eq!("22".parse(), Ok(Port::Number(22)));
        assert_eq!("http-2".parse(), Ok(Port::Name("http-2".into())));
        for text in ["", "0", "65536", "-1", "1-2", "a b", "22\r\n"] {
            assert!(text.parse::<Port>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn an_accepted_name_is_one_plain_path_segment(text in "(pod/|svc/)?[a-c0-9./%?#, =-]{0,8}|\\PC{0,12}") {
            if let Ok(target) = text.parse::<Target>() {
                prop_assert!(target.name.starts_with(|c: char| c.is_ascii_alphanumeric()));
                prop_assert!(!target.name.contains(['/', '%', '?', '#', ',', ' ', '=']));
                prop_assert_eq!(target.to_string().parse(), Ok(target));
            }
        }
    }
}
