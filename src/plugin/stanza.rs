//! A kubeconfig's `exec` stanza, and the command that it means on any machine.

/// The versions of the exec protocol that client-go speaks.
pub(super) const API_VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

/// SkyPilot puts this before the real command, to set `PATH`.
const SKYPILOT_WRAPPER: &str = "sky-kube-exec-wrapper";

/// A user's `exec` stanza, as written. It has no `Debug`, since its values may be secrets.
#[derive(Clone, Default)]
pub struct Stanza {
    /// The version of the exec protocol.
    pub api_version: String,
    /// The command, perhaps with a path from another machine.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its variables. The last of a name wins.
    pub env: Vec<(String, String)>,
    /// What to tell someone who lacks the command.
    pub install_hint: Option<String>,
    /// `spec.cluster` for `KUBERNETES_EXEC_INFO`, when `provideClusterInfo` is set.
    pub cluster: Option<serde_json::Value>,
}

impl Stanza {
    /// The command's bare name and its arguments, without wrappers. `kubectl foo-bar` is the
    /// program that kubectl would run for it, `kubectl-foo_bar`.
    pub(super) fn call(&self) -> (String, &[String]) {
        let (mut name, mut args) = (base_name(&self.command), self.args.as_slice());
        while let (SKYPILOT_WRAPPER, [command, rest @ ..]) = (name.as_str(), args) {
            (name, args) = (base_name(command), rest);
        }
        match (name.as_str(), args) {
            ("kubectl", [plugin, rest @ ..]) if !plugin.starts_with('-') => {
                (format!("kubectl-{}", plugin.replace('-', "_")), rest)
            }
            _ => (name, args),
        }
    }

    /// `KUBERNETES_EXEC_INFO`, with the fields and order of client-go's.
    pub(super) fn exec_info(&self) -> String {
        let cluster = self.cluster.as_ref().map(|cluster| format!(r#""cluster":{cluster},"#));
        format!(
            r#"{{"kind":"ExecCredential","apiVersion":"{}","spec":{{{}"interactive":false}}}}"#,
            self.api_version,
            cluster.unwrap_or_default()
        )
    }
}

/// A command less its Unix or Windows directory and its Windows extension.
pub(super) fn base_name(command: &str) -> String {
    let file = command.rsplit(['/', '\\']).next().unwrap_or(command);
    // Windows ignores case, so its tools may write any.
    let lower = file.to_ascii_lowercase();
    [".exe", ".cmd", ".bat"].iter().find_map(|extension| lower.strip_suffix(extension)).unwrap_or(file).into()
}

#[cfg(test)]
impl Stanza {
    /// A `v1` stanza from a shell-like line: variables, the command, then its arguments.
    pub(super) fn from_line(line: &str) -> Stanza {
        let words = shlex::split(line).unwrap();
        let variable = |word: &String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let env: Vec<_> = words.iter().map_while(variable).collect();
        let (command, args) = (words[env.len()].clone(), words[env.len() + 1..].to_vec());
        Stanza { api_version: API_VERSIONS[0].into(), command, args, env, ..Stanza::default() }
    }
}
