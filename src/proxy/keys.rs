//! The proxy's certificate and the key behind its local tokens. They are stored, so that clients outlast a restart.

use std::{fs, io, path::Path, sync::Arc};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyUsagePurpose,
};
use rustls::{ServerConfig, pki_types::CertificateDer, sign::SingleCertAndKey};
use serde::{Deserialize, Serialize};

use crate::{
    atomic_file,
    x509::{self, KeyPair, PROVIDER},
};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    ca: String,
    certificate: String,
    key: String,
    token_key: String,
}

/// Who a local token speaks for.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Bearer {
    /// A user of the kubeconfig.
    pub user: String,
    /// The cluster meant by a request whose path names none, as with `kubectl get --raw`.
    pub cluster: Option<String>,
}

/// What the loopback listener proves itself with, and checks its callers by.
pub struct Keys {
    /// The certificate that clients trust. Its key signed one certificate and was never stored.
    pub ca: Vec<CertificateDer<'static>>,
    /// The listener's TLS settings.
    pub tls: Arc<ServerConfig>,
    token_key: hmac::Key,
}

impl Keys {
    /// Reads the keys in the private directory `state`, making them the first time.
    pub fn open(state: &Path) -> io::Result<Self> {
        let path = state.join("proxy-keys.json");
        if !path.exists() {
            let stored = serde_json::to_vec(&generate().map_err(io::Error::other)?)?;
            atomic_file::write(&path, 0o600, &stored)?;
            fs::File::open(&path)?.sync_all()?;
        }
        let stored = serde_json::from_slice(&fs::read(&path)?).ok();
        stored.and_then(|stored| Self::from_stored(&stored)).ok_or_else(|| {
            io::Error::other(format!(
                "{path:?} is damaged or from a later version; delete it, then restart the proxy's clients"
            ))
        })
    }

    fn from_stored(stored: &Stored) -> Option<Self> {
        let pair = KeyPair::parse(&stored.certificate, &stored.key.as_str().into()).ok()?;
        let mut tls = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .ok()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair.certified)));
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        let token_key = hex::decode(&stored.token_key).ok().filter(|key| key.len() == 32)?;
        (stored.version == FORMAT_VERSION).then_some(Self {
            ca: x509::certificates(stored.ca.as_bytes()).ok()?,
            tls: Arc::new(tls),
            token_key: hmac::Key::new(hmac::HMAC_SHA256, &token_key),
        })
    }

    /// The local token of `bearer`. It is worth nothing outside this pod.
    pub fn token(&self, bearer: &Bearer) -> String {
        let claim = URL_SAFE_NO_PAD.encode(serde_json::json!(bearer).to_string());
        format!("{claim}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.token_key, claim.as_bytes())))
    }

    /// Who `token` speaks for, if it is one of ours.
    pub fn verify(&self, token: &str) -> Option<Bearer> {
        let (claim, signature) = token.split_once('.')?;
        hmac::verify(&self.token_key, claim.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claim).ok()?).ok()
    }
}

fn generate() -> Result<Stored, rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "kubeporter proxy CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate()?)?;

    let mut leaf = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
    leaf.distinguished_name.push(DnType::CommonName, "kubeporter proxy");
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python 3.13 verifies strictly, and wants this.
    leaf.use_authority_key_identifier_extension = true;
    let key = rcgen::KeyPair::generate()?;

    let mut token_key = [0; 32];
    aws_lc_rs::rand::fill(&mut token_key).map_err(|_| rcgen::Error::RingUnspecified)?;
    Ok(Stored {
        version: FORMAT_VERSION,
        ca: ca.pem(),
        certificate: leaf.signed_by(&key, &ca)?.pem(),
        key: key.serialize_pem(),
        token_key: hex::encode(token_key),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlasts_a_restart_and_speaks_for_one_user_of_one_sidecar() {
        let (state, other_state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let bearer = |user: &str| Bearer { user: user.into(), cluster: None };
        let first = Keys::open(state.path()).unwrap();
        let (viewer, admin) = (first.token(&bearer("viewer")), first.token(&bearer("admin")));

        let restarted = Keys::open(state.path()).unwrap();
        assert_eq!((restarted.verify(&viewer), &restarted.ca), (Some(bearer("viewer")), &first.ca));
        let spliced = format!("{}.{}", admin.split_once('.').unwrap().0, viewer.split_once('.').unwrap().1);
        assert_eq!(restarted.verify(&spliced), None);
        assert_eq!(Keys::open(other_state.path()).unwrap().verify(&viewer), None);
    }
}
