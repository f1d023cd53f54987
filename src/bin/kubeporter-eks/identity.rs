//! Finds the AWS credentials that sign the token.
//!
//! The SDK is built without its `credentials-process` feature, so no profile can start a program.

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider};
use jiff::Timestamp;
use kubeporter::text::causes;

use crate::Failure;
use crate::args::{Request, Role};
use crate::settings::{Settings, variable};

enum Source {
    Environment,
    Profile,
    /// IRSA.
    WebIdentity,
    /// Pod Identity.
    Container,
    Instance,
}

/// The caller's credentials, or those of the role that it asks for.
pub async fn credentials(request: &Request, settings: &Settings) -> Result<Credentials, Failure> {
    let own = own_credentials(request, settings).await?;
    match &request.role {
        Some(role) => assume(role, own, settings).await,
        None => Ok(own),
    }
}

/// Tries each source in the AWS CLI's order, so that the two agree on who is asking.
/// The SDK's own chain has another order, and builds every source's HTTP client before trying any.
async fn own_credentials(request: &Request, settings: &Settings) -> Result<Credentials, Failure> {
    use Source::{Container, Environment, Instance, Profile, WebIdentity};
    let profile_has_role = settings.profile.as_ref().is_some_and(|profile| profile.get("role_arn").is_some());
    let order: &[Source] = match (&request.profile, profile_has_role) {
        (Some(_), _) => &[Profile, Container, Instance],
        (None, true) => &[Environment, Profile],
        (None, false) => &[Environment, WebIdentity, Profile, Container, Instance],
    };
    for source in order {
        match source.load(settings).await {
            Some(Ok(credentials)) => return Ok(credentials),
            // A profile that names a role must not fall through to a different identity.
            Some(Err(error)) if profile_has_role && matches!(source, Profile) => return Err(advise(&error)),
            None | Some(Err(CredentialsError::CredentialsNotLoaded(_))) => {}
            Some(Err(error)) => return Err(advise(&error)),
        }
    }
    Err("Unable to locate credentials in the environment, a profile, IRSA, Pod Identity or instance metadata"
        .into())
}

impl Source {
    /// Nothing if the source is plainly not set up.
    async fn load(&self, settings: &Settings) -> Option<provider::Result> {
        let sdk = &settings.sdk;
        let config = ProviderConfig::without_region()
            .with_region(sdk.region().cloned())
            .with_use_fips(sdk.use_fips())
            .with_use_dual_stack(sdk.use_dual_stack());
        let provider = match self {
            Source::Environment => {
                // The SDK would go on to another identity.
                if variable("AWS_ACCESS_KEY_ID").is_some() && variable("AWS_SECRET_ACCESS_KEY").is_none() {
                    let cause = "AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY";
                    return Some(Err(CredentialsError::invalid_configuration(cause)));
                }
                return Some(
                    EnvironmentVariableCredentialsProvider::new().provide_credentials().await.and_then(dated),
                );
            }
            Source::Profile => {
                let profile =
                    ProfileFileCredentialsProvider::builder().profile_name(settings.profile.as_ref()?.name());
                SharedCredentialsProvider::new(profile.configure(&config).build())
            }
            Source::WebIdentity => {
                variable("AWS_WEB_IDENTITY_TOKEN_FILE")?;
                SharedCredentialsProvider::new(
                    WebIdentityTokenCredentialsProvider::builder().configure(&config).build(),
                )
            }
            Source::Container => {
                SharedCredentialsProvider::new(EcsCredentialsProvider::builder().configure(&config).build())
            }
            Source::Instance => {
                SharedCredentialsProvider::new(ImdsCredentialsProvider::builder().configure(&config).build())
            }
        };
        Some(provider.provide_credentials().await)
    }
}

/// Adds the expiry that `aws configure export-credentials` puts beside temporary keys.
fn dated(mut credentials: Credentials) -> provider::Result {
    if let Some(stated) = variable("AWS_CREDENTIAL_EXPIRATION") {
        let wrong =
            |_| CredentialsError::invalid_configuration("AWS_CREDENTIAL_EXPIRATION is not an RFC 3339 time");
        *credentials.expiry_mut() = Some(stated.parse::<Timestamp>().map_err(wrong)?.into());
    }
    Ok(credentials)
}

/// Puts the two errors that users can act on in their terms.
fn advise(error: &CredentialsError) -> Failure {
    let cause = causes(error);
    if cause.contains("credentials-process") {
        "the profile uses credential_process, which this plugin never runs; install the AWS CLI to use it"
            .into()
    } else if cause.contains("SSO token") || cause.contains("/sso/cache/") {
        format!("{cause}; the session must be renewed with `aws sso login`").into()
    } else {
        cause.into()
    }
}

async fn assume(role: &Role, own: Credentials, settings: &Settings) -> Result<Credentials, Failure> {
    let sdk = settings.sdk.to_builder().credentials_provider(SharedCredentialsProvider::new(own)).build();
    let session_name = if role.forward_session_name {
        // The ID of a role's session is `ROLE-ID:SESSION-NAME`; a user's has no colon.
        let caller = aws_sdk_sts::Client::new(&sdk).get_caller_identity().send().await?;
        caller.user_id().and_then(|id| Some(id.split_once(':')?.1.to_owned()))
    } else {
        role.session_name.clone()
    };
    let mut provider = AssumeRoleProvider::builder(&role.arn).configure(&sdk);
    if let Some(name) = session_name {
        provider = provider.session_name(name);
    }
    if let Some(id) = &role.external_id {
        provider = provider.external_id(id);
    }
    Ok(provider.build().await.provide_credentials().await?)
}
