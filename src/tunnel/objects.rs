//! The few facts about a pod, service or workload that decide where a tunnel goes.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, ObjectMeta},
    util::intstr::IntOrString,
};
use kube::core::{DynamicObject, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::target::Port;

/// An object of any target kind, cut down so that watching many costs little.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub name: String,
    pub uid: Option<String>,
    pub created: Option<jiff::Timestamp>,
    pub terminating: bool,
    /// The label selector of its pods.
    pub selector: Option<String>,
    pub headless: bool,
    /// What controls it, as `KIND/NAME`.
    pub controller: Option<String>,
    /// A service's ports, or those of a pod's containers. Only TCP can be forwarded.
    pub ports: Vec<DeclaredPort>,
    pub phase: String,
    pub ready: bool,
    /// A job that will start no more pods.
    pub finished: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclaredPort {
    name: Option<String>,
    #[serde(alias = "containerPort")]
    pub port: u16,
    pub target_port: Option<IntOrString>,
    protocol: Option<String>,
}

impl From<DynamicObject> for Object {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let (spec, status) = (&data["spec"], &data["status"]);
        let sidecars =
            items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
        let ports = (std::iter::once(spec).chain(items(&spec["containers"])).chain(sidecars))
            .flat_map(|owner| items(&owner["ports"]))
            .filter_map(|port| DeclaredPort::deserialize(port).ok())
            .filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
        let holds = |condition: &str| {
            items(&status["conditions"]).any(|it| it["type"] == condition && it["status"] == "True")
        };
        Self {
            controller: controller(&metadata),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid,
            created: metadata.creation_timestamp.map(|time| time.0),
            terminating: metadata.deletion_timestamp.is_some(),
            selector: selector(&spec["selector"]),
            headless: spec["clusterIP"] == "None",
            ports: ports.collect(),
            phase: status["phase"].as_str().unwrap_or_default().into(),
            ready: holds("Ready"),
            finished: holds("Complete") || holds("Failed"),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn controller(object: &ObjectMeta) -> Option<String> {
    let controller = object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    Some(format!("{}/{}", controller.kind.to_lowercase(), controller.name))
}

/// A service has plain labels, and a workload has `matchLabels` and `matchExpressions`.
fn selector(value: &Value) -> Option<String> {
    let selector = match BTreeMap::deserialize(value) {
        Ok(labels) => LabelSelector { match_labels: Some(labels), match_expressions: None },
        Err(_) => LabelSelector::deserialize(value).ok()?,
    };
    // An empty selector would match every pod of the namespace.
    Selector::try_from(selector).ok().map(|selector| selector.to_string()).filter(|text| !text.is_empty())
}

impl Object {
    pub fn port(&self, wanted: &Port) -> Option<&DeclaredPort> {
        self.ports.iter().find(|declared| match wanted {
            Port::Number(number) => declared.port == *number,
            Port::Name(name) => declared.name.as_ref() == Some(name),
        })
    }

    pub fn describe_ports(&self) -> String {
        let described = self.ports.iter().map(|DeclaredPort { name, port, .. }| match name {
            Some(name) => format!("{port} ({name})"),
            None => port.to_string(),
        });
        described.reduce(|list, port| format!("{list}, {port}")).unwrap_or("none".into())
    }
}
