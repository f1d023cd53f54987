//! `/v1/contexts`, `/v1/source` and `/metrics`.

use http::Response;
use jiff::Timestamp;

use super::{
    Api,
    credentials::by_context,
    respond::{Answer, json, typed},
};
use crate::{
    api::{self, CredentialQuery},
    cluster::{Body, Context},
    metrics::METRICS,
};

impl Api {
    pub(super) fn list_contexts(&self) -> Response<Body> {
        let contexts = self.registry.contexts().unwrap_or_default();
        json(&api::Contexts {
            current_context: contexts.current.clone(),
            kubeconfig_error: self.registry.error(),
            contexts: contexts.iter().map(|context| describe(context)).collect(),
        })
    }

    pub(super) fn source(&self, query: &CredentialQuery) -> Answer {
        let contexts = self.registry.contexts()?;
        let context = contexts.named(by_context(query)?.context.as_deref())?;
        context.cluster()?;
        Ok(json(&api::Source {
            files: contexts.fingerprint.clone(),
            uses_plugin: context.plugin().is_some(),
            namespace: context.namespace.clone(),
            in_cluster: context.file.is_none(),
        }))
    }

    pub(super) fn metrics(&self) -> Response<Body> {
        let (contexts, now) = (self.registry.contexts().unwrap_or_default(), Timestamp::now());
        let expiries = contexts.iter().filter_map(|context| {
            let expires = context.cluster().ok()?.source.expiry_in_use()?;
            Some((context.name.as_str(), expires.duration_since(now).as_secs_f64()))
        });
        typed("application/openmetrics-text; version=1.0.0; charset=utf-8", METRICS.render(expiries))
    }
}

fn describe(context: &Context) -> api::Context {
    let cluster = context.cluster();
    let report = cluster.as_ref().map(|cluster| cluster.source.report());
    let (state, last_error) = match &report {
        Err(invalid) => ("invalid", Some(invalid.cause())),
        Ok(report) if report.ready => ("ready", report.error.as_ref().map(ToString::to_string)),
        Ok(report) => {
            report.error.as_ref().map_or(("idle", None), |error| ("failing", Some(error.to_string())))
        }
    };
    api::Context {
        name: context.name.clone(),
        ssh_name: context.ssh_name(),
        server: cluster.as_ref().ok().map(|cluster| cluster.access.server.to_string()),
        namespace: context.namespace().into(),
        plugin: context.plugin().map(Into::into),
        state: state.into(),
        expiration_timestamp: report.ok().and_then(|report| report.expires),
        last_error,
    }
}
