//! From a target and a port to one pod and one port number.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Error,
    directory::{Directory, Objects, Query},
    objects::Object,
    target::{Kind, Port, Target},
};
use crate::{
    api::{End, Reason, TunnelQuery},
    cluster::Cluster,
    text::{duration, is_dns_label, is_object_name},
};

/// kubectl's default.
const POD_RUNNING_TIMEOUT: Duration = Duration::from_secs(60);

/// A caller's query, checked.
pub struct Request {
    pub namespace: String,
    pub target: Target,
    pub port: Port,
    patience: Duration,
}

impl Request {
    pub fn parse(query: &TunnelQuery, default_namespace: &str) -> Result<Self, Error> {
        let namespace =
            query.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(default_namespace);
        if !is_dns_label(namespace) {
            return Err(Error::Invalid(format!(
                "{namespace:?} is not a valid namespace; names hold a-z, 0-9 and `-`"
            )));
        }
        let patience = query.pod_running_timeout.as_deref().map_or(Ok(POD_RUNNING_TIMEOUT), duration);
        Ok(Self {
            namespace: namespace.into(),
            target: query.target.parse().map_err(Error::Invalid)?,
            port: query.port.parse().map_err(Error::Invalid)?,
            patience: patience.map_err(Error::Invalid)?,
        })
    }
}

pub struct Resolved {
    pub pod: String,
    /// Unknown to a role that may not read pods.
    pub uid: Option<String>,
    pub port: u16,
    pub requested_port: u16,
    found_by: Query,
}

#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    pub directory: &'a Directory,
    pub cluster: &'a Arc<Cluster>,
    pub request: &'a Request,
}

impl Resolver<'_> {
    /// Resolves, waiting for a pod that is starting. Only the server's own word is taken for a failure.
    pub async fn await_pod(self, mut fresh: bool) -> Result<Resolved, Error> {
        let deadline = Instant::now() + self.request.patience;
        let mut pause = Duration::from_millis(50);
        loop {
            match self.resolve(fresh).await {
                Err(Error::NotReady(why)) if Instant::now() >= deadline && fresh => {
                    let waited = self.request.patience;
                    return Err(Error::NotReady(format!("{why}, after {waited:?} (--pod-running-timeout)")));
                }
                Err(Error::NotReady(_)) if fresh => {
                    sleep_until(deadline.min(Instant::now() + pause)).await;
                    pause = (pause * 2).min(Duration::from_millis(500));
                }
                Err(Error::NotReady(_) | Error::NotFound(_) | Error::Finished(_)) if !fresh => fresh = true,
                Err(Error::Refused { code: StatusCode::FORBIDDEN, .. }) if !fresh => fresh = true,
                result => return result,
            }
        }
    }

    async fn find(self, query: &Query, fresh: bool) -> Result<Objects, Error> {
        self.directory.find(self.cluster, &self.request.namespace, query, fresh).await
    }

    async fn resolve(self, fresh: bool) -> Result<Resolved, Error> {
        let Request { namespace, target, port, .. } = self.request;
        let named = Query::Named(target.kind, target.name.clone());
        let objects = match (self.find(&named, fresh).await, target.kind, port) {
            (Err(Error::Refused { code: StatusCode::FORBIDDEN, .. }), Kind::Pod, &Port::Number(port)) => {
                let pod = target.name.clone();
                return Ok(Resolved { pod, uid: None, port, requested_port: port, found_by: named });
            }
            (found, ..) => found?,
        };
        let object = objects.get(&target.name).ok_or_else(|| {
            Error::NotFound(format!(
                "{target} not found in the namespace {namespace}; check the name and the namespace"
            ))
        })?;
        if target.kind == Kind::Pod {
            return reach(running(object)?, port, None, named);
        }

        if object.finished {
            return Err(Error::Finished(format!("{target} has ended; start it again")));
        }
        let selector = object.selector.clone();
        let selector = selector
            .ok_or_else(|| Error::Invalid(format!("{target} has no selector; name a pod instead")))?;
        let service_port = (target.kind == Kind::Service).then(|| service_port(object, port)).transpose()?;
        let labelled = Query::PodsLabelled(selector);
        let pods = self.find(&labelled, fresh).await?;
        let pod = self.own_pod(&pods, fresh).await?;
        match service_port {
            Some((requested, port)) => reach(pod, &port, Some(requested), labelled),
            None => reach(pod, port, None, labelled),
        }
    }

    /// The best of the target's own among the `pods` that it selects.
    async fn own_pod(self, pods: &Objects, fresh: bool) -> Result<&Object, Error> {
        let target = &self.request.target;
        let owners = match target.kind {
            Kind::Service => return best(pods.values(), target),
            Kind::Deployment => self.own_replica_sets(pods, fresh).await?,
            _ => vec![target.to_string()],
        };
        // Selectors overlap, as a canary's or a migration job's often does.
        best(
            pods.values().filter(|pod| pod.controller.as_ref().is_some_and(|it| owners.contains(it))),
            target,
        )
    }

    /// Those controllers of the running `pods` that belong to the deployment.
    async fn own_replica_sets(self, pods: &Objects, fresh: bool) -> Result<Vec<String>, Error> {
        let running = pods.values().filter(|pod| pod.phase == "Running");
        let controllers: BTreeSet<_> = running.filter_map(|pod| pod.controller.as_ref()).collect();
        let if_own = controllers.into_iter().map(|controller| async move {
            let Some(name) = controller.strip_prefix("replicaset/") else { return Ok(None) };
            Ok::<_, Error>(self.owns_replica_set(name, fresh).await?.then(|| controller.clone()))
        });
        Ok(try_join_all(if_own).await?.into_iter().flatten().collect())
    }

    async fn owns_replica_set(self, name: &str, fresh: bool) -> Result<bool, Error> {
        let deployment = &self.request.target;
        match self.find(&Query::Named(Kind::ReplicaSet, name.into()), fresh).await {
            Ok(found) => Ok(found.values().any(|set| set.controller == Some(deployment.to_string()))),
            // Unless it was adopted, a set is named after its deployment and a hash.
            Err(Error::Refused { code: StatusCode::FORBIDDEN, .. }) => {
                Ok(name.rsplit_once('-').is_some_and(|(stem, _)| stem == deployment.name))
            }
            Err(error) => Err(error),
        }
    }
}

