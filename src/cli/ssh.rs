//! `ssh-config`, and the host names that it introduces: `POD.NAMESPACE.CONTEXT.kubeporter`.

use std::time::Duration;

use super::{Outcome, output::print};
use crate::{
    api::{Contexts, TunnelQuery},
    client::{self, Client},
    text::{is_dns_label, one_line},
    volume::Volume,
};

const SUFFIX: &str = ".kubeporter";

pub async fn print_config(volume: &Volume) -> Outcome {
    let Contexts { contexts, .. } = Client::new(volume, Duration::ZERO).get_json("/v1/contexts", &()).await?;
    let binary = volume.binary();
    let binary = binary.to_str().filter(|path| !path.contains(char::is_control));
    let binary = shlex::try_quote(binary.ok_or("the path in --dir cannot be written in an ssh config")?)?
        .replace('%', "%%");
    let examples: String = (contexts.iter())
        .map(|it| {
            format!("# POD.{}.{}{SUFFIX} is a pod of {:?}\n", one_line(&it.namespace), it.ssh_name, it.name)
        })
        .collect();
    // ssh hands the command to a shell, so a host name that could end the quotes must not match.
    print(format!(
        "{examples}\
         Host *{SUFFIX} \"!*'*\"\n  \
           ProxyCommand {binary} connect --ssh-host -- '%h' %p\n  \
           StrictHostKeyChecking accept-new\n"
    ))
}

/// Turns a query whose target is a host name into one for the pod that it names.
pub async fn read_host(query: &mut TunnelQuery, client: &Client) -> Result<(), client::Error> {
    let host = query.target.to_ascii_lowercase();
    // A pod's name may hold dots, and the other two parts may not.
    let parts: Vec<_> = host.strip_suffix(SUFFIX).unwrap_or_default().rsplitn(3, '.').collect();
    let [ssh_name, namespace, pod] = parts[..] else {
        return Err(client::Error::Refused(format!(
            "{host:?} is not of the form POD.NAMESPACE.CONTEXT{SUFFIX}"
        )));
    };
    let context = if is_dns_label(ssh_name) {
        ssh_name.into()
    } else {
        let Contexts { contexts, .. } = client.get_json("/v1/contexts", &()).await?;
        let found =
            contexts.into_iter().find(|context| context.ssh_name == ssh_name).map(|context| context.name);
        found.ok_or_else(|| {
            client::Error::Refused(format!(
                "no context has the ssh name {ssh_name:?}; `kubeporter ssh-config` lists them"
            ))
        })?
    };
    (query.context, query.namespace, query.target) =
        (Some(context), Some(namespace.into()), format!("pod/{pod}"));
    Ok(())
}
