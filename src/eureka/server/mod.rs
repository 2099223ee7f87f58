//! The Eureka server: a worker of its own, behind the shared poll thread.
//!
//! [`node::Node`], with its [`routes`] and its [`replication`], is the logic. This module runs it,
//! and starts a thread for each thing that blocks: every peer, encoding lists, and saving.

mod activity;
mod actuator;
mod change_queue;
mod dashboard;
mod encoder;
mod gate;
mod identity;
mod links;
mod node;
mod peer;
mod replication;
mod replicator;
mod routes;
#[cfg(test)]
mod simulation;
mod site;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use log::warn;

use super::{ServerConfig, ServiceUrl, wire};
use crate::admin::web::Counter;
use crate::clock::Now;
use crate::error::{Error, Result};
use crate::http::{Connections, Response};
use crate::membership::MemberId;
use crate::membership::calls::{Callee, Caller, Reply};
use crate::net::{ConnectionId, Event, Events, Listener, PollHandle, Service};
pub use dashboard::{Search, Showing};
use encoder::Encoder;
use identity::Urls;
use links::Links;
pub use node::Node;
use node::Origin;
use peer::PeerId;
use replication::Report;
use site::Site;
#[cfg(feature = "inspect")]
pub use store::check_saved_registry;
use store::{Loaded, Saver, Store};
use transport::MemberCallee;

/// Half of the second within which a lapsed lease goes.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Its place among the service's listeners.
const MANAGEMENT_LISTENER: usize = 1;

enum Message {
    Net(Events),
    /// To a request for an admin route.
    Answer(ConnectionId, Response),
    Encoded(ConnectionId, Response),
    Visit(Box<dyn FnOnce(&mut Node) + Send>),
    Urls(Vec<ServiceUrl>),
    Members(Option<Vec<MemberId>>),
    /// From another member.
    Call(Vec<u8>, Reply),
    FromPeer(PeerId, Box<Report>),
    SaveEnded {
        has_failed: bool,
    },
    /// With the thread's name.
    Panicked(&'static str),
    Stop,
}

/// Dropping it stops the driver.
pub struct Running {
    sender: mpsc::Sender<Message>,
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    alive: Weak<()>,
}

impl Running {
    pub fn stop(&self) {
        _ = self.sender.send(Message::Stop);
    }

