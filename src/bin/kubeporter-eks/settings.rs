//! The profile, region and STS endpoint, chosen as the AWS CLI chooses them.

use aws_config::profile::Profile;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_types::os_shim_internal::{Env, Fs};
use aws_types::service_config::ServiceConfigKey;

use crate::Failure;
use crate::args::Request;

/// The SDK's name for `sts.amazonaws.com`, and the region in which requests to it are signed.
const GLOBAL: &str = "aws-global";
const GLOBAL_SIGNING_REGION: &str = "us-east-1";

pub struct Settings {
    /// The profile in force, if the files define it.
    pub profile: Option<Profile>,
    /// Has no credentials. Making it opens no connection and loads no certificates.
    pub sdk: SdkConfig,
}

/// Where a token's URL points.
pub struct Sts {
    pub url: String,
    pub signing_region: String,
}

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Settings {
    pub async fn load(request: &Request) -> Result<Self, Failure> {
        let chosen = request
            .profile
            .clone()
            .or_else(|| variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE")));
        let name = chosen.as_deref().unwrap_or("default");
        let profiles =
            aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), None).await?;
        let profile = profiles.get_profile(name).cloned();
        // The SDK would go on to the pod's own identity, which is not the one that was asked for.
        if chosen.is_some() && profile.is_none() {
            return Err(format!("The config profile ({name}) could not be found").into());
        }

        // Not the SDK's region chain, which ends in a slow call to the instance metadata service.
        let region = (request.region.clone().filter(|region| !region.is_empty()))
            .or_else(|| variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")))
            .or_else(|| Some(profile.as_ref()?.get("region")?.into()))
            .unwrap_or_else(|| GLOBAL.into());
        let loader = aws_config::defaults(BehaviorVersion::latest()).no_credentials();
        Ok(Settings { sdk: loader.profile_name(name).region(Region::new(region)).load().await, profile })
    }

    /// Asks the SDK's endpoint rules directly, since building a client loads the TLS roots.
    pub async fn sts(&self) -> Result<Sts, Failure> {
        let region = self.sdk.region().map_or(GLOBAL, Region::as_ref);
        let key = ServiceConfigKey::builder()
            .service_id("STS")
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build()?;
        let configured = self.sdk.service_config().and_then(|config| config.load_config(key));
        let params = Params::builder()
            .region(region)
            .set_use_fips(self.sdk.use_fips())
            .set_use_dual_stack(self.sdk.use_dual_stack())
            .set_endpoint(configured.or_else(|| self.sdk.endpoint_url().map(String::from)))
            .build()?;
        let url = DefaultResolver::new().resolve_endpoint(&params).await?.url().into();
        Ok(Sts { url, signing_region: if region == GLOBAL { GLOBAL_SIGNING_REGION } else { region }.into() })
    }
}
