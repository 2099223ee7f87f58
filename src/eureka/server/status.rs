//! What the server says of itself.

use super::node::Node;
use crate::eureka::ServiceUrl;
use crate::eureka::registry::History;
use crate::eureka::wire::{self, Format, Writer};
use crate::http::Response;

impl Node {
    pub fn status(&self, format: Format) -> Response {
        let minutes = (self.now.instant - self.started).as_secs() / 60;
        let urls =
            |peers: Vec<&ServiceUrl>| peers.iter().map(|url| format!("{url},")).collect::<String>();
        let (available, unavailable) = self.peers.iter().partition(|peer| self.lists(peer));
        let body = wire::document(format, "com.netflix.eureka.util.StatusInfo", |status| {
            status.object("generalStats", None, |general| {
                general.text("environment", &self.config.environment);
                general.text("datacenter", &self.config.data_center);
                general.text("server-uptime", &format!("{:02}:{:02}", minutes / 60, minutes % 60));
                general.text("instances", &self.registry.len().to_string());
                general.text(
                    "self-preservation",
                    &self.registry.is_preserving(self.now.instant).to_string(),
                );
            });
            status.object("applicationStats", None, |replicas| {
                replicas.text("registered-replicas", &urls(self.peers.iter().collect()));
                replicas.text("available-replicas", &urls(available));
                replicas.text("unavailable-replicas", &urls(unavailable));
            });
            status.object("instanceInfo", None, |own| own.instance(&self.own, 0));
        });
        Response::new(200, format.media_type(), body)
    }

    /// Whether the peer's own instance is listed here, by which Eureka judges it available.
    pub(super) fn lists(&self, peer: &ServiceUrl) -> bool {
        let mut servers = self.registry.instances_of(&self.own.app);
        servers.any(|server| server.host_name == peer.host() && server.id() != self.own.id())
    }

    /// For `/metrics`: each one's name, value and help.
    pub fn figures(&self) -> [(&'static str, usize, &'static str); 6] {
        let (applications, up) = self.registry.census();
        let is_preserving = self.registry.is_preserving(self.now.instant);
        [
            ("eureka_instances", self.registry.len(), "Registered instances."),
            ("eureka_instances_up", up, "Registered instances whose status is UP."),
            ("eureka_applications", applications, "Applications that have instances."),
            ("eureka_self_preservation", is_preserving.into(), "One while eviction is paused."),
            ("eureka_serving_lists", self.is_open().into(), "Zero while lists are refused."),
            ("eureka_peers", self.peers.len(), "Servers that this one replicates with."),
        ]
    }

    /// A server that refuses lists is alive, and must go on getting registrations.
    pub fn health(&self, needs_lists: bool) -> Response {
        let (code, status) =
            if needs_lists && !self.is_open() { (503, "OUT_OF_SERVICE") } else { (200, "UP") };
        Response::new(
            code,
            Format::Json.media_type(),
            format!(r#"{{"status":"{status}"}}"#).into_bytes(),
        )
    }

    pub fn history(&self) -> Response {
        let list = |writer: &mut Writer, name, history: &History| {
            writer.begin_list(name);
            for (time_ms, app, id) in history {
                writer.begin_item("");
                writer.number("timestamp", time_ms);
                writer.text("app", app);
                writer.text("id", id);
                writer.end_item("");
            }
            writer.end_list();
        };
        let body = wire::document(Format::Json, "lastn", |writer| {
            list(writer, "registered", &self.registry.registrations);
            list(writer, "cancelled", &self.registry.cancellations);
        });
        Response::new(200, Format::Json.media_type(), body)
    }
}
