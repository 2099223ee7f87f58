//! `/metrics`, in Prometheus's text format. No name or label holds anything that a client chose.

use std::fmt::{Display, Write};
use std::time::Instant;

use super::{Backend, Caller};
use crate::admin::{VERSION, figures};
use crate::http::Response;
use crate::status::{EnsembleStatus, Histogram, Mode, TurnTimes};
use crate::zookeeper::status::Status;

#[derive(Default)]
struct Page(String);

pub fn respond(caller: &Caller, backend: &Backend) -> Result<Response, Response> {
    let mut page = Page::default();
    page.family("paddock_build_info", "gauge", "Always one, with the version as a label.");
    page.sample("paddock_build_info", format_args!("{{version=\"{VERSION}\"}}"), 1);
    if backend.config.zookeeper && caller.may_see_zookeeper() {
        page.zookeeper(&backend.status()?);
    }
    #[cfg(feature = "eureka")]
    if let Some((figures, refusals)) =
        backend.with_eureka(|node| (node.figures(), node.refusals.clone()))?
    {
        for (name, value, help) in figures {
            page.single(name, value, help);
        }
        let name = "eureka_refused_requests_total";
        page.family(name, "counter", "Requests to Eureka's ports that were refused.");
        for (status, count) in refusals {
            page.sample(name, format_args!("{{status=\"{status}\"}}"), count);
        }
    }
    let is_visible = |(name, _): &&(&str, _)| *name != "zookeeper" || caller.may_see_zookeeper();
    page.turns(backend.loops.iter().filter(is_visible));
    Ok(Response::new(200, "text/plain; version=0.0.4; charset=utf-8", page.0.into_bytes()))
}

impl Page {
    fn zookeeper(&mut self, status: &Status) {
        for figure in figures::of_server(status) {
            self.single(figure.name, figure.value, figure.help);
        }
        for (name, times, help) in figures::summaries(status) {
            self.family(name, "summary", help);
            self.sample(name, "_sum", times.total_us as f64 / 1e3);
            self.sample(name, "_count", times.count());
        }
        let help = "One for the mode that clients are served in, if any.";
        self.family("paddock_mode", "gauge", help);
        for mode in [Mode::Standalone, Mode::Leader, Mode::Follower, Mode::Observer, Mode::ReadOnly]
        {
            let label = format!("{{mode=\"{}\"}}", mode.name());
            self.sample("paddock_mode", label, u8::from(status.mode == Some(mode)));
        }
        self.single("paddock_zxid", status.zxid.0, "The last transaction applied.");
        self.histogram("request", &status.request_times, "Time to answer a request.");
        self.histogram("write", &status.write_times, "Time to answer a write.");
        self.histogram("log_sync", &status.sync_times, "Time to append and sync.");
        if let Some(ensemble) = &status.ensemble {
            self.ensemble(ensemble);
        }
    }

    fn ensemble(&mut self, ensemble: &EnsembleStatus) {
        let leader = ensemble.leader.map_or(-1, |id| i64::from(id.0));
        self.single("raft_leader_id", leader, "The member that leads, or -1 if none is known.");
        let name = "raft_peer_lag_entries";
        self.family(name, "gauge", "On the leader, the entries that a peer has not acknowledged.");
        for peer in &ensemble.peers {
            let Some(matched) = peer.matched_index else { continue };
            let lag = ensemble.last_index.saturating_sub(matched);
            self.sample(name, format_args!("{{member=\"{}\"}}", peer.id), lag);
        }
    }

    fn turns<'a>(&mut self, loops: impl Iterator<Item = &'a (&'static str, TurnTimes)>) {
        let now = Instant::now();
        let loops = loops.map(|(name, times)| (format!("loop=\"{name}\""), times.read(now)));
        let loops: Vec<_> = loops.collect();
        let name = "paddock_longest_turn_seconds";
        self.family(name, "gauge", "A loop's longest turn in the last one to two minutes.");
        for (label, (_, longest)) in &loops {
            self.sample(name, format_args!("{{{label}}}"), longest.as_secs_f64());
        }
        let name = "paddock_turn_duration_seconds";
        self.family(name, "histogram", "Time that a loop works between two looks at its input.");
        for (label, (times, _)) in &loops {
            self.series(name, Some(label), times);
        }
    }

    /// A metric of one sample. Its name gives its type.
    fn single(&mut self, name: &str, value: impl Display, help: &str) {
        let kind = match name.rsplit('_').next() {
            Some("total") => "counter",
            // ZooKeeper has gauges named so, which Prometheus allows only without a type.
            Some("count") => "untyped",
            _ => "gauge",
        };
        self.family(name, kind, help);
        self.sample(name, "", value);
    }

    fn histogram(&mut self, subject: &str, times: &Histogram, help: &str) {
        let name = &format!("paddock_{subject}_duration_seconds");
        self.family(name, "histogram", help);
        self.series(name, None, times);
    }

    /// The samples of one histogram in the family `name`.
    fn series(&mut self, name: &str, label: Option<&str>, times: &Histogram) {
        let first = label.map(|label| format!("{label},")).unwrap_or_default();
        for (bound_us, count) in times.buckets() {
            let bound = bound_us as f64 / 1e6;
            self.sample(name, format_args!("_bucket{{{first}le=\"{bound}\"}}"), count);
        }
        self.sample(name, format_args!("_bucket{{{first}le=\"+Inf\"}}"), times.count());
        let labels = label.map(|label| format!("{{{label}}}")).unwrap_or_default();
        self.sample(name, format_args!("_sum{labels}"), times.total_us as f64 / 1e6);
        self.sample(name, format_args!("_count{labels}"), times.count());
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: &str, suffix: impl Display, value: impl Display) {
        _ = writeln!(self.0, "{name}{suffix} {value}");
    }
}
