//! Credentials, kept fresh so that callers do not wait for a plugin.

mod renewer;
mod schedule;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use self::renewer::Renewer;
use crate::{
    kubeconfig::{Login, Secrets},
    metrics::METRICS,
    plugin::{Invocation, RunError, Runner},
    x509::{self, KeyPair},
};

/// How long callers are told to keep a credential that has no expiry, so that rotation reaches them.
const STAND_IN_LIFETIME: Duration = Duration::from_secs(60);

/// Why there is no credential to give.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{0}")]
    Plugin(Arc<RunError>),
    #[error("the client certificate is unusable: {0}")]
    KeyPair(#[from] x509::Error),
    #[error("the token holds a line break or another character that no HTTP header may; correct it")]
    Token,
    #[error("the client certificate expired at {0}; put a new one in the kubeconfig")]
    CertificateExpired(Timestamp),
    #[error(
        "the plugin returned a credential that expired at {expires}, and it is now {now:.0}; \
         check for clock skew, or for a stale cache in the plugin"
    )]
    BornExpired { expires: Timestamp, now: Timestamp },
}

/// What is presented to a server, checked and ready.
#[derive(Default)]
pub struct Credential {
    /// The bearer token.
    pub token: Option<SecretString>,
    /// The `Authorization` header.
    pub authorization: Option<HeaderValue>,
    /// The client certificate.
    pub key_pair: Option<Arc<KeyPair>>,
    /// When the first part of it expires.
    pub expires: Option<Timestamp>,
}

impl Credential {
    fn new(secrets: &Secrets, expires: Option<Timestamp>) -> Result<Self, Error> {
        let bearer = secrets.token.as_ref().map(|token| format!("Bearer {}", token.expose_secret()));
        let basic =
            secrets.basic.as_ref().map(|pair| format!("Basic {}", STANDARD.encode(pair.expose_secret())));
        let mut authorization =
            bearer.or(basic).map(HeaderValue::try_from).transpose().map_err(|_| Error::Token)?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let key_pair =
            secrets.key_pair.as_ref().map(|(chain, key)| KeyPair::parse(chain, key)).transpose()?;
        let expires = expires.into_iter().chain(key_pair.as_ref().and_then(|pair| pair.not_after)).min();
        Ok(Self { token: secrets.token.clone(), authorization, key_pair: key_pair.map(Arc::new), expires })
    }

    /// Whether a server would see no difference.
    pub fn is_same(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.key_pair == other.key_pair
    }
}

/// What is known about a source without running anything.
#[derive(Default)]
pub struct Report {
    /// Whether a caller would get a credential at once.
    pub ready: bool,
    /// Whether it is being kept fresh.
    pub renewing: bool,
    /// When the latest credential expires.
    pub expires: Option<Timestamp>,
    /// Why the latest attempt failed.
    pub error: Option<Error>,
}

/// Where one login's credentials come from. Contexts with the same login share one.
pub struct Source(Kind);

enum Kind {
    /// Checked at first use: a kubeconfig may hold thousands of keys that nobody asks for.
    Static(Arc<Secrets>, OnceLock<Result<Arc<Credential>, Error>>),
    Plugin(Arc<Renewer>),
}

impl Source {
    /// A source for `login`. Nothing runs until it is asked.
    pub fn new(login: &Login, runner: &Arc<Runner>) -> Self {
        Self(match login {
            Login::Anonymous => Kind::Static(Arc::default(), OnceLock::new()),
            Login::Static(secrets) => Kind::Static(secrets.clone(), OnceLock::new()),
            Login::Plugin(invocation) => {
                let (runner, invocation, latest) =
                    (runner.clone(), invocation.clone(), Arc::new(Mutex::new(None)));
                let fetch =
                    move || Box::pin(run_plugin(runner.clone(), invocation.clone(), latest.clone())) as _;
                Kind::Plugin(Renewer::new(Box::new(fetch), Box::new(Timestamp::now)))
            }
        })
    }

