//! Which proxy leads to a server, by Go's rules where they differ from hyper's.

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::kubeconfig::Server;

/// The `proxy-url`, else what the variables say about `address`. Go does not read `ALL_PROXY`.
pub fn proxy_for(
    server: &Server,
    address: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, &'static str> {
    let read = |name: &str| {
        let spellings = [variable(name), variable(&name.to_lowercase())];
        spellings.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
    };
    let through = |url: &str, except: String| {
        Matcher::builder().all(escape_login(url)).no(except).build_lossy().intercept(address)
    };
    match &server.proxy {
        Some(url) => through(&url.to_string(), String::new()).map(Some).ok_or("the proxy-url is not usable"),
        None if server.is_loopback() => Ok(None),
        None => {
            let url = read(if server.tls { "HTTPS_PROXY" } else { "HTTP_PROXY" });
            Ok(through(&url, exceptions(&read("NO_PROXY"), server)))
        }
    }
}

/// The login ends at the last `@`. hyper ends it at the first, and would show the rest as the host.
fn escape_login(url: &str) -> String {
    url.replacen('@', "%40", url.matches('@').count().saturating_sub(1))
}

/// `NO_PROXY` for hyper, which knows neither `HOST:PORT` nor `*.SUFFIX`, and lets `.SUFFIX` match `SUFFIX`.
fn exceptions(no_proxy: &str, server: &Server) -> String {
    let port = format!(":{}", server.port());
    let entries = no_proxy.split(',').map(|entry| {
        let entry = entry.trim();
        let host = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
        host.strip_prefix('*').filter(|suffix| suffix.starts_with('.')).unwrap_or(host)
    });
    let only_below =
        |entry: &str| entry.strip_prefix('.').is_some_and(|it| it.eq_ignore_ascii_case(server.host()));
    entries.filter(|entry| !only_below(entry)).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_reads_as_in_go() {
        for (url, no_proxy, direct) in [
            ("https://api.example.test", "example.test", true),
            ("https://api.example.test", "*.example.test", true),
            ("https://api.example.test", "a.test, .example.test:443", true),
            ("https://api.example.test", "example.test:6443", false),
            ("https://api.example.test", "ample.test", false),
            ("https://example.test", ".example.test", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "fd00::/8", true),
        ] {
            let variable =
                |name: &str| Some(if name == "NO_PROXY" { no_proxy } else { "proxy.test:3128" }.into());
            let proxy = proxy_for(&Server::at(url).unwrap(), &url.parse().unwrap(), variable).unwrap();
            assert_eq!(proxy.is_none(), direct, "{url}, NO_PROXY={no_proxy}");
        }
    }
}
