//! The headline ratios, as bars on a logarithmic scale.

use crate::row::{Row, Target, figure};

const WIDTH: f64 = 860.0;
const LABELS_END: f64 = 350.0;
const BARS: std::ops::Range<f64> = 365.0..730.0;
const TOP: f64 = 58.0;
const ROW_HEIGHT: f64 = 26.0;
// Mid-tones, which keep their contrast on white and on near-black.
const INK: &str = "#767c85";
const AHEAD: &str = "#2f81d6";
const BEHIND: &str = "#cf6a1d";

pub fn svg<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let bars: Vec<_> = rows.filter_map(|row| Some((row.headline.as_ref()?, row.ratio()?, row))).collect();
    let target = |row: &Row| match row.target {
        Some(Target::Ratio(ratio)) => Some(ratio),
        _ => None,
    };
    let values = bars.iter().flat_map(|(_, ratio, row)| [*ratio, target(row).unwrap_or(1.0)]);
    let (least, most) = values.fold((1.0_f64, 10.0_f64), |(least, most), it| (least.min(it), most.max(it)));
    let x = |ratio: f64| BARS.start + (BARS.end - BARS.start) * (ratio / least).ln() / (most / least).ln();
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;

    let mut parts = vec![
        text(WIDTH / 2.0, 20.0, "middle", "How many times better kubeporter does than its peer"),
        text(
            WIDTH / 2.0,
            40.0,
            "middle",
            "Ratio of medians, on a logarithmic scale. A tick marks the target.",
        ),
    ];
    for line in [1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0].into_iter().filter(|line| *line <= most) {
        parts.push(rectangle(x(line), TOP, 0.5, bottom - TOP, INK));
        parts.push(text(x(line), bottom + 18.0, "middle", &format!("{line}x")));
    }
    for (index, (label, ratio, row)) in bars.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * index as f64;
        let missed = row.met() == Some(false);
        let colour = if missed || *ratio < 1.0 { BEHIND } else { AHEAD };
        let remark = if missed { ", missed" } else { "" };
        parts.push(text(LABELS_END, y + 18.0, "end", label));
        parts.push(rectangle(x(ratio.min(1.0)), y + 7.0, (x(*ratio) - x(1.0)).abs(), 12.0, colour));
        parts.extend(target(row).map(|target| rectangle(x(target) - 1.5, y + 2.0, 3.0, 22.0, INK)));
        parts.push(text(BARS.end + 16.0, y + 18.0, "start", &format!("{}x{remark}", figure(*ratio))));
    }
    let height = bottom + 30.0;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='sans-serif' font-size='14'>\n{}\n</svg>\n",
        parts.join("\n")
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y}' text-anchor='{anchor}' fill='{INK}'>{words}</text>")
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='{height}' fill='{colour}'/>")
}
