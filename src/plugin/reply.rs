//! The `ExecCredential` that a plugin prints.

use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::Value;

use super::runner::RunError;

/// Go's zero time, 0001-01-01T00:00:00Z, which plugins print when they mean no expiry.
const GO_ZERO_TIME: i64 = -62_135_596_800;

/// A plugin's answer. It has a token, a key pair, or both.
#[derive(Debug, Clone)]
pub struct Reply {
    /// A bearer token.
    pub token: Option<SecretString>,
    /// A client certificate and its key, both in PEM.
    pub key_pair: Option<(String, SecretString)>,
    /// When the plugin says that they end.
    pub expires: Option<Timestamp>,
}

impl Reply {
    /// Reads a plugin's stdout, which must be in `api_version`. No error quotes any of it.
    pub fn parse(stdout: &[u8], api_version: &str) -> Result<Reply, RunError> {
        parse(stdout, api_version).map_err(|problem| RunError::Reply { problem, stderr: String::new() })
    }
}

pub(super) fn parse(stdout: &[u8], api_version: &str) -> Result<Reply, String> {
    if stdout.trim_ascii().is_empty() {
        return Err("is empty".into());
    }
    let reply: Value = serde_json::from_slice(stdout)
        .map_err(|e| format!("is not JSON (line {}, column {})", e.line(), e.column()))?;
    if reply["kind"] != "ExecCredential" {
        return Err("is not an ExecCredential".into());
    }
    if reply["apiVersion"] != api_version {
        return Err(format!("is not in the stanza's apiVersion, {api_version}"));
    }
    let field = |name: &str| match &reply["status"][name] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        _ => Err(format!("has a status.{name} that is not a string")),
    };

    let token = field("token")?;
    if token.is_some_and(|token| token.contains(char::is_control)) {
        return Err("has a token with a line break or another control character".into());
    }
    let key_pair = match (field("clientCertificateData")?, field("clientKeyData")?) {
        (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
        (None, None) if token.is_some() => None,
        (None, None) => return Err("has neither a token nor a certificate and key".into()),
        _ => return Err("has only one of a certificate and its key".into()),
    };
    let expires = field("expirationTimestamp")?.map(expiry).transpose()?.flatten();
    Ok(Reply { token: token.map(SecretString::from), key_pair, expires })
}

fn expiry(text: &str) -> Result<Option<Timestamp>, String> {
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(Some(time).filter(|time| time.as_second() != GO_ZERO_TIME)),
        // The other way to say never, and just past the last time that jiff can hold.
        Err(_) if text.starts_with("9999-12-3") => Ok(None),
        Err(_) => Err("has an expirationTimestamp that is not an RFC 3339 time".into()),
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn with_status(status: &str) -> String {
        format!(r#"{{"kind":"ExecCredential","apiVersion":"v","spec":{{}},"status":{{{status}}}}}"#)
    }

    #[test]
    fn reads_a_token_and_a_key_pair() {
        let status = r#""token":"hunter2","clientCertificateData":"c","clientKeyData":"hunter3""#;
        let reply = Reply::parse(with_status(status).as_bytes(), "v").unwrap();
        assert!(!format!("{reply:?}").contains("hunter"));
        let (certificate, key) = reply.key_pair.unwrap();
        assert_eq!(
            [reply.token.unwrap().expose_secret(), &certificate, key.expose_secret()],
            ["hunter2", "c", "hunter3"]
        );
    }

    #[test]
    fn reads_every_way_to_state_an_expiry() {
        for (stated, seconds) in [
            (r#""1970-01-01T02:00:05.5+02:00""#, Some(5)),
            (r#""0001-01-01T00:00:00Z""#, None),
            (r#""9999-12-31T23:59:59Z""#, None),
            ("null", None),
        ] {
            let stdout = with_status(&format!(r#""token":"t","expirationTimestamp":{stated}"#));
            let reply = Reply::parse(stdout.as_bytes(), "v").unwrap();
            assert_eq!(reply.expires.map(Timestamp::as_second), seconds, "{stated}");
        }
    }

    #[test]
    fn errors_say_what_is_wrong_and_quote_nothing() {
        for (stdout, problem) in [
            ("\n".into(), "is empty"),
            ("hunter2".into(), "not JSON"),
            ("[".repeat(100_000), "not JSON"),
            (r#""hunter2""#.into(), "not an ExecCredential"),
            (r#"{"kind":"ExecCredential","apiVersion":"hunter2"}"#.into(), "apiVersion"),
            (r#"{"kind":"ExecCredential","apiVersion":"v","status":"hunter2"}"#.into(), "neither"),
            (with_status(r#""token":"""#), "neither"),
            (with_status(r#""token":["hunter2"]"#), "not a string"),
            (with_status(r#""token":"hunter2\n""#), "line break"),
            (with_status(r#""token":"t","clientKeyData":"hunter2""#), "only one"),
            (with_status(r#""token":"t","expirationTimestamp":"hunter2""#), "RFC 3339"),
        ] {
            let error = Reply::parse(stdout.as_bytes(), "v").unwrap_err();
            let message = format!("{error} {error:?}");
            assert!(message.contains(problem) && !message.contains("hunter2"), "{message}");
        }
    }
}
