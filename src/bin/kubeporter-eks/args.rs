//! The two command lines that EKS kubeconfigs use.

use clap::{ArgGroup, Parser, Subcommand};

/// The session name that the AWS CLI uses. Role trust policies and audit rules may depend on it.
const CLI_SESSION_NAME: &str = "EKSGetTokenAuth";

/// Prints an ExecCredential for an EKS cluster.
#[derive(Parser)]
#[command(name = "kubeporter-eks", version)]
struct Arguments {
    #[command(subcommand)]
    style: Style,
    /// The region of the STS endpoint [default: AWS_REGION, the profile's, or the global endpoint]
    #[arg(long, global = true, overrides_with = "region")]
    region: Option<String>,
    /// The profile to use, in place of any credentials in the environment
    #[arg(long, global = true, overrides_with = "profile")]
    profile: Option<String>,
    /// Accepted as the AWS CLI does; the output is always JSON
    #[arg(long, global = true, value_parser = ["json"], overrides_with = "output")]
    output: Option<String>,
}

#[derive(Subcommand)]
enum Style {
    /// As `aws eks get-token`
    #[command(subcommand)]
    Eks(Eks),
    /// As `aws-iam-authenticator token`
    #[command(args_override_self = true)]
    Token {
        /// The cluster's name
        #[arg(short = 'i', long)]
        cluster_id: String,
        /// A role to assume first
        #[arg(short, long)]
        role: Option<String>,
        /// The external ID for that role
        #[arg(short, long)]
        external_id: Option<String>,
        /// The session name for that role
        #[arg(short, long)]
        session_name: Option<String>,
        /// Keep the caller's own session name in that role
        #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        forward_session_name: Option<bool>,
    },
}

#[derive(Subcommand)]
enum Eks {
    /// Print a token
    #[command(args_override_self = true, group = ArgGroup::new("cluster").required(true))]
    GetToken {
        /// The cluster's name
        #[arg(long, group = "cluster")]
        cluster_name: Option<String>,
        /// The cluster's ID, for a local cluster on Outposts
        #[arg(long, group = "cluster")]
        cluster_id: Option<String>,
        /// A role to assume first
        #[arg(long, alias = "role")]
        role_arn: Option<String>,
    },
}

/// What either command line asks for.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub cluster: String,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role: Option<Role>,
}

#[derive(Debug, PartialEq)]
pub struct Role {
    pub arn: String,
    pub external_id: Option<String>,
    pub session_name: Option<String>,
    pub forward_session_name: bool,
}

impl Request {
    /// Exits with a usage message if the arguments are wrong.
    pub fn from_command_line() -> Self {
        Arguments::parse().into()
    }
}

impl From<Arguments> for Request {
    fn from(Arguments { style, region, profile, output: _ }: Arguments) -> Self {
        let (cluster, role) = match style {
            Style::Eks(Eks::GetToken { cluster_name, cluster_id, role_arn }) => {
                let session_name = Some(CLI_SESSION_NAME.into());
                let role = |arn| Role { arn, external_id: None, session_name, forward_session_name: false };
                (cluster_name.or(cluster_id).unwrap_or_default(), role_arn.map(role))
            }
            Style::Token { cluster_id, role, external_id, session_name, forward_session_name } => {
                let forward_session_name = forward_session_name.unwrap_or_default();
                (cluster_id, role.map(|arn| Role { arn, external_id, session_name, forward_session_name }))
            }
        };
        Request { cluster, region, profile, role: role.filter(|role| !role.arn.is_empty()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<Request> {
        Arguments::try_parse_from(line.split(' ')).ok().map(Request::from)
    }

    #[test]
    fn both_command_lines_mean_the_same() {
        let expected = parse("_ token -i c -r arn -s EKSGetTokenAuth --region r").unwrap();
        for line in [
            "_ --region r eks get-token --cluster-name c --output json --role arn",
            "_ eks get-token --cluster-id=c --role-arn=old --role-arn=arn --region old --region=r",
            "_ token --cluster-id=c --role=arn --session-name EKSGetTokenAuth --region=r --forward-session-name=false",
        ] {
            assert_eq!(parse(line).as_ref(), Some(&expected), "{line}");
        }
    }

    #[test]
    fn exactly_one_cluster_is_needed() {
        for line in ["_ token", "_ eks get-token", "_ eks get-token --cluster-name a --cluster-id b"] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
