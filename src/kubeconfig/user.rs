//! A `user` entry: how to prove who we are, and who to act as.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
};

use kube::config::{AuthInfo, ExecConfig};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use super::{
    Policy, Server, User,
    files::{Files, beside, shown},
    legacy,
    merge::Entry,
};
use crate::plugin::{Catalog, Invocation, Stanza};

/// How a user proves who they are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Login {
    /// They do not.
    Anonymous,
    /// With what the kubeconfig and its files hold.
    Static(Arc<Secrets>),
    /// With what a plugin returns.
    Plugin(Arc<Invocation>),
}

/// What is presented to a server.
#[derive(Default)]
pub struct Secrets {
    /// A bearer token.
    pub token: Option<SecretString>,
    /// `username:password`.
    pub basic: Option<SecretString>,
    /// A certificate chain and its key, as PEM.
    pub key_pair: Option<(String, SecretString)>,
}

impl Secrets {
    fn exposed(&self) -> [Option<&str>; 4] {
        let (certificate, key) =
            self.key_pair.as_ref().map(|(certificate, key)| (certificate.as_str(), key)).unzip();
        let [token, basic, key] =
            [self.token.as_ref(), self.basic.as_ref(), key].map(|it| Some(it?.expose_secret()));
        [token, basic, certificate, key]
    }
}

impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        self.exposed() == other.exposed()
    }
}

impl Eq for Secrets {}

impl Hash for Secrets {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.exposed().hash(hasher);
    }
}

/// Who a user acts as. It serializes to the kubeconfig's own fields.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[allow(missing_docs)]
pub struct Impersonation {
    #[serde(rename = "as")]
    pub user: String,
    #[serde(rename = "as-uid", skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(rename = "as-groups", skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(rename = "as-user-extra", skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl Impersonation {
    /// A digest of it, for a client to show that it will impersonate just so.
    pub fn seal(&self) -> String {
        crate::text::digest([serde_json::json!(self).to_string()])[..16].into()
    }
}

pub fn outline(user: &AuthInfo) -> User {
    let texts = [&user.token_file, &user.username, &user.client_certificate, &user.client_certificate_data];
    let impersonation = Impersonation {
        user: user.impersonate.clone().unwrap_or_default(),
        uid: user.impersonate_uid.clone(),
        groups: user.impersonate_groups.clone().unwrap_or_default(),
        extra: user.impersonate_user_extra.clone().into_iter().flatten().collect(),
    };
    let Impersonation { user: name, uid, groups, extra } = &impersonation;
    let impersonates = !name.is_empty() || uid.is_some() || !groups.is_empty() || !extra.is_empty();
    User {
        authenticates: texts.iter().any(|text| text.is_some())
            || user.token.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some(),
        impersonation: impersonates.then_some(impersonation),
    }
}

pub fn login(
    entry: &Entry<AuthInfo>,
    server: &Server,
    policy: &Policy,
    files: &mut Files,
) -> Result<Login, String> {
    let user = &entry.value;
    count_copy(user, files)?;
    if outline(user).impersonation.is_some_and(|impersonation| impersonation.user.is_empty()) {
        return Err("it has as-uid, as-groups or as-user-extra without `as`; name the user to act as".into());
    }
    if !server.tls {
        return Ok(Login::Anonymous);
    }
    if let Some(provider) = &user.auth_provider {
        return Err(legacy::replacement(provider));
    }
    let secrets = Secrets {
        token: token(entry, server, policy, files)?,
        basic: basic(user),
        key_pair: key_pair(entry, policy, files)?,
    };
    if secrets.token.is_some() && (user.username.is_some() || user.password.is_some()) {
        return Err("it has both a token and a username or password; keep one".into());
    }
    match &user.exec {
        _ if secrets != Secrets::default() => Ok(Login::Static(Arc::new(secrets))),
        Some(exec) => {
            let stanza = stanza(exec, server)?;
            count_copy(&stanza.cluster, files)?;
            let invocation = policy.catalog.resolve(&stanza).map_err(|refusal| refusal.to_string())?;
            Ok(Login::Plugin(Arc::new(invocation)))
        }
        None => Ok(Login::Anonymous),
    }
}

/// The users whose own plugins have one name and different paths. Only the name selects a program, so they
/// would all run the same one, and might all be the same person.
pub fn namesakes(users: &BTreeMap<String, Entry<AuthInfo>>, catalog: &Catalog) -> BTreeSet<String> {
    let mut by_plugin = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (name, Entry { file, value: user }) in users {
        let command = user.exec.as_ref().and_then(|exec| exec.command.as_deref());
        if let Some(command) = command.filter(|command| command.contains(['/', '\\']))
            && let Some(plugin) = catalog.own_plugin(command)
        {
            by_plugin.entry(plugin).or_default().entry(beside(file, command)).or_default().push(name.clone());
        }
    }
    by_plugin
        .into_values()
        .filter(|paths| paths.len() > 1)
        .flat_map(BTreeMap::into_values)
        .flatten()
        .collect()
}

