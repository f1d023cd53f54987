//! `/v1/token`, `/v1/credential` and `/v1/refresh`.

use std::sync::Arc;

use http::StatusCode;
use secrecy::ExposeSecret;

use super::{
    Api,
    respond::{Answer, Problem, json},
};
use crate::{
    api::{CredentialQuery, EXEC_VERSIONS, ExecCredential, ExecStatus, Token},
    cluster::{Cluster, Context, TokenError},
    credential::Credential,
    kubeconfig::{Access, Impersonation},
    proxy::Bearer,
};

impl Api {
    pub(super) async fn token(&self, query: &CredentialQuery) -> Answer {
        let context = self.wanted(by_context(query)?)?;
        let (token, expiration_timestamp) =
            context.cluster()?.bare_token().await.map_err(Problem::within(&context))?;
        Ok(json(&Token { token: token.expose_secret().into(), expiration_timestamp }))
    }

    pub(super) async fn credential(&self, query: &CredentialQuery) -> Answer {
        if query.proxy {
            return self.local_token(query);
        }
        let context = self.wanted(query)?;
        let cluster = context.cluster()?;
        let credential = cluster.source.get().await.map_err(Problem::within(&context))?;
        present(&context, cluster, &credential, query)
    }

    pub(super) async fn refresh(&self, query: &CredentialQuery) -> Answer {
        let context = self.wanted(by_context(query)?)?;
        let cluster = context.cluster()?;
        let credential = cluster.source.refresh(None).await.map_err(Problem::within(&context))?;
        present(&context, cluster, &credential, query)
    }

    fn wanted(&self, query: &CredentialQuery) -> Result<Arc<Context>, Problem> {
        self.taking_work()?;
        let contexts = self.registry.contexts()?;
        let context = match (&query.context, &query.user, &query.cluster) {
            (None, Some(user), cluster) => contexts.joining(user, cluster.as_deref())?,
            (context, None, None) => contexts.named(context.as_deref())?,
            _ => {
                return Err(Problem::new(
                    StatusCode::BAD_REQUEST,
                    "name either a context, or a user and a cluster",
                ));
            }
        };
        if (query.user.is_some() || query.server_seal.is_some())
            && is_outdated(&context.cluster()?.access, query)
        {
            let cause =
                "its server or impersonation has changed since this client read the published kubeconfig";
            let message =
                format!("context {:?}: {cause}; restart the client, or use kubeconfig-proxy", context.name);
            return Err(Problem::new(StatusCode::CONFLICT, message));
        }
        Ok(context.clone())
    }

    /// It depends on no plugin and no context, so a client always gets one; failures then show per request.
    fn local_token(&self, query: &CredentialQuery) -> Answer {
        let Some(keys) = &self.proxy_keys else {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "the proxy is off; start the sidecar with --proxy-port",
            ));
        };
        let bearer = match &query.user {
            Some(user) => Bearer { user: user.clone(), cluster: query.cluster.clone() },
            None => {
                let context = self.wanted(query)?;
                Bearer { user: context.user_name.clone(), cluster: Some(context.cluster_name.clone()) }
            }
        };
        exec_credential(ExecStatus { token: Some(&keys.token(&bearer)), ..ExecStatus::default() }, query)
    }
}

/// Ignoring a `user`, or a wish for the proxy's token, would hand out the wrong credential.
pub(super) fn by_context(query: &CredentialQuery) -> Result<&CredentialQuery, Problem> {
    match query {
        CredentialQuery {
            user: None,
            cluster: None,
            server_seal: None,
            impersonation_seal: None,
            proxy: false,
            ..
        } => Ok(query),
        _ => Err(Problem::new(
            StatusCode::BAD_REQUEST,
            "only /v1/credential takes `proxy`, `user`, `cluster` or a seal",
        )),
    }
}

/// A client that read an earlier file would send today's credential to another cluster, or without its impersonation.
fn is_outdated(access: &Access, query: &CredentialQuery) -> bool {
    query.server_seal.as_ref().is_some_and(|seal| !access.server.fits(seal))
        || access.impersonation.as_ref().map(Impersonation::seal) != query.impersonation_seal
}

fn present(context: &Context, cluster: &Cluster, credential: &Credential, query: &CredentialQuery) -> Answer {
    // With a username and password left out, the caller would be somebody else.
    if credential.token.is_none() && (credential.key_pair.is_none() || credential.authorization.is_some()) {
        return Err(Problem::within(context)(TokenError::Inexpressible));
    }
    let status = ExecStatus {
        token: credential.token.as_ref().map(ExposeSecret::expose_secret),
        client_certificate_data: credential.key_pair.as_ref().map(|pair| pair.certificate.as_str()),
        client_key_data: credential.key_pair.as_ref().map(|pair| pair.key.expose_secret()),
        expiration_timestamp: Some(cluster.source.stated_expiry(credential)),
    };
    exec_credential(status, query)
}

fn exec_credential(status: ExecStatus<'_>, query: &CredentialQuery) -> Answer {
    let api_version = query.api_version.as_deref().unwrap_or(EXEC_VERSIONS[0]);
    if !EXEC_VERSIONS.contains(&api_version) {
        let message =
            format!("{api_version:?} is not a supported apiVersion; ask for one of {EXEC_VERSIONS:?}");
        return Err(Problem::new(StatusCode::BAD_REQUEST, message));
    }
    Ok(json(&ExecCredential { api_version, kind: "ExecCredential", status }))
}