    /// Whether the driver has ended, with all its threads.
    #[cfg(feature = "cluster")]
    pub fn has_ended(&self) -> bool {
        self.alive.strong_count() == 0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Lets another thread look at the node.
pub struct Visitor(mpsc::Sender<Message>);

impl Visitor {
    pub fn visit(&self, look: impl FnOnce(&Node) + Send + 'static) {
        _ = self.0.send(Message::Visit(Box::new(|node| look(node))));
    }
}

pub struct Driver {
    node: Node,
    store: Option<Store>,
    has_loaded: bool,
    caller: Option<Arc<dyn Caller>>,
    sender: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
    /// Held until it has ended, for [`Running`] to see.
    alive: Arc<()>,
}

impl Driver {
    /// Loads the saved registry, and finds itself among the service URLs. A member of an ensemble
    /// gives its `caller`.
    pub fn open(
        config: ServerConfig,
        data_dir: Option<&Path>,
        caller: Option<Arc<dyn Caller>>,
    ) -> Result<(Self, Running)> {
        let store = data_dir.map(Store::lock).transpose()?;
        let saved = store.as_ref().map_or(Ok(Loaded::Nothing), Store::load)?;
        let has_loaded = matches!(saved, Loaded::Whole { .. });
        let id = getrandom::u64().map_err(|error| Error::System(error.into()))?;
        let urls = Urls::sort_out(&config, config.peers.clone());
        let own = identity::own_instance(&config, &urls, Now::read().wall_ms);
        let origin = Origin { id, own, peers: urls.others, is_member: caller.is_some(), saved };
        let node = Node::new(config, origin, Now::read());
        let (sender, inbox) = mpsc::channel();
        let alive = Arc::new(());
        let running = Running { sender: sender.clone(), alive: Arc::downgrade(&alive) };
        Ok((Self { node, store, has_loaded, caller, sender, inbox, alive }, running))
    }

    pub fn service(&self, main: Listener, management: Option<Listener>) -> Service {
        let sender = self.sender.clone();
        let report = Box::new(move |events| _ = sender.send(Message::Net(events)));
        let listeners = [main].into_iter().chain(management).collect();
        Service { listeners, max_frame_bytes: None, report }
    }

    pub fn visitor(&self) -> Visitor {
        Visitor(self.sender.clone())
    }

    pub fn callee(&self) -> Box<dyn Callee> {
        Box::new(MemberCallee(self.sender.clone()))
    }

    pub fn run(self, poll: &PollHandle, admin: &Counter) -> Result {
        self.run_with(|worker| worker.serve_http(poll, admin))
    }

    fn run_with(self, mut serve_http: impl FnMut(&mut Worker)) -> Result {
        let Self { node, store, has_loaded, caller, sender, inbox, alive: _alive } = self;
        let watcher = identity::watch(&node.config, &sender)?;
        let now = node.now.instant;
        let mut worker = Worker {
            connections: Connections::with_share(2),
            management: Connections::with_share(16),
            links: Links::new(caller, &sender),
            encoder: Encoder::start(&sender)?,
            saver: store.map(|store| Saver::start(store, &sender, now)).transpose()?,
            has_loaded,
            last_sweep: now,
            is_stopping: false,
            node,
            sender,
        };
        let mut outcome = worker.links.follow(&worker.node);
        while outcome.is_ok() && !worker.is_stopping {
            worker.replicate();
            let first = inbox.recv_timeout(worker.patience());
            worker.node.now = Now::read();
            outcome =
                first.into_iter().chain(inbox.try_iter()).try_for_each(|it| worker.handle(it));
            worker.sweep_if_due();
            worker.node.open_if_ready();
            serve_http(&mut worker);
            worker.node.consume_feed();
            worker.save_if_due();
        }
        let saved = worker.finish();
        drop(watcher);
        let late_panic = inbox.try_iter().find_map(|message| match message {
            Message::Panicked(name) => Some(Err(panicked(name))),
            _ => None,
        });
        outcome.and(saved).and(late_panic.unwrap_or(Ok(())))
    }
}

/// What a running driver holds.
struct Worker {
    node: Node,
    connections: Connections,
    /// Those of the management port.
    management: Connections,
    links: Links,
    encoder: Encoder,
    saver: Option<Saver>,
    /// Whether it started from a saved registry.
    has_loaded: bool,
    sender: mpsc::Sender<Message>,
    last_sweep: Instant,
    is_stopping: bool,
}

impl Worker {
    fn next_sweep(&self) -> Instant {
        let has_connections = !self.connections.is_empty() || !self.management.is_empty();
        let is_idle = !has_connections && self.node.is_open() && self.node.registry.is_idle();
        self.last_sweep + if is_idle { IDLE_SWEEP_INTERVAL } else { SWEEP_INTERVAL }
    }

    /// How long it may wait for a message.
    fn patience(&self) -> Duration {
        let has_requests = self.connections.has_work() || self.management.has_work();
        if has_requests && !self.node.delays_requests() {
            return Duration::ZERO;
        }
        self.next_sweep().saturating_duration_since(Instant::now())
    }

    fn handle(&mut self, message: Message) -> Result {
        let (now, node) = (self.node.now.instant, &mut self.node);
        match message {
            Message::Net(events) => {
                for (id, event) in events {
                    let is_management = self.management.has(id)
                        || matches!(event, Event::Accepted { listener: MANAGEMENT_LISTENER, .. });
                    let port =
                        if is_management { &mut self.management } else { &mut self.connections };
                    port.handle_event(id, event, now);
                }
            }
            Message::Answer(id, response) => self.connections.answer(id, response, now),
            Message::Encoded(id, response) => {
                self.encoder.note_encoded();
                self.connections.answer(id, response, now);
            }
            Message::Visit(look) => {
                let ports = [&self.connections, &self.management];
                node.port_refusals = ports.map(|port| port.refusals().clone());
                look(node);
            }
            Message::Urls(urls) => {
                node.set_urls(urls);
                self.links.follow(node)?;
            }
            Message::Members(others) => {
                node.set_members(others);
                self.links.follow(node)?;
            }
            Message::Call(request, reply) => match wire::decode_sync(&request, node.now.wall_ms) {
                Ok(request) => {
                    reply(wire::encode_sync(&node.answer_sync(request, true), node.now.wall_ms));
                }
                Err(why) => {
                    warn!("refusing another member's request: {why}");
                    reply(Vec::new());
                }
            },
            Message::FromPeer(peer, report) => node.handle_report(&peer, *report),
            Message::SaveEnded { has_failed } => {
                if let Some(saver) = &mut self.saver {
                    saver.note_ended(has_failed, now);
                }
            }
            Message::Panicked(name) => return Err(panicked(name)),
            Message::Stop => self.is_stopping = true,
        }
        Ok(())
    }

    fn sweep_if_due(&mut self) {
        if self.node.now.instant >= self.next_sweep() {
            self.last_sweep = self.node.now.instant;
            self.node.sweep();
        }
    }

    fn serve_http(&mut self, poll: &PollHandle, admin: &Counter) {
        if self.node.delays_requests() {
            return;
        }
        let (now, mut commands) = (self.node.now.instant, Vec::new());
        for (port, is_management) in [(&mut self.connections, false), (&mut self.management, true)]
        {
            let (node, encoder) = (&mut self.node, &mut self.encoder);
            commands.extend(port.take_turn(&mut Site { node, encoder, admin, is_management }, now));
            if self.last_sweep == now {
                commands.extend(port.sweep(now));
            }
        }
        for (id, request) in self.connections.take_deferred() {
            let sender = self.sender.clone();
            admin.submit(request, move |it| _ = sender.send(Message::Answer(id, it)));
        }
        if !commands.is_empty() {
            poll.send(commands);
        }
    }

    /// Part of a registry, saved, would pass for the whole at the next start.
    fn may_save(&self) -> bool {
        self.has_loaded || self.node.is_open()
    }

    fn save_if_due(&mut self) {
        if self.may_save()
            && let Some(saver) = &mut self.saver
        {
            saver.save_if_due(&mut self.node);
        }
    }

    fn replicate(&mut self) {
        let expires = self.node.now.instant + self.node.config.max_replication_delay;
        let updates = self.node.take_updates();
        self.node.dropped_updates += self.links.send(&updates, expires);
    }

    /// Also ends the other threads.
    fn finish(mut self) -> Result {
        self.node.leave();
        self.node.consume_feed();
        self.replicate();
        self.links.close();
        let saver = self.saver.take().filter(|_| self.may_save());
        saver.map_or(Ok(()), |saver| saver.finish(&self.node.registry, self.node.now))
    }
}

fn panicked(thread_name: &str) -> Error {
    Error::System(io::Error::other(format!("{thread_name} panicked")))
}

/// A thread that is joined when this is dropped. If it panics, the server stops.
struct Joined(Option<JoinHandle<()>>);

impl Joined {
    fn spawn(
        name: &'static str,
        reporter: &mpsc::Sender<Message>,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let reporter = reporter.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                _ = reporter.send(Message::Panicked(name));
            }
        });
        thread.map(|thread| Self(Some(thread))).map_err(Error::System)
    }

    fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
