//! What the groups share: the pods, the users, and a sidecar at some distance from the cluster.

use std::cell::OnceCell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::aws::Aws;
use crate::support::{Cluster, Kubeconfig, Namespace, Relay, Run, Sidecar, eventually, free_port};

/// The added round trips, in milliseconds.
pub const ROUND_TRIPS: [u64; 3] = [0, 10, FAR];
/// The round trip at which the targets hold.
pub const FAR: u64 = 50;
pub const POD: &str = "pod-0";

/// The context with a static token, which is the current one.
pub const STATIC: &str = "static";
/// The context whose user runs `aws eks get-token`.
pub const EKS: &str = "eks";
/// The context whose user is refused SPDY, so that its tunnels travel in WebSocket.
pub const WEBSOCKET: &str = "websocket";

pub struct Stage {
    pub cluster: Cluster,
    pub namespace: Namespace,
    pub aws: Aws,
    quick: bool,
    websocket_user: Value,
    pods: OnceCell<Vec<String>>,
}

impl Stage {
    pub fn new(quick: bool) -> Self {
        let cluster = Cluster::main();
        let namespace = cluster.namespace();
        namespace.start_boxes(&[POD]);
        let (aws, websocket_user) = (Aws::new(&cluster), websocket_user(&namespace));
        Self { cluster, namespace, aws, quick, websocket_user, pods: OnceCell::new() }
    }

    /// `full`, or `quick` in a quick run.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    pub fn rounds(&self, full: usize) -> usize {
        self.size(full, 1)
    }

    /// Twenty running pods, of which [`POD`] is the first.
    pub fn pods(&self) -> &[String] {
        self.pods.get_or_init(|| {
            let pods: Vec<_> = (0..self.size(20, 3)).map(|index| format!("pod-{index}")).collect();
            self.namespace.start_boxes(&pods.iter().map(String::as_str).collect::<Vec<_>>());
            pods
        })
    }

    /// A new sidecar, `round_trip` milliseconds from the API server. At zero there is no relay at all.
    pub fn site(&self, round_trip: u64) -> Site<'_> {
        self.site_with_forward(round_trip, None)
    }

    /// The same, with a standing forward to a port of [`POD`].
    pub fn site_with_forward(&self, round_trip: u64, port: Option<u16>) -> Site<'_> {
        let round_trip = Duration::from_millis(round_trip);
        let relay = (!round_trip.is_zero()).then(|| Relay::new(&self.cluster));
        let entry = relay.as_ref().map_or(self.cluster.entry(), |relay| {
            relay.delay(round_trip);
            relay.entry(&self.cluster)
        });
        let users = [
            (STATIC, self.cluster.token_user()),
            (EKS, self.aws.user()),
            (WEBSOCKET, self.websocket_user.clone()),
        ];
        let config = users.into_iter().fold(Kubeconfig::new(), |config, (name, user)| {
            config.context(name, entry.clone(), user).namespace(&self.namespace.name)
        });
        let standing_port = free_port();
        let sidecar = Sidecar::builder()
            .kubeconfig(&config)
            .args([self.aws.allow_flag(), format!("--proxy-port={}", free_port())])
            .args(port.map(|port| format!("--forward=listen={standing_port},target={POD},port={port}")))
            .start();
        Site { stage: self, sidecar, standing_port, round_trip, _relay: relay }
    }
}

/// An upgrade to SPDY is a `create` and one to WebSocket a `get`. Granting only `get` forces the second
/// transport as a gateway would, and puts nothing in the path of the bytes.
fn websocket_user(namespace: &Namespace) -> Value {
    let kubectl = |line: &str| namespace.kubectl().args(line.split(' ')).run();
    let account = format!("{}:default", namespace.name);
    kubectl("create role websocket --verb=get,list,watch --resource=pods,pods/portforward").ok();
    kubectl(&format!("create rolebinding websocket --role=websocket --serviceaccount={account}")).ok();
    let may = |verb| {
        kubectl(&format!(
            "auth can-i {verb} pods --subresource=portforward --as=system:serviceaccount:{account}"
        ))
    };
    eventually("the role to apply", || may("get").text() == "yes");
    assert_eq!(may("create").text(), "no");
    json!({"token": kubectl("create token default").ok()})
}

/// A sidecar, and the kubeconfig that it shares with the peers.
pub struct Site<'a> {
    pub stage: &'a Stage,
    pub sidecar: Sidecar,
    pub standing_port: u16,
    round_trip: Duration,
    _relay: Option<Relay>,
}

impl Site<'_> {
    /// The real kubectl, straight to the cluster.
    pub fn kubectl(&self) -> Command {
        self.kubectl_with(&self.sidecar.source())
    }

    /// The real kubectl, through the sidecar's proxy.
    pub fn proxied_kubectl(&self) -> Command {
        self.kubectl_with(&self.sidecar.dir().join("kubeconfig-proxy"))
    }

    pub fn kubectl_with(&self, kubeconfig: &Path) -> Command {
        self.stage.cluster.kubectl_with(kubeconfig)
    }

    /// Lets one contender's closing traffic end before the next is timed.
    pub fn settle(&self) {
        std::thread::sleep(self.round_trip * 3 / 2 + Duration::from_millis(10));
    }
}
