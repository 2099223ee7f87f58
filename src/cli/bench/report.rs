//! The result of a run, as text or as JSON.

use std::fmt::Display;
use std::time::Duration;

use super::histogram::Histogram;

/// Each percentile's name, and its rank in thousandths.
const PERCENTILES: [(&str, u64); 5] =
    [("p50", 500), ("p90", 900), ("p99", 990), ("p99.9", 999), ("max", 1000)];

pub struct Measurement {
    /// From the first request to the last reply.
    pub elapsed: Duration,
    /// In nanoseconds, from when a request was due until its reply was read.
    pub latencies: Histogram,
}

/// The lines of the text and the fields of the JSON, which are built side by side.
pub struct Report {
    lines: Vec<String>,
    fields: Vec<String>,
}

impl Report {
    pub fn new(workload: &str, details: impl Display) -> Self {
        let mut report = Self { lines: Vec::new(), fields: Vec::new() };
        report.line("workload", format!("{workload}, {details}"));
        report.field("workload", format!(r#""{workload}""#));
        report
    }

    pub fn line(&mut self, label: &str, text: impl Display) {
        self.lines.push(format!("{label:13}{text}"));
    }

    /// `json` is written as it is. No text from outside gets here, so nothing needs escaping.
    pub fn field(&mut self, name: &str, json: impl Display) {
        self.fields.push(format!(r#""{name}":{json}"#));
    }

    pub fn with_figures(mut self, Measurement { elapsed, latencies }: &Measurement) -> Self {
        let (requests, seconds) = (latencies.count(), elapsed.as_secs_f64());
        self.line("requests", format!("{requests} in {seconds:.3} s"));
        self.field("requests", requests);
        self.field("seconds", format!("{seconds:.6}"));

        let rate = requests as f64 / seconds.max(1e-9);
        self.line("rate", format!("{rate:.0} a second"));
        self.field("requests_per_second", format!("{rate:.0}"));

        let micros = PERCENTILES.map(|(name, rank)| (name, latencies.permille(rank) as f64 / 1e3));
        let text = micros.map(|(name, micros)| format!("{name} {:.3}", micros / 1e3));
        let json = micros.map(|(name, micros)| format!(r#""{name}":{micros:.1}"#));
        self.line("latency, ms", text.join("   "));
        self.field("latency_us", format!("{{{}}}", json.join(",")));
        self
    }

    pub fn to_text(&self) -> String {
        self.lines.join("\n")
    }

    pub fn to_json(&self) -> String {
        format!("{{{}}}", self.fields.join(","))
    }
}
