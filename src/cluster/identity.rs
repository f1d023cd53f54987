//! The headers that say who is calling.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::kubeconfig::Impersonation;

pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("kubeporter/", env!("CARGO_PKG_VERSION")));

/// The server unescapes the key of an extra, so more may be escaped than a header name demands.
const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub fn headers(Impersonation { user, uid, groups, extra }: &Impersonation) -> Result<HeaderMap, String> {
    let extras = extra.iter().flat_map(|(key, values)| {
        values.iter().map(move |value| (format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_KEY)), value))
    });
    let fields = std::iter::once(("user".to_owned(), user))
        .chain(uid.iter().map(|uid| ("uid".into(), uid)))
        .chain(groups.iter().map(|group| ("group".into(), group)))
        .chain(extras);
    let mut headers = HeaderMap::new();
    for (field, value) in fields {
        let name = HeaderName::try_from(format!("impersonate-{field}")).ok();
        // The server takes a blank user for no impersonation at all.
        let value = HeaderValue::from_bytes(value.as_bytes()).ok().filter(|_| !user.trim().is_empty());
        name.zip(value).and_then(|(name, value)| headers.try_append(name, value).ok()).ok_or_else(|| {
            format!("the impersonated {field} is blank or holds a control character; correct it")
        })?;
    }
    Ok(headers)
}
