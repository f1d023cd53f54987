//! `status` and `plugins`.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Outcome,
    output::{Format, notes, table},
    serve::CatalogFlags,
};
use crate::{api, client::Client, volume::Volume};

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    contexts: api::Contexts,
    tunnels: Vec<api::Tunnel>,
}

pub async fn print(volume: &Volume, format: Format) -> Outcome {
    let client = Client::new(volume, Duration::ZERO);
    let api::Tunnels { mut tunnels } = client.get_json("/v1/tunnels", &()).await?;
    tunnels.retain(|tunnel| tunnel.end.is_none());
    let status = Status { contexts: client.get_json("/v1/contexts", &()).await?, tunnels };
    format.print(&status, || contexts_table(&status.contexts) + "\n" + &tunnels_table(&status.tunnels))
}

/// The time from now to `moment`, such as `13m 58s`.
pub fn time_to(moment: Timestamp) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(moment.duration_since(Timestamp::now()).as_secs()))
}

fn contexts_table(api::Contexts { current_context, kubeconfig_error, contexts }: &api::Contexts) -> String {
    let rows = contexts.iter().map(|it| {
        let current = if current_context.as_ref() == Some(&it.name) { " *" } else { "" };
        [
            format!("{}{current}", it.name),
            it.server.clone().unwrap_or_default(),
            it.namespace.clone(),
            it.plugin.clone().unwrap_or_default(),
            it.state.clone(),
            it.expiration_timestamp.map(time_to).unwrap_or_default(),
        ]
    });
    let errors =
        contexts.iter().filter_map(|it| Some(format!("context {:?}: {}", it.name, it.last_error.as_ref()?)));
    table(["CONTEXT", "SERVER", "NAMESPACE", "PLUGIN", "STATE", "EXPIRES IN"], rows)
        + &notes(kubeconfig_error.iter().cloned().chain(errors))
}

fn tunnels_table(tunnels: &[api::Tunnel]) -> String {
    if tunnels.is_empty() {
        return "No open tunnels.\n".into();
    }
    let rows = tunnels.iter().map(|it| {
        [
            it.id.clone(),
            it.uid.map(|uid| uid.to_string()).unwrap_or_default(),
            it.context.clone(),
            format!("{}/{}:{}", it.namespace, it.pod, it.port),
            it.bytes_up.to_string(),
            it.bytes_down.to_string(),
            time_to(it.opened),
        ]
    });
    table(["TUNNEL", "UID", "CONTEXT", "POD", "BYTES UP", "BYTES DOWN", "OPENED"], rows)
}

#[derive(Args)]
pub struct Plugins {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    catalog: CatalogFlags,
}

impl Plugins {
    pub fn run(self) -> Outcome {
        let plugins = self.catalog.load()?.list();
        let rows = plugins.iter().map(|it| {
            let installed = it.installed.as_ref().map_or("no".into(), |path| path.display().to_string());
            [it.name.clone(), it.provider.clone(), it.command.clone(), installed]
        });
        self.format.print(&plugins, || table(["PLUGIN", "PROVIDER", "COMMAND", "INSTALLED"], rows))
    }
}
