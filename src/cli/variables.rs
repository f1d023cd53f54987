//! `KUBEPORTER_*` variables as charts and YAML write them: empty, padded, or with a separator after the last item.

use std::env;

use clap::{Arg, Command};

/// Left empty, each of these could mean that nothing is allowed, or that anything is.
const RESTRICTIONS: [&str; 4] = [
    "KUBEPORTER_ALLOW_SERVER",
    "KUBEPORTER_ALLOW_NAMESPACE",
    "KUBEPORTER_ALLOW_PORT",
    "KUBEPORTER_ALLOW_UID",
];

/// `command`, taking each untidy variable for its tidy form, and an empty one for unset.
pub fn tidied(command: Command) -> Command {
    command.mut_subcommands(|subcommand| subcommand.mut_args(tidy))
}

fn tidy(flag: Arg) -> Arg {
    let Some(value) = flag.get_env().and_then(|name| env::var(name).ok()) else { return flag };
    let separator = flag.get_value_delimiter();
    match items(&value, separator) {
        items if items.is_empty() || is_service_link(&flag, &value) => flag.env(None),
        items if items.join(&String::from_iter(separator)) == value => flag,
        items => flag.env(None).default_values(items),
    }
}

/// For a Service called `kubeporter-proxy`, the kubelet sets `KUBEPORTER_PROXY_PORT` to its address.
fn is_service_link(flag: &Arg, value: &str) -> bool {
    flag.get_env().is_some_and(|name| name.as_encoded_bytes().ends_with(b"_PORT"))
        && ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme))
}

fn items(value: &str, separator: Option<char>) -> Vec<String> {
    let items = value.split(|character| Some(character) == separator).map(str::trim);
    items.filter(|item| !item.is_empty()).map(Into::into).collect()
}

pub fn refuse_empty_restrictions() -> Result<(), String> {
    let is_empty = |name: &&str| env::var(name).is_ok_and(|value| items(&value, Some(',')).is_empty());
    RESTRICTIONS.into_iter().find(is_empty).map_or(Ok(()), |name| {
        Err(format!("{name} is empty, which could mean none or any; list what is allowed, or unset it"))
    })
}
