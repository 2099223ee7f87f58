//! The Eureka server: a worker of its own, behind the shared poll thread.
//!
//! [`node::Node`] and its routes are the logic. This module runs them, and starts a thread for each
//! thing that blocks: every peer, the copy at the start, and saving.

mod change_queue;
mod cluster;
mod dashboard;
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
        Service { listener, max_frame_bytes: None, report }
    }

    pub fn visitor(&self) -> Visitor {
        Visitor(self.sender.clone())
    }

    pub fn run(self, poll: &PollHandle, admin: &Counter) -> Result {
        let Self { mut node, members, store, sender, inbox } = self;
        let mut peers = Peers::new(&node.config, &sender);
        peers.set(&members.others)?;
        let _watcher = cluster::watch(&node.config, members.others, node.has_saved_state, &sender)?;
        let mut saver =
            store.map(|store| Saver::start(store, &node.registry, &sender)).transpose()?;
        let (mut connections, mut last_sweep) = (Connections::with_share(2), Instant::now());
        let mut is_stopping = false;
        while !is_stopping {
            peers.send(node.take_changes(), Instant::now());
            let is_idle = connections.is_empty() && node.registry.is_idle();
            let next_sweep =
                last_sweep + if is_idle { IDLE_SWEEP_INTERVAL } else { SWEEP_INTERVAL };
            let wait = next_sweep.saturating_duration_since(Instant::now());
            let first =
                inbox.recv_timeout(if connections.has_work() { Duration::ZERO } else { wait });
            let now = Now::read();
            node.now = now;
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Net(events) => {
                        events
                            .into_iter()
                            .for_each(|(id, e)| connections.handle_event(id, e, now.instant));
                    }
                    Message::Answer(id, response) => connections.answer(id, response, now.instant),
                    Message::Visit(look) => look(&node),
                    Message::Peers(urls) => {
                        peers.set(&urls)?;
                        node.peers = urls;
                    }
                    Message::Copied(instances) => node.handle_copy(instances),
                    Message::PeerLacks { peer, app, id } => {
                        peers.send_to(&peer, node.registration_of(&app, &id), now.instant);
                    }
                    Message::PeerHasNewer(instance) => node.handle_newer(instance),
                    Message::SaveEnded { has_failed } => {
                        saver.iter_mut().for_each(|saver| saver.note_ended(has_failed, now.instant))
                    }
                    Message::Stop => is_stopping = true,
                }
            }
            let mut commands =
                connections.take_turn(&mut Site { node: &mut node, admin }, now.instant);
            for (id, request) in connections.take_deferred() {
                let sender = sender.clone();
                admin.submit(request, move |it| _ = sender.send(Message::Answer(id, it)));
            }
            if now.instant >= next_sweep {
                last_sweep = now.instant;
                node.sweep();
                commands.extend(connections.sweep(now.instant));
            }
            if !commands.is_empty() {
                poll.send(commands);
            }
            // Part of a registry, saved, would pass for the whole at the next start.
            if let Some(saver) = saver.as_mut().filter(|_| node.is_open()) {
                saver.save_if_due(&node.registry, now.instant);
            }
        }
        node.leave();
        peers.send(node.take_changes(), Instant::now());
        saver.filter(|_| node.is_open()).map_or(Ok(()), |saver| saver.finish(&node.registry))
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
