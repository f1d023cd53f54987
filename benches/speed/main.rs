//! Measures kubeporter beside its peers on the test cluster. Start it with `benches/run`.

#![allow(clippy::unwrap_used, reason = "a panic is how a measurement fails")]

mod aws;
mod chart;
mod groups;
mod kube_peer;
mod load;
mod report;
mod route;
mod row;
mod sample;
mod stage;
#[path = "../../tests/support/mod.rs"]
mod support;
mod usage;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, builder::PossibleValuesParser};

use groups::GROUPS;
use report::Report;
use stage::Stage;

/// Measures kubeporter beside its peers.
#[derive(Parser)]
#[command(bin_name = "benches/run")]
struct Arguments {
    /// Few rounds and small sizes: shows that each row runs, and not how fast
    #[arg(long)]
    quick: bool,
    /// The groups to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(GROUPS.map(|(name, _)| name)))]
    groups: Vec<String>,
    /// Absent under `cargo test --all-targets`, which has no cluster.
    #[arg(long, hide = true)]
    bench: bool,
    /// Lets `benches/run` refuse a misspelt group before it starts a cluster.
    #[arg(long, hide = true, conflicts_with = "bench")]
    check_arguments: bool,
}

fn main() -> ExitCode {
    let Arguments { quick, groups, bench, .. } = Arguments::parse();
    if !bench {
        return ExitCode::SUCCESS;
    }
    let stage = Stage::new(quick);
    let (mut report, mut failed) = (Report::default(), Vec::new());
    for (name, run) in GROUPS {
        if groups.is_empty() || groups.iter().any(|wanted| wanted == name) {
            let start = Instant::now();
            report.begin(name);
            if catch_unwind(AssertUnwindSafe(|| run(&stage, &mut report))).is_err() {
                failed.push(name);
            }
            eprintln!("bench: {name} took {:.0} s", start.elapsed().as_secs_f64());
        }
    }
    println!("{}", report.markdown());
    if !failed.is_empty() {
        eprintln!("bench: these groups failed, so their rows are incomplete: {}", failed.join(" "));
        return ExitCode::FAILURE;
    }
    if groups.is_empty() && !quick {
        report.publish(&support::repository().join("docs"));
    }
    ExitCode::SUCCESS
}
