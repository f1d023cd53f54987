//! The real `aws eks get-token`, with made-up keys. It only signs a URL, and contacts nobody.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Cluster, clean_command, tools, write_executable};

pub const ARGUMENTS: [&str; 8] =
    ["--region", "us-east-1", "eks", "get-token", "--cluster-name", "bench", "--output", "json"];
pub const TOKEN_PREFIX: &str = "k8s-aws-v1.";
pub const WRAPPER_NOTE: &str = "The API server does not accept EKS tokens. Where a row sends one, the real AWS CLI \
    runs inside a wrapper that swaps in a token that it does accept. The `credential` group times that wrapper \
    alone, and runs the AWS CLI without it.";

const ENVIRONMENT: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", "AKIAMADEUPFORBENCH00"),
    ("AWS_SECRET_ACCESS_KEY", "made-up-for-the-benchmark"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
];

pub struct Aws {
    home: TempDir,
    accepted_token: String,
}

impl Aws {
    pub fn new(cluster: &Cluster) -> Self {
        let aws = Self { home: TempDir::new().unwrap(), accepted_token: cluster.read("token") };
        aws.wrap("aws", &format!("'{}' \"$@\"", Self::cli().display()));
        aws
    }

    pub fn cli() -> PathBuf {
        tools().join("bin/aws")
    }

    /// Writes a program that runs `command` and swaps the token in its output.
    pub fn wrap(&self, name: &str, command: &str) -> PathBuf {
        let path = self.home.path().join(name);
        let variables = ENVIRONMENT.map(|(name, value)| format!("{name}={value}")).join(" ");
        let (home, token) = (self.home.path().display(), &self.accepted_token);
        let swap = format!("sed 's|{TOKEN_PREFIX}[^\"]*|{token}|'");
        write_executable(
            &path,
            &format!("#!/bin/sh\nexport HOME='{home}' {variables}\n{command} | {swap}\n"),
        );
        path
    }

    /// `program`, with the made-up keys and an empty home.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = clean_command(program);
        command.envs(ENVIRONMENT).env("HOME", self.home.path());
        command
    }

    /// A kubeconfig's `user` entry that runs the wrapped CLI.
    pub fn user(&self) -> Value {
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": self.home.path().join("aws"),
            "args": ARGUMENTS,
        }})
    }

    /// Makes the sidecar run the same wrapped CLI.
    pub fn allow_flag(&self) -> String {
        format!("--allow-plugin=aws={}", self.home.path().join("aws").display())
    }
}
