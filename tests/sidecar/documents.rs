//! The reference pages say what the program does.

use std::collections::BTreeSet;
use std::fs;

use crate::offline;
use crate::support::{Cluster, Run, Sidecar, clean_command, kubeporter, python, repository};

pub fn document(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

/// The first word of each table row that starts with `prefix` in backticks.
fn listed(text: &str, prefix: &str) -> BTreeSet<String> {
    let cells =
        text.lines().filter_map(|line| line.strip_prefix("| `")).filter(|cell| cell.starts_with(prefix));
    cells.map(|cell| cell.split([' ', '`']).next().unwrap().into()).collect()
}

#[test]
fn every_flag_of_serve_has_a_variable_and_a_row() {
    let help = clean_command(kubeporter()).args(["serve", "--help"]).ok();
    let starts = help.lines().filter_map(|line| line.split_whitespace().next());
    let flags: BTreeSet<String> =
        starts.filter(|word| word.starts_with("--") && *word != "--dir").map(Into::into).collect();
    for flag in &flags {
        assert!(
            help.contains(&format!("env: KUBEPORTER_{}=", flag[2..].replace('-', "_").to_uppercase())),
            "{flag}"
        );
    }
    assert_eq!(flags, listed(&document("docs/cli.md"), "--"));
}

#[test]
fn every_metric_has_a_row() {
    let documented = listed(&document("docs/api.md"), "kubeporter_");
    let page = Sidecar::start(&offline()).get("/metrics").text();
    let served: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    assert!(served.len() >= 5, "{page}");
    for (name, kind) in served {
        let name = if kind == "counter" { format!("{name}_total") } else { name.into() };
        assert!(documented.contains(&name), "{name}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_curl_and_python_examples_run() {
    let cluster = Cluster::main();
    let kubeconfig = crate::support::Kubeconfig::new().context("test", cluster.entry(), cluster.token_user());
    let sidecar = Sidecar::start(&kubeconfig);
    let page = document("docs/api.md").replace("/run/kubeporter", sidecar.dir().to_str().unwrap());
    let example =
        |language: &str| page.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(clean_command("sh").args(["-c", example("sh")]).json()["token"], sidecar.token("test"));
    assert!(python().args(["-c", example("python")]).ok().contains("200 OK"));
}
