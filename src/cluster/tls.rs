//! TLS settings that accept what kubectl accepts, and no more.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};

use crate::{
    kubeconfig::Server,
    x509::{self, KeyPair, PROVIDER},
};

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// For the API server. Each has a session store of its own, so no session resumes under an older certificate.
pub fn for_server(server: &Server, key_pair: Option<&KeyPair>) -> Result<Arc<ClientConfig>, Error> {
    let system = if server.ca.is_empty() && !server.insecure { &SYSTEM_ROOTS[..] } else { &[] };
    config(server, system, key_pair)
}

/// For an `https://` proxy, which may hold a public certificate or one from the cluster's CA.
pub fn for_proxy(server: &Server) -> Result<Arc<ClientConfig>, Error> {
    config(server, &SYSTEM_ROOTS, None)
}

fn config(
    server: &Server,
    system: &[CertificateDer<'_>],
    key_pair: Option<&KeyPair>,
) -> Result<Arc<ClientConfig>, Error> {
    let roots = roots(&server.ca, system);
    let verifier = Verifier { roots, pinned: server.ca.clone(), insecure: server.insecure };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match key_pair {
        Some(pair) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.certified.clone())))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    config.resumption = Resumption::in_memory_sessions(32);
    Ok(Arc::new(config))
}

fn roots(ca: &[CertificateDer<'_>], system: &[CertificateDer<'_>]) -> RootCertStore {
    // rustls does not look at a root's dates, and Go does.
    let (mut roots, now) = (RootCertStore::empty(), jiff::Timestamp::now().as_second());
    roots.add_parsable_certificates(ca.iter().filter(|ca| x509::in_date(ca, now)).chain(system).cloned());
    roots
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// Go trusts a server's own certificate when it is given as the CA; rustls alone does not.
    pinned: Vec<CertificateDer<'static>>,
    insecure: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.insecure {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if !self.pinned.contains(leaf) {
                let algorithms = PROVIDER.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    intermediates,
                    now,
                    algorithms,
                )?;
            } else if !x509::in_date(leaf, now.as_secs() as i64) {
                return Err(CertificateError::Expired.into());
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // By the bare key, since rustls cannot parse X.509 v1, which passes with insecure-skip-tls-verify.
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &parsed.public_key().raw.into(), signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, date_time_ymd};

    use super::*;

    #[test]
    fn a_ca_that_has_expired_is_not_trusted() {
        for (last_year, trusted) in [(4000, 1), (2001, 0)] {
            let mut ca = CertificateParams::default();
            (ca.is_ca, ca.not_after) =
                (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
            let ca = CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate().unwrap()).unwrap();
            assert_eq!(roots(&[ca.der().clone()], &[]).len(), trusted);
        }
    }
}
