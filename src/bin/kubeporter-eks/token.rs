//! An EKS token: a presigned `GetCallerIdentity` URL, which the cluster calls to learn who signed it.

use std::time::Duration;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self, SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;

use crate::Failure;
use crate::settings::Sts;

/// Signed but not sent, so that the token is good for one cluster only.
const CLUSTER_HEADER: &str = "x-k8s-aws-id";
/// What AWS's tools put in the URL. The cluster ignores it and allows fifteen minutes.
const URL_LIFETIME: Duration = Duration::from_secs(60);
/// Those fifteen minutes, less one for clocks that differ.
const LIFETIME: Duration = Duration::from_secs(14 * 60);

pub struct Token {
    pub text: String,
    pub expires: Timestamp,
}

pub fn sign(cluster: &str, sts: &Sts, credentials: Credentials, now: Timestamp) -> Result<Token, Failure> {
    // STS refuses the URL once the keys that signed it have ended, whatever the URL says.
    let keys_end = credentials.expiry().map(Timestamp::try_from).transpose()?.unwrap_or(Timestamp::MAX);
    if keys_end <= now {
        return Err(
            format!("the AWS credentials expired at {keys_end}; renew them, or correct the clock").into()
        );
    }
    let expires = Timestamp::from_second(keys_end.min(now + LIFETIME).as_second())?;

    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(URL_LIFETIME);
    let identity = credentials.into();
    let signer = SigningParams::builder().identity(&identity).name("sts").region(&sts.signing_region);
    let params = signer.time(now.into()).settings(settings).build()?.into();

    let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", sts.url.trim_end_matches('/'));
    let signable =
        SignableRequest::new("GET", &url, [(CLUSTER_HEADER, cluster)].into_iter(), SignableBody::empty())?;
    let mut request = http::Request::get(&url).body(())?;
    http_request::sign(signable, &params)?.into_parts().0.apply_to_request_http1x(&mut request);
    Ok(Token {
        text: format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string())),
        expires,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_ends_with_its_keys() {
        let sts = Sts { url: "https://sts.example".into(), signing_region: "r".into() };
        let at = |second| Timestamp::from_second(second).unwrap();
        for (keys_end, expected) in
            [(None, Some(1840)), (Some(5000), Some(1840)), (Some(1180), Some(1180)), (Some(1000), None)]
        {
            let keys =
                Credentials::new("id", "secret", None, keys_end.map(|second| at(second).into()), "test");
            assert_eq!(sign("c", &sts, keys, at(1000)).ok().map(|token| token.expires), expected.map(at));
        }
    }
}
