//! Why a stanza may not run.

/// A stanza that will not be run. It names commands, flags and variables, never their values.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The exec protocol's version is missing, retired or unknown.
    #[error(
        "the exec stanza's apiVersion is not supported; set it to client.authentication.k8s.io/v1 or \
         client.authentication.k8s.io/v1beta1"
    )]
    ApiVersion,

    /// The stanza names no program.
    #[error("the exec stanza names no plugin; set its `command`")]
    NoCommand,

    /// The stanza calls the sidecar itself.
    #[error(
        "the exec stanza calls kubeporter, so this is a kubeconfig that a sidecar published; give the \
         sidecar the original with --kubeconfig"
    )]
    Published,

    /// kubectl could do anything with the kubeconfig's arguments.
    #[error("kubectl itself is never run as a plugin; call a kubectl plugin, as in `kubectl oidc-login`")]
    Kubectl,

    /// The command is neither in the catalog nor allowed.
    #[error(
        "`{command}` is not a supported plugin (supported: {supported}); to use it, copy it into the \
         sidecar's image and pass --allow-plugin {command}{install_hint}"
    )]
    Unknown {
        /// The command's bare name.
        command: String,
        /// The commands that are in the catalog or allowed.
        supported: String,
        /// The stanza's `installHint` as a closing clause, or nothing.
        install_hint: String,
    },

    /// A known command is given something that its catalog entry does not list.
    #[error(
        "plugin {plugin}: {problem}; change the stanza, extend the entry with --catalog FILE, or trust \
         every use of the command with --allow-plugin {command}"
    )]
    NotListed {
        /// The catalog entry.
        plugin: String,
        /// The command's bare name.
        command: String,
        /// What is not listed.
        problem: String,
    },

    /// The stanza names a file or host that only the pod may choose.
    #[error(
        "plugin {plugin}: a kubeconfig may not choose `{setting}`; set {variable} on the sidecar instead"
    )]
    PodOnly {
        /// The catalog entry.
        plugin: String,
        /// The flag or variable in the stanza.
        setting: String,
        /// The sidecar's variable that would take its place.
        variable: String,
    },

    /// One setting would make the plugin ignore another.
    #[error(
        "plugin {plugin}: `{switch}` makes it ignore `{ignored}`, so the credential would be for another \
         identity; remove one of them"
    )]
    Conflict {
        /// The catalog entry.
        plugin: String,
        /// The setting that wins.
        switch: String,
        /// The setting that loses.
        ignored: String,
    },

    /// The login mode opens a browser or shows a code.
    #[error("plugin {plugin}: the {mode} login ({chosen_by}) needs a person; {fix}")]
    NeedsPerson {
        /// The catalog entry.
        plugin: String,
        /// The mode, in the catalog's words.
        mode: String,
        /// Where the mode comes from.
        chosen_by: String,
        /// What to do instead.
        fix: String,
    },

    /// A variable would load code into an allowed plugin, or cannot be passed at all.
    #[error(
        "plugin {plugin}: a kubeconfig may not set the variable `{variable}`, which could make the plugin \
         run other code; set it on the sidecar instead"
    )]
    Loader {
        /// The allowed name.
        plugin: String,
        /// The variable's name.
        variable: String,
    },
}
