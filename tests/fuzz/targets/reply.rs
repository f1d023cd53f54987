//! An accepted reply holds just what the plugin printed, and nothing printable ever quotes a secret.
#![no_main]

use kubeporter::plugin::Reply;
use secrecy::ExposeSecret;
use serde_json::Value;

/// Each `@` of the input becomes this.
const SECRET: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let stdout = input.split(|byte| *byte == b'@').collect::<Vec<_>>().join(SECRET.as_bytes());
    let mut reply = match Reply::parse(&stdout, "v1") {
        Ok(reply) => reply,
        Err(error) => return assert!(!format!("{error} {error:?}").contains(SECRET)),
    };
    let printed: Value = serde_json::from_slice(&stdout).unwrap();
    assert!(printed["kind"] == "ExecCredential" && printed["apiVersion"] == "v1");
    let field = |name: &str| printed["status"][name].as_str().filter(|text| !text.is_empty());

    let token = reply.token.as_ref().map(ExposeSecret::expose_secret);
    assert_eq!(token, field("token"));
    assert!(!token.unwrap_or_default().contains(['\r', '\n', '\0']), "a token goes in a header");
    let pair = reply.key_pair.as_ref().map(|(certificate, key)| (certificate.as_str(), key.expose_secret()));
    assert_eq!(pair.unzip(), (field("clientCertificateData"), field("clientKeyData")));
    assert!(token.is_some() || pair.is_some());

    // Only the first and the last year can mean "never".
    match (field("expirationTimestamp"), reply.expires) {
        (Some(stated), None) => assert!(["000", "9999"].iter().any(|year| stated.contains(year)), "{stated}"),
        (stated, expires) => assert_eq!(stated.map(|text| text.parse().unwrap()), expires),
    }

    // A certificate is public.
    reply.key_pair.iter_mut().for_each(|(certificate, _)| certificate.clear());
    assert!(!format!("{reply:?}").contains(SECRET));
});