    /// A credential that has not expired.
    pub async fn get(&self) -> Result<Arc<Credential>, Error> {
        match &self.0 {
            Kind::Static(secrets, checked) => unexpired(secrets, checked),
            Kind::Plugin(renewer) => renewer.get().await,
        }
    }

    /// A new credential, because the server turned down `refused`, or one that the caller cannot name.
    pub async fn refresh(&self, refused: Option<&Credential>) -> Result<Arc<Credential>, Error> {
        match &self.0 {
            Kind::Static(..) => self.get().await,
            Kind::Plugin(renewer) => renewer.refresh(refused).await,
        }
    }

    /// The expiry to tell callers, in whole seconds. A static credential may be replaced at any time.
    pub fn stated_expiry(&self, credential: &Credential) -> Timestamp {
        let soon = Timestamp::from_second((Timestamp::now() + STAND_IN_LIFETIME).as_second())
            .unwrap_or(Timestamp::MAX);
        match (&self.0, credential.expires) {
            (Kind::Plugin(_), Some(expires)) => expires,
            (_, expires) => expires.map_or(soon, |expires| expires.min(soon)),
        }
    }

    /// The present state.
    pub fn report(&self) -> Report {
        match &self.0 {
            Kind::Plugin(renewer) => renewer.report(),
            Kind::Static(secrets, checked) => match unexpired(secrets, checked) {
                Ok(credential) => Report { ready: true, expires: credential.expires, ..Report::default() },
                Err(error) => Report { error: Some(error), ..Report::default() },
            },
        }
    }

    /// Like [`Self::report`], but only if the source is in use, and at no cost otherwise.
    pub fn expiry_in_use(&self) -> Option<Timestamp> {
        match &self.0 {
            Kind::Plugin(renewer) => Some(renewer.report()).filter(|report| report.renewing)?.expires,
            Kind::Static(_, checked) => checked.get()?.as_ref().ok()?.expires,
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Kind::Plugin(renewer) = &self.0 {
            renewer.retire();
        }
    }
}

fn unexpired(
    secrets: &Secrets,
    checked: &OnceLock<Result<Arc<Credential>, Error>>,
) -> Result<Arc<Credential>, Error> {
    let check = || {
        let mut credential = Credential::new(secrets, None)?;
        // The server falls back on the token once the certificate has expired.
        credential.expires.take_if(|_| credential.token.is_some());
        Ok(Arc::new(credential))
    };
    let credential = checked.get_or_init(check).clone()?;
    match credential.expires {
        Some(expires) if expires <= Timestamp::now() => Err(Error::CertificateExpired(expires)),
        _ => Ok(credential),
    }
}

async fn run_plugin(
    runner: Arc<Runner>,
    invocation: Arc<Invocation>,
    latest_token: Arc<Mutex<Option<SecretString>>>,
) -> Result<Credential, Error> {
    let earlier = latest_token.lock().clone();
    let reply = runner.run(&invocation, earlier).await.map_err(|error| Error::Plugin(Arc::new(error)));
    let result = reply.and_then(|reply| {
        latest_token.lock().clone_from(&reply.token);
        Credential::new(&Secrets { token: reply.token, basic: None, key_pair: reply.key_pair }, reply.expires)
    });
    let plugin = invocation.name();
    let outcome = match &result {
        Ok(credential) if credential.expires.is_some_and(|expires| expires <= Timestamp::now()) => {
            tracing::warn!(plugin, "the credential had already expired; check for clock skew");
            "error"
        }
        Ok(credential) => {
            tracing::debug!(
                plugin,
                expires = credential.expires.map(|at| at.to_string()),
                "credential obtained"
            );
            "ok"
        }
        Err(error) => {
            tracing::warn!(plugin, "no credential: {error}");
            "error"
        }
    };
    METRICS.plugin_runs.get_or_create(&[("plugin", plugin.into()), ("result", outcome.into())]).inc();
    result
}
