//! Registers the instance, keeps its lease, and cancels it at the end.

use std::time::Instant;

use super::Result;
use super::schedule::{Schedule, Step};
use super::servers::{Server, Servers};
use super::worker::Task;
use crate::clock::Now;
use crate::eureka::http_client::Method;
use crate::eureka::wire::{Format, encode_instance};
use crate::eureka::{Instance, Status};

const NOT_FOUND: u16 = 404;

pub struct Registrar {
    servers: Servers,
    instance: Instance,
    schedule: Schedule,
    /// The `lastDirtyTimestamp` of the last record that a server took.
    accepted_ms: i64,
    /// `UP` or `OUT_OF_SERVICE`, if a server may have that. It would keep either of the two when
    /// sent the other, so the way between them leads through `DOWN`.
    sticky_status: Option<Status>,
}

impl Registrar {
    pub fn new(servers: Servers, instance: Instance) -> Self {
        let schedule = Schedule::new(instance.lease.interval(), Instant::now());
        Self { servers, instance, schedule, accepted_ms: 0, sticky_status: None }
    }

    /// Sends the changed record at once.
    pub fn update(&mut self, change: impl FnOnce(&mut Instance)) -> Result {
        change(&mut self.instance);
        self.register()
    }

    fn register(&mut self) -> Result {
        let (began, status) = (Instant::now(), self.instance.status);
        let mut result = Ok(());
        if status.is_sticky() && self.sticky_status.is_some_and(|held| held != status) {
            result = self.send_record(Status::Down);
        }
        let result = result.and_then(|()| self.send_record(status));
        self.reschedule(Step::Register, began, result)
    }

    fn send_record(&mut self, status: Status) -> Result {
        // Of two records the later wins, even if they come within a millisecond.
        self.instance.last_dirty_ms =
            Now::read().wall_ms.max(self.instance.last_dirty_ms.saturating_add(1));
        let record = Instance { status, ..self.instance.clone() };
        let (path, json) = (["apps", &record.app], encode_instance(&record, Format::Json));
        let sticky_status = status.is_sticky().then_some(status);
        // A request that fails may still have arrived.
        self.sticky_status = sticky_status.or(self.sticky_status);
        let action = self.action("register");
        self.servers.ask(&action, |server| server.request(Method::POST, &path, &[], &json, &[]))?;
        self.accepted_ms = record.last_dirty_ms;
        self.sticky_status = sticky_status;
        Ok(())
    }

    fn renew(&mut self) -> Result {
        let (began, action) = (Instant::now(), self.action("renew the lease of"));
        let path = ["apps", &self.instance.app, self.instance.id()];
        let accepted_ms = self.accepted_ms.to_string();
        let query = [("status", self.instance.status.name()), ("lastDirtyTimestamp", &accepted_ms)];
        let renew = |server: &Server| server.request(Method::PUT, &path, &query, &[], &[NOT_FOUND]);
        let answer = self.servers.ask(&action, renew);
        if answer.as_ref().is_ok_and(|answer| answer.status == NOT_FOUND) {
            self.schedule.forgotten(began);
            return self.register();
        }
        self.reschedule(Step::Renew, began, answer.map(drop))
    }

    fn reschedule(&mut self, step: Step, began: Instant, result: Result) -> Result {
        match result {
            Ok(()) => self.schedule.succeeded(step, began),
            Err(_) => self.schedule.failed(step, Instant::now()),
        }
        result
    }

    fn action(&self, verb: &str) -> String {
        format!("{verb} {}/{}", self.instance.app, self.instance.id())
    }
}

impl Task for Registrar {
    const THREAD_NAME: &str = "paddock-lease";

    fn due(&self) -> Instant {
        self.schedule.next().0
    }

    fn run(&mut self) -> Result {
        match self.schedule.next().1 {
            Step::Register => self.register(),
            Step::Renew => self.renew(),
        }
    }

    fn finish(&mut self) -> Result {
        let action = self.action("deregister");
        let path = ["apps", &self.instance.app, self.instance.id()];
        let cancel =
            |server: &Server| server.request(Method::DELETE, &path, &[], &[], &[NOT_FOUND]);
        self.servers.ignore_stop();
        self.servers.ask(&action, cancel).map(drop)
    }
}
