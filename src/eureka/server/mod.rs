//! The Eureka server: a worker of its own, behind the shared poll thread.
//!
//! [`node::Node`] and its routes are the logic. This module runs them, and starts a thread for each
//! thing that blocks: every peer, the copy at the start, encoding lists, and saving.

mod change_queue;
mod cluster;
mod dashboard;
mod encoder;
mod node;
mod peer;
mod routes;
mod status;
mod store;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Instance, ServerConfig, ServiceUrl};
use crate::admin::web::Counter;
use crate::clock::Now;
use crate::error::{Error, Result};
use crate::http::{Connections, Response};
use crate::net::{ConnectionId, Events, Listener, PollHandle, Service};
use cluster::Members;
pub use dashboard::{Search, Showing};
use encoder::Encoder;
pub use node::Node;
use peer::Peers;
use routes::Site;
use store::{Loaded, Saver, Store};

/// Half of the second within which a lapsed lease goes.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(5);

enum Message {
    Net(Events),
    /// To a request for an admin route.
    Answer(ConnectionId, Response),
    Encoded(ConnectionId, Response),
    Visit(Box<dyn FnOnce(&Node) + Send>),
    Peers(Vec<ServiceUrl>),
    /// What the peers hold, or `None` if none has answered.
    Copied(Option<Vec<Instance>>),
    /// A peer does not know this instance, or has an older record of it.
    PeerLacks {
        peer: ServiceUrl,
        app: String,
        id: String,
    },
    PeerHasNewer(Arc<Instance>),
    SaveEnded {
        has_failed: bool,
    },
    Stop,
}

/// Dropping it stops the driver.
pub struct Running(mpsc::Sender<Message>);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.send(Message::Stop);
    }
}

/// Lets another thread look at the node.
pub struct Visitor(mpsc::Sender<Message>);

impl Visitor {
    pub fn visit(&self, look: impl FnOnce(&Node) + Send + 'static) {
        _ = self.0.send(Message::Visit(Box::new(look)));
    }
}

pub struct Driver {
    node: Node,
    members: Members,
    store: Option<Store>,
    sender: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
}

impl Driver {
    /// Loads the saved registry, and finds itself among the service URLs.
    pub fn open(config: ServerConfig, data_dir: Option<&Path>) -> Result<(Self, Running)> {
        let store = data_dir.map(Store::lock).transpose()?;
        let saved = store.as_ref().map_or(Ok(Loaded::Nothing), Store::load)?;
        let members = Members::sort_out(&config, config.peers.clone());
        let own = cluster::own_instance(&config, &members, Now::read().wall_ms);
        let node = Node::new(config, own, members.others.clone(), saved, Now::read());
        let (sender, inbox) = mpsc::channel();
        Ok((Self { node, members, store, sender: sender.clone(), inbox }, Running(sender)))
    }

    pub fn service(&self, listener: Listener) -> Service {
        let sender = self.sender.clone();
        let report = Box::new(move |events| _ = sender.send(Message::Net(events)));
        Service { listeners: vec![listener], max_frame_bytes: None, report }
    }

    pub fn visitor(&self) -> Visitor {
        Visitor(self.sender.clone())
    }

    pub fn run(self, poll: &PollHandle, admin: &Counter) -> Result {
        let Self { node, members, store, sender, inbox } = self;
        let mut peers = Peers::new(&node.config, &sender);
        peers.set(&members.others)?;
        let _watcher = cluster::watch(&node.config, members.others, node.has_saved_state, &sender)?;
        let mut worker = Worker {
            connections: Connections::with_share(2),
            encoder: Encoder::start(&sender)?,
            saver: store.map(|store| Saver::start(store, &node.registry, &sender)).transpose()?,
            last_sweep: Instant::now(),
            is_stopping: false,
            node,
            peers,
            sender,
        };
        while !worker.is_stopping {
            worker.replicate();
            let first = inbox.recv_timeout(worker.patience());
            worker.node.now = Now::read();
            first.into_iter().chain(inbox.try_iter()).try_for_each(|it| worker.handle(it))?;
            worker.take_turn(poll, admin);
        }
        worker.finish()
    }
}

/// What a running driver holds.
struct Worker {
    node: Node,
    connections: Connections,
    peers: Peers,
    encoder: Encoder,
    saver: Option<Saver>,
    sender: mpsc::Sender<Message>,
    last_sweep: Instant,
    is_stopping: bool,
}

impl Worker {
    fn next_sweep(&self) -> Instant {
        let is_idle = self.connections.is_empty() && self.node.registry.is_idle();
        self.last_sweep + if is_idle { IDLE_SWEEP_INTERVAL } else { SWEEP_INTERVAL }
    }

    /// How long it may wait for a message.
    fn patience(&self) -> Duration {
        match self.connections.has_work() {
            true => Duration::ZERO,
            false => self.next_sweep().saturating_duration_since(Instant::now()),
        }
    }

    fn handle(&mut self, message: Message) -> Result {
        let (now, node) = (self.node.now.instant, &mut self.node);
        match message {
            Message::Net(events) => {
                events.into_iter().for_each(|(id, it)| self.connections.handle_event(id, it, now));
            }
            Message::Answer(id, response) => self.connections.answer(id, response, now),
            Message::Encoded(id, response) => {
                self.encoder.note_encoded();
                self.connections.answer(id, response, now);
            }
            Message::Visit(look) => look(node),
            Message::Peers(urls) => {
                self.peers.set(&urls)?;
                node.peers = urls;
            }
            Message::Copied(instances) => node.handle_copy(instances),
            Message::PeerLacks { peer, app, id } => {
                self.peers.send_to(&peer, node.registration_of(&app, &id), now);
            }
            Message::PeerHasNewer(instance) => node.handle_newer(instance),
            Message::SaveEnded { has_failed } => {
                self.saver.iter_mut().for_each(|saver| saver.note_ended(has_failed, now));
            }
            Message::Stop => self.is_stopping = true,
        }
        Ok(())
    }

    fn take_turn(&mut self, poll: &PollHandle, admin: &Counter) {
        let now = self.node.now.instant;
        let mut site = Site { node: &mut self.node, encoder: &mut self.encoder, admin };
        let mut commands = self.connections.take_turn(&mut site, now);
        for (id, request) in self.connections.take_deferred() {
            let sender = self.sender.clone();
            admin.submit(request, move |it| _ = sender.send(Message::Answer(id, it)));
        }
        if now >= self.next_sweep() {
            self.last_sweep = now;
            self.node.sweep();
            commands.extend(self.connections.sweep(now));
        }
        if !commands.is_empty() {
            poll.send(commands);
        }
        // Part of a registry, saved, would pass for the whole at the next start.
        if let Some(saver) = self.saver.as_mut().filter(|_| self.node.is_open()) {
            saver.save_if_due(&self.node.registry, now);
        }
    }

    fn replicate(&mut self) {
        self.peers.send(self.node.take_changes(), self.node.now.instant);
    }

    fn finish(mut self) -> Result {
        self.node.leave();
        self.replicate();
        let saver = self.saver.filter(|_| self.node.is_open());
        saver.map_or(Ok(()), |saver| saver.finish(&self.node.registry))
    }
}

/// A thread that is joined when this is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Joined {
    fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Self> {
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        thread.map(|thread| Self(Some(thread))).map_err(Error::System)
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
