//! A measurement as text or JSON.

use std::time::Duration;

use super::histogram::Histogram;
use super::plan::{Plan, Workload};

const PERCENTILES: [(&str, u64); 5] =
    [("p50", 500), ("p90", 900), ("p99", 990), ("p99.9", 999), ("max", 1000)];

pub struct Report {
    /// From the first request to the last reply.
    pub elapsed: Duration,
    /// In nanoseconds, from when a request was due until its reply was read.
    pub latencies: Histogram,
}

impl Report {
    pub fn to_text(&self, plan: &Plan) -> String {
        let Plan { workload, read_percent, connections, depth, value_bytes, nodes, .. } = plan;
        let work = match workload {
            Workload::Create => format!("{workload}, nodes"),
            Workload::Watch => format!("{workload}, one node"),
            Workload::Mixed => format!("{workload}, {read_percent}% reads, {nodes} nodes"),
            Workload::Read | Workload::Write => format!("{workload}, {nodes} nodes"),
        };
        let pace =
            plan.rate.map(|rate| format!(" at most, for {rate} a second")).unwrap_or_default();
        [
            format!("workload     {work} of {value_bytes} bytes"),
            format!("connections  {connections}, each with {depth} in flight{pace}"),
            self.figures_as_text(),
        ]
        .join("\n")
    }

    /// Holds no text from outside, so nothing needs escaping.
    pub fn to_json(&self, plan: &Plan) -> String {
        let mut fields = vec![
            format!(r#""workload":"{}""#, plan.workload),
            format!(r#""read_percent":{}"#, plan.read_percent),
            format!(r#""connections":{}"#, plan.connections),
            format!(r#""depth":{}"#, plan.depth),
            format!(r#""value_bytes":{}"#, plan.value_bytes),
            format!(r#""nodes":{}"#, plan.nodes),
        ];
        fields.extend(plan.rate.map(|rate| format!(r#""rate":{rate}"#)));
        fields.push(self.figures_as_json());
        format!("{{{}}}", fields.join(","))
    }

    pub fn figures_as_text(&self) -> String {
        let (requests, seconds) = (self.latencies.count(), self.elapsed.as_secs_f64());
        let latencies = self.percentiles(|name, micros| format!("{name} {:.3}", micros / 1e3));
        [
            format!("requests     {requests} in {seconds:.3} s"),
            format!("rate         {:.0} a second", self.rate()),
            format!("latency, ms  {}", latencies.join("   ")),
        ]
        .join("\n")
    }

    /// Members of an object, without its braces.
    pub fn figures_as_json(&self) -> String {
        let latencies = self.percentiles(|name, micros| format!(r#""{name}":{micros:.1}"#));
        [
            format!(r#""requests":{}"#, self.latencies.count()),
            format!(r#""seconds":{:.6}"#, self.elapsed.as_secs_f64()),
            format!(r#""requests_per_second":{:.0}"#, self.rate()),
            format!(r#""latency_us":{{{}}}"#, latencies.join(",")),
        ]
        .join(",")
    }

    fn rate(&self) -> f64 {
        self.latencies.count() as f64 / self.elapsed.max(Duration::from_nanos(1)).as_secs_f64()
    }

    fn percentiles(&self, show: impl Fn(&str, f64) -> String) -> [String; PERCENTILES.len()] {
        PERCENTILES.map(|(name, rank)| show(name, self.latencies.permille(rank) as f64 / 1e3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Report, Plan) {
        let mut latencies = Histogram::default();
        (0..995).for_each(|_| latencies.record(32_000));
        (0..5).for_each(|_| latencies.record(2_500_000));
        let plan = Plan::from_line("--workload mixed --connections 4").unwrap();
        (Report { elapsed: Duration::from_millis(250), latencies }, plan)
    }

    #[test]
    fn text() {
        let (report, plan) = sample();
        let expected = "\
workload     mixed, 90% reads, 1000 nodes of 100 bytes
connections  4, each with 32 in flight
requests     1000 in 0.250 s
rate         4000 a second
latency, ms  p50 0.032   p90 0.032   p99 0.032   p99.9 2.500   max 2.500";
        assert_eq!(report.to_text(&plan), expected);
    }

    #[test]
    fn json() {
        let (report, plan) = sample();
        let expected = concat!(
            r#"{"workload":"mixed","read_percent":90,"connections":4,"depth":32,"#,
            r#""value_bytes":100,"nodes":1000,"requests":1000,"seconds":0.250000,"#,
            r#""requests_per_second":4000,"#,
            r#""latency_us":{"p50":32.1,"p90":32.1,"p99":32.1,"p99.9":2500.0,"max":2500.0}}"#,
        );
        assert_eq!(report.to_json(&plan), expected);
    }
}
