//! The table, and its place in the docs.

use std::fs;
use std::path::Path;

use crate::row::{Row, Unit};
use crate::support::{Cluster, Run, write_atomically};

const BEGIN: &str = "<!-- figures: begin -->";
const END: &str = "<!-- figures: end -->";

#[derive(Default)]
pub struct Report {
    groups: Vec<(&'static str, Vec<Row>)>,
    notes: Vec<String>,
}

impl Report {
    pub fn begin(&mut self, group: &'static str) {
        self.groups.push((group, Vec::new()));
    }

    pub fn row(&mut self, work: impl Into<String>, unit: Unit, ours: &[f64]) -> &mut Row {
        self.groups.last_mut().unwrap().1.push_mut(Row::new(work.into(), unit, ours))
    }

    /// A paragraph under the table, said once.
    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.groups.iter().flat_map(|(_, rows)| rows)
    }

    pub fn markdown(&self) -> String {
        let mut lines = vec![Row::HEADER.to_owned()];
        for (name, rows) in &self.groups {
            lines.push(format!("| **{name}** | | | | | | |"));
            lines.extend(rows.iter().map(Row::markdown));
        }
        let verdicts: Vec<_> = self.rows().filter_map(Row::met).collect();
        let met = verdicts.iter().filter(|met| **met).count();
        lines.push(format!("\n{met} of {} targets are met. {}", verdicts.len(), setting()));
        lines.extend(self.notes.iter().map(|note| format!("\n{note}")));
        lines.join("\n")
    }

    /// Rewrites the chart, and what lies between the page's markers.
    pub fn publish(&self, docs: &Path) {
        let path = docs.join("performance.md");
        let page = fs::read_to_string(&path).unwrap();
        let (before, rest) = page.split_once(BEGIN).expect("the page should have its first marker");
        let (_, after) = rest.split_once(END).expect("the page should have its second marker");
        let image = "![How many times better kubeporter does than its peer](performance.svg)";
        write_atomically(&docs.join("performance.svg"), crate::chart::svg(self.rows()));
        write_atomically(&path, format!("{before}{BEGIN}\n{image}\n\n{}\n{END}{after}", self.markdown()));
    }
}

fn setting() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let versions = Cluster::main().kubectl().args(["version", "-o=json"]).json();
    let version = |side: &str| versions[side]["gitVersion"].as_str().unwrap().to_owned();
    format!(
        "Measured on {} cores of {}, with Kubernetes {} and kubectl {}.",
        std::thread::available_parallelism().unwrap(),
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        version("serverVersion"),
        version("clientVersion"),
    )
}
