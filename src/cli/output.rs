//! Tables, JSON and messages.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::Outcome;
use crate::text::one_line;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// How to print the report
    #[arg(short, long, value_enum, default_value_t = Style::Table)]
    output: Style,
}

#[derive(Clone, Copy, ValueEnum)]
enum Style {
    Table,
    Json,
}

impl Format {
    pub fn print(self, report: &impl Serialize, for_people: impl FnOnce() -> String) -> Outcome {
        match self.output {
            Style::Table => print(for_people()),
            Style::Json => print(serde_json::to_string_pretty(report)? + "\n"),
        }
    }
}

/// A reader that stops early, as `head` does, is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Outcome {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn complain(error: &dyn Display) {
    _ = writeln!(io::stderr(), "error: {error}");
}

pub fn remark(message: &str) {
    _ = writeln!(io::stderr(), "note: {message}");
}

/// Aligned columns under `header`. An empty cell shows as a dash.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| if text.is_empty() { "-".into() } else { one_line(&text) };
    let rows: Vec<_> =
        std::iter::once(header.map(String::from)).chain(rows).map(|row| row.map(cell)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).fold(0, usize::max));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// Each message as a paragraph, to go under a table.
pub fn notes(messages: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    messages.into_iter().map(|message| format!("\n{}\n", one_line(message.as_ref()))).collect()
}
