//! The two ways into the API proxy: by context on the socket, and by local token on the loopback port.

use http::{Request, Response, StatusCode, header};
use percent_encoding::percent_decode_str;

use super::{
    Api,
    respond::{Answer, Problem},
};
use crate::{
    cluster::{Body, Context, Upload},
    metrics::METRICS,
    proxy::{self, Bearer, cluster_prefix},
};

impl Api {
    /// `rest` is `CONTEXT/PATH`.
    pub(super) async fn proxy_by_context(&self, request: Request<Upload>, rest: &str) -> Answer {
        let (name, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let relayed = async {
            let context = self.registry.context(Some(&percent_decode_str(name).decode_utf8_lossy()))?;
            self.relay(&context, request, path).await
        };
        Ok(counted(Box::pin(relayed).await))
    }

    pub(super) async fn proxy_by_token(&self, request: Request<Upload>) -> Response<Body> {
        let relayed = async {
            let Bearer { user, cluster } = self.bearer(&request)?;
            let (contexts, uri) = (self.registry.contexts()?, request.uri().clone());
            let (context, path) = if uri.path().starts_with("/clusters/") {
                let found = contexts.of_user(&user).iter().find_map(|context| {
                    Some((context, uri.path().strip_prefix(&cluster_prefix(&context.cluster_name))?))
                });
                found.ok_or(crate::cluster::LookupError::UnknownPair(user.clone()))?
            } else {
                (contexts.at_one_cluster(&user, cluster.as_deref())?, uri.path())
            };
            self.relay(context, request, path).await
        };
        counted(relayed.await)
    }

    fn bearer(&self, request: &Request<Upload>) -> Result<Bearer, Problem> {
        let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header
            .and_then(|value| value.split_once(' '))
            .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
        token.and_then(|(_, token)| self.proxy_keys.as_ref()?.verify(token.trim())).ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "the proxy takes only its own local tokens; use kubeconfig-proxy",
            )
        })
    }

    async fn relay(&self, context: &Context, request: Request<Upload>, path: &str) -> Answer {
        self.taking_work()?;
        let uri = request.uri().clone();
        let ours = uri.path().strip_suffix(path).unwrap_or_default();
        let path = if path.is_empty() { "/" } else { path };
        let target = uri.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"));
        let cluster = context.cluster()?;
        let relayed = proxy::relay(cluster, request, &target, &self.drain).await;
        let mut response = relayed.map_err(Problem::within(context))?;
        proxy::rebase_redirect(response.headers_mut(), &cluster.access.server.prefix, ours);
        Ok(response)
    }
}

fn counted(answer: Answer) -> Response<Body> {
    let response = answer.unwrap_or_else(Problem::into_proxy_response);
    let class =
        ["1xx", "2xx", "3xx", "4xx", "5xx"][usize::from(response.status().as_u16() / 100).clamp(1, 5) - 1];
    METRICS.proxy_requests.get_or_create(&[("class", class)]).inc();
    response
}