fn running(pod: &Object) -> Result<&Object, Error> {
    let Object { name, phase, .. } = pod;
    match phase.as_str() {
        "Running" => Ok(pod),
        "Succeeded" | "Failed" => {
            Err(Error::Finished(format!("pod/{name} has ended ({phase}); start it again")))
        }
        _ => Err(Error::NotReady(format!(
            "pod/{name} is {phase}, not Running; see `kubectl describe pod {name}`"
        ))),
    }
}

/// The oldest Ready pod, so that the choice, and its warm links, last.
fn best<'a>(pods: impl Iterator<Item = &'a Object> + Clone, target: &Target) -> Result<&'a Object, Error> {
    let live = pods.filter(|pod| pod.phase == "Running" && !pod.terminating && is_object_name(&pod.name));
    live.clone().filter(|pod| pod.ready).min_by_key(|pod| pod.created).ok_or_else(|| {
        Error::NotReady(match { live }.next() {
            Some(pod) => {
                format!("{target} has no Ready pod; to reach one that is not, name it: pod/{}", pod.name)
            }
            None => format!("{target} has no running pod; see `kubectl describe {target}`"),
        })
    })
}

/// The service's own number for `port`, and the pods' port behind it.
fn service_port(service: &Object, port: &Port) -> Result<(u16, Port), Error> {
    let declared = service.port(port).ok_or_else(|| no_such_port("service", service, port))?;
    let behind = match &declared.target_port {
        // Clients of a headless service dial pods directly, so kubectl does not map its ports.
        _ if service.headless => None,
        Some(IntOrString::String(name)) => Some(Port::Name(name.clone())),
        Some(IntOrString::Int(number)) => {
            u16::try_from(*number).ok().filter(|number| *number > 0).map(Port::Number)
        }
        None => None,
    };
    Ok((declared.port, behind.unwrap_or(Port::Number(declared.port))))
}

fn reach(pod: &Object, port: &Port, requested: Option<u16>, found_by: Query) -> Result<Resolved, Error> {
    let port = match port {
        Port::Number(number) => *number,
        Port::Name(_) => pod.port(port).ok_or_else(|| no_such_port("pod", pod, port))?.port,
    };
    Ok(Resolved {
        pod: pod.name.clone(),
        uid: pod.uid.clone(),
        port,
        requested_port: requested.unwrap_or(port),
        found_by,
    })
}

fn no_such_port(kind: &str, object: &Object, port: &Port) -> Error {
    Error::NotFound(format!(
        "{kind}/{} has no TCP port {port}; it declares {}",
        object.name,
        object.describe_ports()
    ))
}

impl Resolved {
    /// The kernel closes a killed program's sockets just as the program would have, so the API must say which it was.
    pub async fn unless_pod_gone(&self, end: End, resolver: Resolver<'_>) -> End {
        if self.uid.is_none() || !matches!(end.reason, Reason::PodClosed | Reason::PodReset) {
            return end;
        }
        let is_there =
            |pods: &Objects| pods.get(&self.pod).is_some_and(|pod| pod.uid == self.uid && !pod.terminating);
        let gone = async {
            // A pod can also leave a selector's results by losing a label, so its name has the last word.
            let by_name = Query::Named(Kind::Pod, self.pod.clone());
            Ok::<_, Error>(
                !is_there(&resolver.find(&self.found_by, false).await?)
                    && !is_there(&resolver.find(&by_name, false).await?),
            )
        };
        match timeout(Duration::from_secs(2), Box::pin(gone)).await {
            Ok(Ok(true)) => {
                End::new(Reason::PodGone, format!("pod/{} was deleted while the tunnel was open", self.pod))
            }
            _ => end,
        }
    }
}
