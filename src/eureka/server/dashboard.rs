//! The registry as the dashboard shows it. An answer takes at most one pass over the instances, and
//! its size does not depend on their number.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::node::Node;
use crate::eureka::instance::StatusCounts;
use crate::eureka::registry::{History, LeaseState, Standing, clipped};
use crate::eureka::{DataCenter, Instance, Status};

const PAGE_INSTANCES: usize = 50;
const PAGE_APPLICATIONS: usize = 25;
const SUMMARY_ROWS: usize = 6;
const MAX_CHANGES: usize = 200;

pub struct Search {
    /// In lower case.
    pub text: String,
    pub showing: Showing,
    /// Narrows the instances, and not the applications.
    pub app: Option<String>,
    pub page: usize,
    pub app_page: usize,
}

pub enum Showing {
    All,
    Status(Status),
    Overdue,
}

impl Search {
    fn matches(&self, instance: &Instance, standing: &Standing, scratch: &mut String) -> bool {
        let is_shown = match self.showing {
            Showing::All => true,
            Showing::Status(status) => instance.status == status,
            Showing::Overdue => standing.state != LeaseState::Current,
        };
        let Instance { app, host_name, ip_address, vip_address, metadata, .. } = instance;
        let metadata = metadata.iter().flat_map(|(key, value)| [key, value]);
        let others = [app, host_name, ip_address].into_iter().chain(vip_address).chain(metadata);
        let mut fields = others.map(String::as_str).chain([instance.id()]);
        is_shown && (self.text.is_empty() || fields.any(|field| self.is_in(field, scratch)))
    }

    fn is_in(&self, field: &str, scratch: &mut String) -> bool {
        if field.is_ascii() {
            field.clone_into(scratch);
            scratch.make_ascii_lowercase();
        } else {
            *scratch = field.to_lowercase();
        }
        scratch.contains(&self.text)
    }
}

/// Counts instances, which come in the order of their applications.
#[derive(Default)]
struct Applications<'a>(Vec<Application<'a>>);

struct Application<'a> {
    name: &'a str,
    statuses: StatusCounts,
}

impl<'a> Applications<'a> {
    fn add(&mut self, instance: &'a Instance) {
        match self.0.last_mut().filter(|last| last.name == instance.app) {
            Some(last) => last.statuses.add(instance.status),
            None => {
                let statuses = StatusCounts::from_iter([instance.status]);
                self.0.push(Application { name: &instance.app, statuses });
            }
        }
    }
}

impl Application<'_> {
    fn instances(&self) -> usize {
        self.statuses.total()
    }

    fn not_up(&self) -> usize {
        self.instances() - self.statuses.of(Status::Up)
    }

    fn to_json(&self) -> Value {
        let statuses = self.statuses.present().map(|(status, count)| (status.name(), count));
        let statuses = Value::from_iter(statuses);
        json!({"name": clipped(self.name), "instances": self.instances(), "statuses": statuses})
    }
}

impl Node {
    /// From counters alone.
    pub fn summary(&self) -> Value {
        let (applications, up) = self.registry.census();
        let peers = self.actual_peers();
        let peers =
            peers.map(|it| json!({"url": it.id.to_string(), "isListed": self.is_available(it)}));
        let self_preservation = match self.config.self_preservation {
            _ if self.registry.is_preserving() => "active",
            true => "ready",
            false => "off",
        };
        json!({
            "isOpen": self.is_open(),
            "uptimeMs": self.uptime().as_millis() as u64,
            "environment": self.config.environment,
            "dataCenter": self.config.data_center,
            "applications": applications,
            "instances": self.registry.len(),
            "up": up,
            "heartbeats": self.registry.activity.heartbeats,
            "selfPreservation": self_preservation,
            "peers": Value::from_iter(peers),
        })
    }

    /// The part of the overview that takes a pass.
    pub fn survey(&self) -> Value {
        let (mut applications, mut overdue) = (Applications::default(), 0);
        for (instance, standing) in self.registry.leases(self.now.instant) {
            applications.add(instance);
            overdue += usize::from(standing.state != LeaseState::Current);
        }
        let mut applications = applications.0;
        applications.sort_by_cached_key(|app| Reverse((app.not_up(), app.instances())));
        let foremost = applications.iter().take(SUMMARY_ROWS).map(Application::to_json);
        json!({
            "overdue": overdue,
            "foremost": Value::from_iter(foremost),
            "changes": self.changes(SUMMARY_ROWS),
        })
    }

    pub fn search(&self, search: &Search) -> Value {
        let (mut applications, mut found) = (Applications::default(), Vec::new());
        let scratch = &mut String::new();
        for (instance, standing) in self.registry.leases(self.now.instant) {
            if search.matches(instance, &standing, scratch) {
                applications.add(instance);
                if search.app.as_ref().is_none_or(|app| *app == instance.app) {
                    found.push((instance, standing));
                }
            }
        }
        let applications =
            page(&applications.0, search.app_page, PAGE_APPLICATIONS, Application::to_json);
        let instances = page(&found, search.page, PAGE_INSTANCES, |(one, lease)| row(one, lease));
        json!({"applications": applications, "instances": instances})
    }

