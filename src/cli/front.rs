//! This binary, called as `kubectl`: it serves `port-forward` and hands all else to the real one.
//!
//! It must never pick another cluster or identity than kubectl would, so any doubt means handing over.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use clap::Parser;

use super::{Outcome, port_forward::PortForward};
use crate::{
    api::{CredentialQuery, Source},
    client::Client,
    kubeconfig::{IN_CLUSTER, Pod, default_paths, fingerprint},
    volume::Volume,
};

/// kubectl takes flags on either side of the verb.
#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
struct Kubectl {
    #[command(flatten)]
    forward: PortForward,
}

/// The `port-forward` that `arguments` ask for, if every one of them is understood.
pub fn parse(arguments: &[OsString]) -> Option<PortForward> {
    // Each flag that we know takes a value, so the verb is the first word that is neither.
    let mut verb = 1;
    while let Some(flag) = arguments.get(verb)?.to_str()?.strip_prefix('-') {
        let has_value = flag.contains('=') || (flag.len() > 1 && !flag.starts_with('-'));
        verb += if has_value { 1 } else { 2 };
    }
    if arguments[verb] != "port-forward" || arguments[..verb].iter().any(|word| word == "--" || word == "-") {
        return None;
    }
    // As `-n=$UNSET` expands. To kubectl that is the namespace "=", and not the default one.
    if arguments.iter().any(|word| word == "-n=") {
        return None;
    }
    Kubectl::try_parse_from(arguments[..verb].iter().chain(&arguments[verb + 1..])).ok().map(|it| it.forward)
}

pub(super) async fn run(arguments: &[OsString]) -> Outcome {
    if let Some(mut forward) = parse(arguments)
        && !kuberc_applies()
        && let Ok(volume) = Volume::locate(None)
        && is_served(&mut forward, &volume).await
    {
        return forward.forward(&volume).await;
    }
    let kubectl = next_kubectl().ok_or(
        "this kubectl is kubeporter's front, which serves only `port-forward` on the sidecar's kubeconfig; \
         put the real kubectl after it on PATH",
    )?;
    let error = Command::new(&kubectl).args(&arguments[1..]).exec();
    Err(format!("cannot run {kubectl:?}: {error}").into())
}

/// Whether the sidecar gives `forward` the meaning that kubectl would. Fills in what kubectl would assume in a pod.
pub(super) async fn is_served(forward: &mut PortForward, volume: &Volume) -> bool {
    let paths = forward.kubeconfig.clone().map_or_else(default_paths, |path| vec![path]);
    let present: Vec<_> = paths.iter().filter(|path| path.exists()).collect();
    let scope = &mut forward.scope;
    // A file named by the flag must exist. With no configuration at all, kubectl uses the pod's service account.
    let in_cluster = (forward.kubeconfig.is_none() || !present.is_empty())
        && present.iter().all(|path| *path == "/dev/null")
        && scope.context.as_deref().is_none_or(str::is_empty)
        && env::var_os("KUBERNETES_MASTER").is_none()
        && Pod::detect().is_some();
    if in_cluster {
        scope.context = Some(IN_CLUSTER.into());
    }

    let query = CredentialQuery { context: scope.context.clone(), ..CredentialQuery::default() };
    let client = Client::new(volume, Duration::ZERO);
    let asked =
        tokio::time::timeout(Duration::from_secs(5), client.get_json::<Source>("/v1/source", &query)).await;
    let Ok(Ok(source)) = asked else { return false };
    // In a pod, kubectl falls back on the pod's own namespace, whichever cluster the context names.
    let named = |namespace: &Option<String>| namespace.as_deref().is_some_and(|name| !name.is_empty());
    if !named(&scope.namespace) && (in_cluster || !named(&source.namespace)) {
        scope.namespace = Pod::detect().and_then(|pod| pod.kubectl_namespace());
    }
    if in_cluster || source.in_cluster {
        return in_cluster && source.in_cluster;
    }
    // On the source itself, kubectl would run a plugin with the caller's own cloud identity.
    let is_source = || !source.uses_plugin && source.files == fingerprint(&paths);
    matches!(present[..], [only] if is_published(only, volume)) || is_source()
}

/// Whether `path` is one of the published kubeconfigs, or an up-to-date copy of one.
fn is_published(path: &Path, volume: &Volume) -> bool {
    let size = |path: &Path| path.metadata().ok().filter(fs::Metadata::is_file).map(|file| file.len());
    [volume.kubeconfig(), volume.proxy_kubeconfig()].iter().any(|ours| {
        size(ours) == size(path)
            && matches!((fs::read(ours), size(path).map(|_| fs::read(path))), (Ok(a), Some(Ok(b))) if a == b)
    })
}

/// A kuberc file can give `port-forward` default flags, such as a context.
fn kuberc_applies() -> bool {
    let default = || Path::new(&env::var_os("HOME").unwrap_or_default()).join(".kube/kuberc");
    let path = env::var_os("KUBERC").filter(|path| !path.is_empty()).map_or_else(default, PathBuf::from);
    fs::read(path).is_ok_and(|bytes| encoding_rs::UTF_8.decode(&bytes).0.contains("port-forward"))
}

/// The first real kubectl after a front on `PATH`, or else the first anywhere on it.
fn next_kubectl() -> Option<PathBuf> {
    let ourselves = env::current_exe().ok();
    let is_front = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|real| real.ends_with("kubeporter") || Some(real) == ourselves)
    };
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let all: Vec<_> =
        env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join("kubectl")).filter(is_program).collect();
    let after_front = all.iter().position(is_front).map_or(0, |at| at + 1);
    all[after_front..].iter().chain(&all).find(|path| !is_front(path)).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn understood(line: &str) -> Option<(Option<String>, Option<String>)> {
        let arguments: Vec<OsString> =
            std::iter::once("kubectl").chain(line.split(' ')).map(Into::into).collect();
        parse(&arguments).map(|forward| (forward.scope.context, forward.scope.namespace))
    }

    #[test]
    fn flags_go_on_either_side_of_the_verb_and_the_last_wins() {
        for line in [
            "--context c -n ns --pod-running-timeout 1s --kubeconfig /k port-forward pod/p :22",
            "--context=c --namespace=ns --pod-running-timeout=1m0s port-forward p 1:22 80",
            "-nns port-forward --address 127.0.0.1,::1 svc/s --context c http",
            "--context old -n=old port-forward p 22 --context=c -n ns",
        ] {
            assert_eq!(understood(line), Some((Some("c".into()), Some("ns".into()))), "{line}");
        }
        assert_eq!(
            understood("--context port-forward port-forward p 22").unwrap().0.unwrap(),
            "port-forward"
        );
    }

    #[test]
    fn anything_else_is_left_to_kubectl() {
        for line in [
            "get pods",
            "-n port-forward get pods 22",
            "exec p -- port-forward p 22",
            "--as admin port-forward p 22",
            "port-forward p 22 --user other",
            "port-forward p 22 --server=https://other",
            "--insecure-skip-tls-verify x port-forward p 22",
            "port-forward --help",
            "port-forward p",
            "-n= port-forward p 22",
            "port-forward rollout/r 22",
            "--context",
        ] {
            assert_eq!(understood(line), None, "{line}");
        }
    }
}