fn count_copy(value: &impl Serialize, files: &mut Files) -> Result<(), String> {
    files
        .count_copy(|| serde_json::to_vec(value).map_or(0, |json| json.len()))
        .map_err(|error| error.to_string())
}

fn token(
    entry: &Entry<AuthInfo>,
    server: &Server,
    policy: &Policy,
    files: &mut Files,
) -> Result<Option<SecretString>, String> {
    let inline = entry.value.token.as_ref().map(|token| token.expose_secret().trim().into());
    let Some(path) = entry.value.token_file.as_deref().map(|path| beside(&entry.file, path)) else {
        return Ok(inline);
    };
    let read = files.token(&path, server);
    // Checked after the read, so that a file which appears between the two is not let through.
    if is_refused(&path, &entry.file, policy, files) {
        files.forget_token(&path, server);
        return Err(format!(
            "its tokenFile {} is outside the kubeconfig's directory, and its content would go to the server; \
             move it there, or allow its directory with --allow-token-dir",
            shown(&path)
        ));
    }
    match (read, inline) {
        (Ok(token), _) | (Err(_), Some(token)) => Ok(Some(token)),
        (Err(error), None) => {
            Err(format!("cannot read its tokenFile {}: {error}; mount that file too", shown(&path)))
        }
    }
}

/// A refusal holds in a replay, when the disk may no longer show why.
fn is_refused(path: &Path, kubeconfig: &Arc<Path>, policy: &Policy, files: &mut Files) -> bool {
    let key = (path.to_owned(), kubeconfig.clone());
    if is_out_of_bounds(path, kubeconfig, policy) {
        files.refused().insert(key);
        return true;
    }
    files.refused().contains(&key)
}

fn is_out_of_bounds(path: &Path, kubeconfig: &Path, policy: &Policy) -> bool {
    let Ok(real) = path.canonicalize() else { return false };
    let within = |dir: &Path| dir.canonicalize().is_ok_and(|dir| real.starts_with(dir));
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    // Another volume mounted below the directory, such as the pod's service account, is not part of it.
    let home = beside(kubeconfig, ".");
    let at_home = within(&home) && device(&real) == device(kubeconfig).or(device(&home));
    !at_home && !policy.token_dirs.iter().any(|dir| within(dir))
}

/// A password with no username is not sent, and so does not turn `exec` off.
fn basic(user: &AuthInfo) -> Option<SecretString> {
    let password = user.password.as_ref().map_or("", ExposeSecret::expose_secret);
    user.username.as_ref().map(|name| format!("{name}:{password}").into())
}

fn key_pair(
    entry: &Entry<AuthInfo>,
    policy: &Policy,
    files: &mut Files,
) -> Result<Option<(String, SecretString)>, String> {
    let Entry { file, value: user } = entry;
    let (path, data) = (user.client_certificate.as_deref(), user.client_certificate_data.as_deref());
    let Some(certificate) = files.pem("client-certificate", path, data, file)? else { return Ok(None) };
    let data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key = files.pem("client-key", user.client_key.as_deref(), data, file)?;
    if let Some(path) = user.client_key.as_deref().map(|path| beside(file, path))
        && policy.confine_keys
        && is_refused(&path, file, policy, files)
    {
        return Err(format!(
            "its client-key {} is outside the kubeconfig's directory, and callers would be given it; \
             move it there, or allow its directory with --allow-token-dir",
            shown(&path)
        ));
    }
    Ok(Some((certificate, key.ok_or("it has a client-certificate but no client-key; add the key")?.into())))
}

fn stanza(exec: &ExecConfig, server: &Server) -> Result<Stanza, &'static str> {
    let env = exec.env.iter().flatten().map(|variable| {
        let name = variable.get("name").ok_or("a variable in its exec stanza has no name; add one")?;
        Ok((name.clone(), variable.get("value").cloned().unwrap_or_default()))
    });
    let cluster = exec.provide_cluster_info.then(|| {
        let mut cluster = server.public_fields();
        cluster["config"] = server.exec_config.clone().into();
        cluster
    });
    Ok(Stanza {
        api_version: exec.api_version.clone().ok_or("its exec stanza has no apiVersion; add one")?,
        command: exec.command.clone().ok_or("its exec stanza has no command; add one")?,
        args: exec.args.clone().unwrap_or_default(),
        env: env.collect::<Result<_, &str>>()?,
        install_hint: exec.install_hint.clone(),
        cluster,
    })
}
