//! A `cluster` entry: where the API server is and how to trust it.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    str::FromStr,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Uri, uri::Authority};
use kube::config::Cluster;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};

use super::{files::Files, merge::Entry};
use crate::{api::EXEC_EXTENSION, text::digest, x509};

/// An API server. Its `Display` is its URL.
#[derive(Clone, PartialEq, Eq)]
pub struct Server {
    /// False for `http://`, to which no credential is sent.
    pub tls: bool,
    /// The host, and the port if the URL has one.
    pub authority: Authority,
    /// The path in front of every request, with no slash at its end.
    pub prefix: String,
    /// The certificates to trust; the system's, if empty.
    pub ca: Vec<CertificateDer<'static>>,
    /// `insecure-skip-tls-verify`.
    pub insecure: bool,
    /// `tls-server-name`.
    pub tls_name: Option<String>,
    /// `proxy-url`, which may hold a password.
    pub proxy: Option<Uri>,
    /// `disable-compression`.
    pub disable_compression: bool,
    /// The exec extension, which is for the plugin alone.
    pub exec_config: Option<Value>,
}

impl Hash for Server {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.authority, &self.prefix, &self.tls_name, self.ca.first()).hash(hasher);
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.tls { "https" } else { "http" }, self.authority, self.prefix)
    }
}

impl Server {
    pub(super) fn read(
        Entry { file, value: cluster }: &Entry<Cluster>,
        files: &mut Files,
    ) -> Result<Self, String> {
        let mut server = Self::at(cluster.server.as_deref().ok_or("it has no server; add one")?)?;
        let (ca_file, ca_data) = (&cluster.certificate_authority, &cluster.certificate_authority_data);
        if let Some(pem) = files.pem("certificate-authority", ca_file.as_deref(), ca_data.as_deref(), file)? {
            server.ca = x509::certificates(pem.as_bytes())
                .map_err(|error| format!("its certificate-authority is unusable: {error}"))?;
        }
        server.insecure = cluster.insecure_skip_tls_verify == Some(true);
        if server.tls && server.insecure && !server.ca.is_empty() {
            return Err("it has both a certificate-authority and insecure-skip-tls-verify; keep one".into());
        }
        server.proxy = cluster.proxy_url.as_deref().map(parse_proxy).transpose()?;
        server.tls_name = cluster.tls_server_name.clone();
        server.disable_compression = cluster.disable_compression == Some(true);
        let extension =
            cluster.extensions.iter().flatten().find(|extension| extension.name == EXEC_EXTENSION);
        server.exec_config = extension.map(|extension| extension.extension.clone());
        Ok(server)
    }

    /// The server at `url`. As for kubectl, a bare `host:port` means plain HTTP.
    pub fn at(url: &str) -> Result<Self, String> {
        const INVALID: &str = "its server is not a URL like https://HOST:PORT; correct it";
        let uri: Uri = url.trim().parse().map_err(|_| INVALID)?;
        let tls = match uri.scheme_str() {
            Some("https") => true,
            Some("http") | None => false,
            Some(_) => return Err(INVALID.into()),
        };
        Ok(Self {
            tls,
            authority: host_and_port(&uri).ok_or(INVALID)?,
            prefix: uri.path().trim_end_matches('/').into(),
            ca: Vec::new(),
            insecure: false,
            tls_name: None,
            proxy: None,
            disable_compression: false,
            exec_config: None,
        })
    }

    /// The host, an IPv6 address without its brackets.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// The port, with the default filled in.
    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.tls { 443 } else { 80 })
    }

    /// Whether the address means "this machine", which inside a pod is the pod.
    pub fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost")
            || self.host().parse().is_ok_and(|ip: IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    /// Digests of its address and its CA, for a client to show with [`Self::fits`].
    pub fn seal(&self) -> String {
        let parts = [Some(digest([self.to_string()])), (!self.ca.is_empty()).then(|| digest(&self.ca))];
        parts.iter().flatten().map(|digest| &digest[..16]).collect::<Vec<_>>().join(".")
    }

    /// Whether this is still the cluster that had `seal`. It may have moved or changed its CA, but not both.
    pub fn fits(&self, seal: &str) -> bool {
        self.seal().split('.').any(|ours| seal.split('.').any(|theirs| ours == theirs))
    }

    /// The fields that a kubeconfig's `cluster` and an exec plugin's `spec.cluster` share, less any password.
    pub fn public_fields(&self) -> Value {
        let mut fields = json!({ "server": self.to_string() });
        if !self.ca.is_empty() {
            fields["certificate-authority-data"] = STANDARD.encode(x509::to_pem(&self.ca)).into();
        }
        if let Some(name) = &self.tls_name {
            fields["tls-server-name"] = name.as_str().into();
        }
        if let Some((scheme, proxy)) =
            self.proxy.as_ref().and_then(|uri| uri.scheme().zip(host_and_port(uri)))
        {
            fields["proxy-url"] = format!("{scheme}://{proxy}").into();
        }
        let switches =
            [("insecure-skip-tls-verify", self.insecure), ("disable-compression", self.disable_compression)];
        for (field, _) in switches.into_iter().filter(|(_, on)| *on) {
            fields[field] = true.into();
        }
        fields
    }

    /// A proxy sees all that the server does if the kubeconfig also names the CA, so both must be allowed.
    pub(super) fn allowed_by(self, patterns: &[ServerPattern]) -> Result<Self, String> {
        let proxy = self.proxy.as_ref().and_then(host_and_port);
        let hops = [Some((&self.authority, Some(self.port()))), proxy.as_ref().map(|at| (at, at.port_u16()))];
        for (address, port) in hops.into_iter().flatten() {
            if !patterns.is_empty() && !patterns.iter().any(|pattern| pattern.matches(address.host(), port)) {
                return Err(format!(
                    "{address} is not an allowed server; to trust it, add --allow-server {address}"
                ));
            }
        }
        Ok(self)
    }
}

fn host_and_port(uri: &Uri) -> Option<Authority> {
    let authority: Authority = uri.authority()?.as_str().rsplit('@').next()?.parse().ok()?;
    let port_is_sound = authority.port().is_some() || authority.as_str() == authority.host();
    (port_is_sound && !authority.host().is_empty()).then_some(authority)
}

fn parse_proxy(url: &str) -> Result<Uri, &'static str> {
    let uri = url.trim().parse().ok();
    uri.filter(|uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https" | "socks5")) && host_and_port(uri).is_some()
    })
    .ok_or("its proxy-url is not an http, https or socks5 URL; correct it")
}

/// `HOST` or `*.SUFFIX`, with or without `:PORT`.
#[derive(Clone, Debug)]
pub struct ServerPattern {
    host: String,
    port: Option<u16>,
}

impl FromStr for ServerPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let authority = text.trim().parse().ok().as_ref().and_then(host_and_port);
        authority
            .filter(|authority| !authority.host().trim_start_matches("*.").contains('*'))
            .map(|authority| Self { host: authority.host().to_ascii_lowercase(), port: authority.port_u16() })
            .ok_or("write HOST or *.SUFFIX, with or without :PORT")
    }
}

impl ServerPattern {
    fn matches(&self, host: &str, port: Option<u16>) -> bool {
        let host = host.to_ascii_lowercase();
        let host_matches =
            self.host.strip_prefix('*').map_or(host == self.host, |suffix| host.ends_with(suffix));
        host_matches && (self.port.is_none() || self.port == port)
    }
}
