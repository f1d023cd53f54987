//! One line of the table.

use crate::sample::{median, quantile};

#[derive(Clone, Copy)]
pub enum Unit {
    /// Less is better.
    Cost(&'static str),
    /// More is better.
    Rate(&'static str),
    /// Explains the rows around it, and has no ratio.
    Context(&'static str),
}

pub const MS: Unit = Unit::Cost("ms");
pub const MIB: Unit = Unit::Cost("MiB");
pub const CORE_SHARE: Unit = Unit::Context("% of a core");

#[derive(Clone, Copy)]
pub enum Target {
    /// Ours is at least this many times better than the peer.
    Ratio(f64),
    /// Our own median is no more than this.
    AtMost(f64),
}

pub struct Row {
    work: String,
    unit: Unit,
    ours: Vec<f64>,
    peer: Option<(String, Vec<f64>)>,
    pub target: Option<Target>,
    /// Its label in the chart, if it is there.
    pub headline: Option<String>,
}

impl Row {
    pub const HEADER: &str =
        "| Work | Against | Peer | Ours | Ratio | Target | Met |\n|---|---|--:|--:|--:|--:|---|";

    pub fn new(work: String, unit: Unit, ours: &[f64]) -> Self {
        Self { work, unit, ours: ours.to_vec(), peer: None, target: None, headline: None }
    }

    pub fn against(&mut self, peer: &str, samples: &[f64]) -> &mut Self {
        self.peer = Some((peer.into(), samples.to_vec()));
        self
    }

    pub fn target(&mut self, ratio: f64) -> &mut Self {
        self.target = Some(Target::Ratio(ratio));
        self
    }

    pub fn at_most(&mut self, limit: f64) -> &mut Self {
        self.target = Some(Target::AtMost(limit));
        self
    }

    pub fn headline(&mut self, label: &str) -> &mut Self {
        self.headline = Some(label.into());
        self
    }

    /// How many times better our median is than the peer's.
    pub fn ratio(&self) -> Option<f64> {
        let (ours, peer) = (median(&self.ours), median(&self.peer.as_ref()?.1));
        let ratio = match self.unit {
            Unit::Cost(_) => peer / ours,
            Unit::Rate(_) => ours / peer,
            Unit::Context(_) => return None,
        };
        (ratio.is_finite() && ratio > 0.0).then_some(ratio)
    }

    pub fn met(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::Ratio(least) => self.ratio().is_some_and(|ratio| ratio >= least),
            Target::AtMost(limit) => median(&self.ours) <= limit,
        })
    }

    pub fn markdown(&self) -> String {
        let (Unit::Cost(unit) | Unit::Rate(unit) | Unit::Context(unit)) = self.unit;
        let summary = |samples: &[f64]| {
            let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| figure(quantile(samples, share)));
            format!("{middle} {unit} ({low}–{high})")
        };
        let (name, peer) = self.peer.as_ref().map(|(name, it)| (&name[..], summary(it))).unwrap_or_default();
        let ratio = self.ratio().map(|ratio| format!("{}x", figure(ratio))).unwrap_or_default();
        let target = match self.target {
            Some(Target::Ratio(least)) => format!("{least}x"),
            Some(Target::AtMost(limit)) => format!("{limit} {unit}"),
            None => String::new(),
        };
        let met = self.met().map_or("", |met| if met { "yes" } else { "**no**" });
        format!("| {} | {name} | {peer} | {} | {ratio} | {target} | {met} |", self.work, summary(&self.ours))
    }
}

/// Three significant digits, down to thousandths.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
