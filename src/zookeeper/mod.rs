//! The server: its threads, and the worker that owns the database.
//!
//! [`worker::Worker`] is all of the logic and touches no socket, file or clock. [`driver`] runs it
//! on a thread and performs what it asks for.

#[cfg(feature = "cluster")]
mod calls;
mod client_ports;
mod disk;
mod driver;
mod frontend;
mod helpers;
mod inspection;
#[cfg(feature = "cluster")]
mod quorum;
mod sequencer;
mod session_keys;
#[cfg(all(test, feature = "cluster"))]
mod simulation;
pub mod status;
#[cfg(feature = "admin")]
mod web;
mod words;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::protocol::SessionId;
use driver::{Driver, Fault, Message, Remains};

/// A running server. Dropping it stops it.
///
/// ```
/// use paddock::{Config, Server};
///
/// # let directory = tempfile::tempdir().unwrap();
/// let mut config = Config::with_data_dir(directory.path());
/// config.extended_types = true;
/// let server = Server::start(config)?;
/// assert_ne!(server.address().port(), 0);
/// server.stop()?;
/// # Ok::<(), paddock::Error>(())
/// ```
#[derive(Debug)]
pub struct Server {
    stopper: Stopper,
    /// Ends after the server's other threads. `None` once joined.
    worker: Option<JoinHandle<Result<Remains>>>,
    /// With the ports that were bound.
    config: Config,
}

impl Server {
    /// Recovers the data and starts serving. Clients can connect as soon as this returns, or to a
    /// member of an ensemble as soon as it has a quorum.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.validate()?;
        let (sender, inbox) = mpsc::channel();
        let mut server = Self { stopper: Stopper(sender), worker: None, config };
        server.launch(Remains { inbox, memory: None })?;
        Ok(server)
    }

    /// The worker's own thread loads the tree, since an embedding program's allocator may keep
    /// freed memory for the thread that took it.
    fn launch(&mut self, Remains { inbox, memory }: Remains) -> Result {
        #[cfg(feature = "admin")]
        {
            self.config.admin.dashboard_key = Some(crate::admin::web::new_dashboard_key()?);
        }
        let (mut config, reporter) = (self.config.clone(), self.stopper.0.clone());
        let (started, bound_config) = mpsc::channel();
        let worker = helpers::spawn("paddock-worker", move || {
            let driver = Driver::start(&mut config, memory, &reporter)?;
            _ = started.send(config);
            driver.run(inbox)
        })?;
        let Ok(config) = bound_config.recv() else { return helpers::join(worker).map(drop) };
        (self.config, self.worker) = (config, Some(worker));
        Ok(())
    }

    /// Where it listens for ZooKeeper's clients, unless [`Config::zookeeper`] is off. With only a
    /// secure port, this is that port.
    pub fn address(&self) -> SocketAddr {
        self.config.address
    }

    /// Where it listens for clients that speak TLS, if [`Tls::port`](crate::Tls::port) is set.
    pub fn secure_address(&self) -> Option<SocketAddr> {
        self.config.tls.address()
    }

    /// Where it listens for HTTP, if [`Config::eureka`] is set.
    #[cfg(feature = "eureka")]
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.config.eureka.as_ref().map(|eureka| eureka.address)
    }

    /// Where it listens for the admin commands alone, if [`Config::admin`] opens that port.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.config.admin.server_address().filter(|_| self.config.zookeeper)
    }

    /// Where it listens for `/metrics` alone, if [`Config::admin`] opens that port.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.config.admin.metrics_address()
    }

    /// A link to the dashboard, if a port serves it. The link holds a key, new at each start and
    /// restart, with which a browser reads what a client of the client port could. Keep it out of
    /// logs.
    #[cfg(feature = "admin")]
    pub fn dashboard_link(&self) -> Option<String> {
        crate::admin::web::dashboard_link(&self.config)
    }

    /// With the ports that were bound.
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// A handle with which another thread can stop the server.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Finishes the writes under way, closes the connections and ends every thread. Sessions are
    /// kept in the data directory, for clients to resume. A leader first hands over the lead.
    ///
    /// Fails if the server had already stopped on an error, or cannot finish its log.
    pub fn stop(self) -> Result<(), Error> {
        self.stopper.stop();
        self.wait()
    }

    /// Blocks until a [`Stopper`] stops the server, or an error does, such as a full disk.
    pub fn wait(mut self) -> Result<(), Error> {
        helpers::join(self.worker.take().ok_or_else(has_stopped)?).map(drop)
    }
}

/// Faults on demand, for testing programs that use ZooKeeper.
///
/// ```
/// use paddock::client::op::Create;
/// use paddock::{Client, Config, Server};
///
/// let server = Server::start(Config::in_memory())?;
/// let hosts = server.address().to_string();
/// let (owner, other) = (Client::connect(&hosts)?, Client::connect(&hosts)?);
/// owner.run(Create::new("/owned").ephemeral())?;
///
/// assert!(server.expire_session(owner.session().unwrap().id));
/// assert_eq!(other.exists("/owned")?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl Server {
    /// Expires a session now, and returns whether it was open. On return its ephemeral nodes are
    /// gone. In an ensemble only the leader can, and the others return `false`.
    pub fn expire_session(&self, session: SessionId) -> bool {
        self.inject(Fault::ExpireSession(session))
    }

    /// Closes every client's connection. Their sessions live on.
    pub fn drop_connections(&self) {
        self.inject(Fault::DropConnections);
    }

    /// Stops the server and starts it on the same port. Nodes and sessions are kept, even by a
    /// server in memory. After an error it stays stopped.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.restart_after(|| {})
    }

    /// As [`restart`](Self::restart), with the server down while `downtime` runs.
    pub fn restart_after(&mut self, downtime: impl FnOnce()) -> Result<(), Error> {
        self.stopper.stop();
        let remains = helpers::join(self.worker.take().ok_or_else(has_stopped)?)?;
        remains.inbox.try_iter().for_each(drop);
        downtime();
        self.launch(remains)
    }

    fn inject(&self, fault: Fault) -> bool {
        let (done, outcome) = mpsc::channel();
        _ = self.stopper.0.send(Message::Fault(fault, done));
        // A worker that has ended leaves its queue unread.
        let has_ended = || self.worker.as_ref().is_none_or(JoinHandle::is_finished);
        loop {
            match outcome.recv_timeout(Duration::from_millis(50)) {
                Err(mpsc::RecvTimeoutError::Timeout) if !has_ended() => {}
                outcome => return outcome == Ok(true),
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopper.stop();
        if let Some(Err(error)) = self.worker.take().map(helpers::join) {
            log::error!("{error}");
        }
    }
}

/// Asks a [`Server`] to stop, from any thread.
#[derive(Clone, Debug)]
pub struct Stopper(mpsc::Sender<Message>);

impl Stopper {
    /// Returns at once. Does nothing if the server has stopped.
    pub fn stop(&self) {
        _ = self.0.send(Message::Stop);
    }
}

/// For a server whose restart has failed.
fn has_stopped() -> Error {
    Error::System(io::Error::other("the server has stopped on an error"))
}
