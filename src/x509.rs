//! Certificates and keys, read as leniently as Go reads them.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use rustls::{
    crypto::{CryptoProvider, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::{ExposeSecret, SecretString};

/// The one TLS provider.
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(default_provider()));

/// What is wrong with a certificate or key. It never quotes either.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("it holds no PEM certificate")]
    NoCertificate,
    #[error("its key is not an unencrypted RSA (2048 bits or more), ECDSA or Ed25519 key in PEM")]
    UnusableKey,
    #[error("its key belongs to another certificate")]
    Mismatch,
}

/// The certificates in `pem`. Anything else there, a key included, is left out.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect();
    if found.is_empty() { Err(Error::NoCertificate) } else { Ok(found) }
}

/// `certificates` as PEM.
pub fn to_pem(certificates: &[CertificateDer<'_>]) -> String {
    let blocks: Vec<_> = certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
    pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// Whether `certificate` is in date at `unix_time`.
pub fn in_date(certificate: &CertificateDer<'_>, unix_time: i64) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
        (parsed.validity.not_before.timestamp()..=parsed.validity.not_after.timestamp()).contains(&unix_time)
    })
}

/// A certificate chain and its key.
pub struct KeyPair {
    /// The chain, as PEM.
    pub certificate: String,
    /// The key, as PEM.
    pub key: SecretString,
    /// When the first certificate expires.
    pub not_after: Option<Timestamp>,
    /// Both, ready for a handshake.
    pub certified: Arc<CertifiedKey>,
}

impl KeyPair {
    /// Reads and matches the two. rustls's own check would turn away X.509 v1, which kubectl takes.
    pub fn parse(certificate: &str, key: &SecretString) -> Result<Self, Error> {
        let chain = certificates(certificate.as_bytes())?;
        let signer = PrivateKeyDer::from_pem_slice(key.expose_secret().as_bytes())
            .ok()
            .and_then(|der| PROVIDER.key_provider.load_private_key(der).ok())
            .ok_or(Error::UnusableKey)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).map_err(|_| Error::NoCertificate)?;
        if signer.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
            return Err(Error::Mismatch);
        }
        Ok(Self {
            certificate: to_pem(&chain),
            key: key.clone(),
            not_after: Timestamp::from_second(leaf.validity.not_after.timestamp()).ok(),
            certified: Arc::new(CertifiedKey::new(chain, signer)),
        })
    }
}

impl PartialEq for KeyPair {
    fn eq(&self, other: &Self) -> bool {
        self.certificate == other.certificate
    }
}
