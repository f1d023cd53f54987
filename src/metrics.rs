//! Prometheus metrics. Every label comes from a fixed set or from the kubeconfig, never from a caller.

use std::sync::{LazyLock, atomic::AtomicU64};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Fixed = [(&'static str, &'static str); 1];

/// The process's metrics.
pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// Every metric; `new` says what each one means.
#[allow(missing_docs)]
pub struct Metrics {
    registry: Registry,
    credential_expiry: Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>,
    tasks: Gauge,
    pub plugin_runs: Family<[(&'static str, String); 2], Counter>,
    pub reloads: Family<Fixed, Counter>,
    pub kubeconfig_ok: Gauge,
    pub tunnels_open: Gauge,
    pub tunnels: Family<Fixed, Counter>,
    pub tunnel_bytes: Family<Fixed, Counter>,
    pub tunnel_open_seconds: Histogram,
    pub pool_takes: Family<Fixed, Counter>,
    pub proxy_requests: Family<Fixed, Counter>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("kubeporter");
        let all = &mut registry;
        let tunnel_open_seconds = Histogram::new(exponential_buckets(0.001, 2.0, 15));
        all.register(
            "tunnel_open_seconds",
            "Time from a request to the node's reply",
            tunnel_open_seconds.clone(),
        );
        Self {
            credential_expiry: add(all, "credential_expiry_seconds", "Time left on each credential in use"),
            tasks: add(all, "tasks", "Live asynchronous tasks"),
            plugin_runs: add(all, "plugin_runs", "Exec plugin runs"),
            reloads: add(all, "reloads", "Kubeconfig loads"),
            kubeconfig_ok: add(all, "kubeconfig_ok", "1 if the kubeconfig on disk is the one in service"),
            tunnels_open: add(all, "tunnels_open", "Tunnels open now"),
            tunnels: add(all, "tunnels", "Tunnels ended"),
            tunnel_bytes: add(all, "tunnel_bytes", "Bytes carried by tunnels"),
            pool_takes: add(all, "pool_takes", "Opens that found a warm link, or did not"),
            proxy_requests: add(all, "proxy_requests", "Requests through the API proxy"),
            tunnel_open_seconds,
            registry,
        }
    }

    /// The OpenMetrics text, given the seconds left on each context's credential.
    pub fn render<'a>(&self, expiries: impl Iterator<Item = (&'a str, f64)>) -> String {
        self.credential_expiry.clear();
        for (context, seconds) in expiries {
            self.credential_expiry.get_or_create(&[("context", context.into())]).set(seconds);
        }
        self.tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a String cannot fail");
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_context_name_stays_inside_its_label() {
        let text = Metrics::new().render([("a\"} 1\nb\\", 5.0)].into_iter());
        assert!(text.contains(r#"kubeporter_credential_expiry_seconds{context="a\"} 1\nb\\"} 5"#), "{text}");
    }
}
