//! Parses arguments and prints results.

mod check;
mod connect;
mod credential;
pub mod front;
mod output;
pub mod port_forward;
mod serve;
mod ssh;
mod status;
mod variables;

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::Format;
use crate::{api::TunnelQuery, client::Client, text::duration, volume::Volume};

type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

/// Fresh Kubernetes credentials and port-forward tunnels, served over a unix socket.
#[derive(Parser)]
#[command(name = "kubeporter", version)]
struct Cli {
    /// The shared volume [default: its own for the copy in DIR/bin, else $KUBEPORTER_DIR, else /run/kubeporter
    /// in a pod, else a private directory of yours]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the sidecar
    Serve(Box<serve::Serve>),
    /// Print a context's bearer token
    Token(credential::Token),
    /// Print an ExecCredential, as a kubeconfig's exec plugin does
    Credential(credential::Credential),
    /// Carry one tunnel on stdin and stdout, as an ssh ProxyCommand does
    Connect(connect::Connect),
    /// Forward local ports to a pod, as `kubectl port-forward` does
    PortForward(port_forward::PortForward),
    /// Print an ssh Host block that reaches every pod of every context
    SshConfig,
    /// Try each context end to end, with no sidecar, and say how to fix what fails
    Check(check::Check),
    /// Show the contexts and the open tunnels
    Status(Format),
    /// List the supported plugins, and which are installed
    Plugins(status::Plugins),
    /// Block until the sidecar is ready
    Wait {
        /// How long to wait
        #[arg(long, default_value = "60s", value_parser = duration)]
        timeout: Duration,
    },
}

/// The flags that say where a target is.
#[derive(Args, Clone, Debug)]
struct Scope {
    /// The context [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// How long to wait for a pod that is starting [default: 1m]
    #[arg(long, global = true, value_name = "DURATION", value_parser = |text: &str| duration(text).map(|_| text.to_owned()))]
    pod_running_timeout: Option<String>,
}

impl Scope {
    fn query(&self, target: &str, port: &str) -> TunnelQuery {
        let Self { context, namespace, pod_running_timeout } = self.clone();
        TunnelQuery {
            context,
            namespace,
            target: target.into(),
            port: port.into(),
            pod_running_timeout,
            server_seal: None,
        }
    }
}

/// Runs the command line, and reports any error on stderr.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().collect();
    let called_as_kubectl = arguments.first().is_some_and(|name| Path::new(name).ends_with("kubectl"));
    let outcome = if called_as_kubectl {
        block_on(front::run(&arguments))
    } else {
        let matches = variables::tidied(Cli::command()).get_matches_from(arguments);
        block_on(run(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())))
    };
    outcome.unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}

/// One thread: the work is copying bytes between sockets, and a hand-over between threads costs more than it does.
fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

async fn run(Cli { dir, command }: Cli) -> Outcome {
    let volume = Volume::locate(dir)?;
    if matches!(command, Command::Serve(_) | Command::Check(_)) {
        variables::refuse_empty_restrictions()?;
    }
    match command {
        Command::Serve(serve) => Box::pin(serve.run(volume)).await,
        Command::Token(token) => token.run(&volume).await,
        Command::Credential(credential) => credential.run(&volume).await,
        Command::Connect(connect) => connect.run(&volume).await,
        Command::PortForward(forward) => forward.run(&volume).await,
        Command::SshConfig => ssh::print_config(&volume).await,
        Command::Check(check) => Box::pin(check.run(&volume)).await,
        Command::Status(format) => status::print(&volume, format).await,
        Command::Plugins(plugins) => plugins.run(),
        Command::Wait { timeout } => {
            let client = Client::new(&volume, timeout);
            let ready =
                tokio::time::timeout(timeout + Duration::from_secs(1), client.get("/readyz", &())).await;
            ready.map_err(|_| "the sidecar accepted the connection but did not answer")??;
            Ok(ExitCode::SUCCESS)
        }
    }
}