    pub fn describe(&self, app: &str, id: &str) -> Option<Value> {
        let (instance, standing) = self.registry.lease(app, id, self.now.instant)?;
        let mut described = row(instance, &standing);
        for (name, value) in [
            ("hostName", json!(instance.host_name)),
            ("ipAddress", json!(instance.ip_address)),
            ("port", json!(instance.port.enabled.then_some(instance.port.number))),
            (
                "securePort",
                json!(instance.secure_port.enabled.then_some(instance.secure_port.number)),
            ),
            ("vipAddress", json!(instance.vip_address)),
            ("registeredMs", json!(instance.lease.registered_ms)),
            ("upSinceMs", json!(instance.lease.up_since_ms)),
            ("homePageUrl", json!(instance.home_page_url)),
            ("statusPageUrl", json!(instance.status_page_url)),
            ("healthCheckUrl", json!(instance.health_check_url)),
            ("metadata", json!(instance.metadata)),
        ] {
            described[name] = value;
        }
        Some(described)
    }

    pub fn recent_changes(&self) -> Value {
        self.changes(MAX_CHANGES)
    }

    /// Newest first. A change of status is known only while it is in the delta.
    fn changes(&self, limit: usize) -> Value {
        fn events<'a>(history: &'a History, kind: &'a str) -> impl Iterator<Item = Event<'a>> {
            history
                .iter()
                .map(move |(time_ms, app, id)| (*time_ms, kind, app.as_str(), id.as_str()))
        }
        /// Time, kind or new status, application, id.
        type Event<'a> = (i64, &'a str, &'a str, &'a str);

        let modified = self.registry.lately_modified();
        let mut all: Vec<Event> = modified
            .map(|one| (one.last_updated_ms, one.status.name(), one.app.as_str(), one.id()))
            .chain(events(&self.registry.activity.cancellations, "LEFT").take(limit))
            .chain(events(&self.registry.activity.registrations, "REGISTERED").take(limit))
            .collect();
        all.sort_by_key(|(time_ms, ..)| Reverse(*time_ms));
        Value::from_iter(all.into_iter().take(limit).map(|(time_ms, kind, app, id)| {
            json!({
                "kind": kind,
                "app": clipped(app),
                "id": clipped(id),
                "timeMs": time_ms,
                "ageMs": self.now.wall_ms - time_ms,
            })
        }))
    }
}

/// The last page stands in for one beyond it, since the list may have shrunk.
fn page<T>(items: &[T], number: usize, size: usize, to_json: impl Fn(&T) -> Value) -> Value {
    let number = number.min(items.len().saturating_sub(1) / size);
    let shown = Value::from_iter(items.iter().skip(number * size).take(size).map(to_json));
    json!({"page": number, "pageSize": size, "total": items.len(), "items": shown})
}

fn row(instance: &Instance, standing: &Standing) -> Value {
    let Instance { port, secure_port, .. } = instance;
    let port = if secure_port.enabled && !port.enabled { secure_port } else { port };
    let zone = match &instance.data_center {
        DataCenter::Amazon(metadata) => metadata.get("availability-zone"),
        _ => instance.metadata.get("zone"),
    };
    let state = match standing.state {
        LeaseState::Current => "current",
        LeaseState::Late => "late",
        LeaseState::Lapsed => "lapsed",
    };
    json!({
        "app": clipped(&instance.app),
        "id": clipped(instance.id()),
        "status": instance.status.name(),
        "isOverridden": instance.overridden_status != Status::Unknown,
        "address": format!("{}:{}", clipped(&instance.host_name), port.number),
        "zone": zone.map(|zone| clipped(zone)),
        "lease": {
            "state": state,
            "silentMs": standing.silence.as_millis() as u64,
            "durationMs": standing.term.as_millis() as u64,
            "intervalMs": u64::from(instance.lease.renewal_interval_secs) * 1000,
        },
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::eureka::registry::Source;
    use crate::eureka::server::simulation::Cluster;
    use crate::eureka::wire::{Change, ChangeKind};

    #[test]
    fn silent_leases_grow_late_and_lapse_under_self_preservation() {
        let mut cluster = Cluster::running(1);
        (0..5).for_each(|id| cluster.register(0, id));
        let node = cluster.node(0);
        let overdue = Search {
            text: String::new(),
            showing: Showing::Overdue,
            app: None,
            page: 0,
            app_page: 0,
        };
        for (seconds, state, silent, preservation) in
            [(44, "current", 0, "ready"), (1, "late", 4, "active"), (45, "lapsed", 4, "active")]
        {
            node.now.instant += Duration::from_secs(seconds);
            node.write(Change::new(ChangeKind::Heartbeat, "shop", "0"), Source::Here);
            node.sweep();
            assert_eq!(node.describe("SHOP", "0").unwrap()["lease"]["state"], "current");
            assert_eq!(node.describe("SHOP", "1").unwrap()["lease"]["state"], state);
            assert_eq!(node.search(&overdue)["instances"]["total"], silent);
            assert_eq!(node.survey()["overdue"], silent);
            assert_eq!(node.summary()["selfPreservation"], preservation);
        }
    }
}
