//! `/metrics`, in Prometheus's text format. No name or label holds anything that a client chose.

use std::fmt::{Display, Write};

use super::{Backend, Caller};
use crate::admin::{VERSION, figures};
use crate::http::Response;
use crate::status::{EnsembleStatus, Histogram, Mode};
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
        for (bound_us, count) in times.buckets() {
            self.sample(name, format_args!("_bucket{{le=\"{}\"}}", bound_us as f64 / 1e6), count);
        }
        self.sample(name, "_bucket{le=\"+Inf\"}", times.count());
        self.sample(name, "_sum", times.total_us as f64 / 1e6);
        self.sample(name, "_count", times.count());
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: &str, suffix: impl Display, value: impl Display) {
        _ = writeln!(self.0, "{name}{suffix} {value}");
    }
}
