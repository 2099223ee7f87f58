//! The server: its threads, and the worker that owns the database.
//!
//! [`worker::Worker`] is all of the logic and touches no socket, file or clock. [`driver`] runs it
//! on a thread and performs what it asks for.

mod auth;
mod connection;
mod driver;
mod helpers;
mod reads;
mod sessions;
mod watches;
mod worker;

use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread::JoinHandle;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::net::Listener;
use driver::{Driver, Message};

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
    address: SocketAddr,
    stopper: Stopper,
    /// Ends after the server's other threads. `None` once joined.
    worker: Option<JoinHandle<Result>>,
}

impl Server {
    /// Recovers the data and starts serving. Clients can connect as soon as this returns.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.validate()?;
        // First, so that a server that cannot listen leaves the data directory alone.
        let cannot_listen = |cause| Error::Listen { address: config.address, cause };
        let listener = Listener::bind(config.address).map_err(cannot_listen)?;
        let address = listener.local_address().map_err(cannot_listen)?;
        let (sender, inbox) = mpsc::channel();
        let driver = Driver::start(config, listener, &sender)?;
        let worker = helpers::spawn("paddock-worker", move || driver.run(&inbox))?;
        Ok(Self { address, stopper: Stopper(sender), worker: Some(worker) })
    }

    /// Where it listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A handle with which another thread can stop the server.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Finishes the writes under way, closes the connections and ends every thread. Sessions are
    /// kept in the data directory, for clients to resume.
    ///
    /// Fails if the server had already stopped on an error, or cannot finish its log.
    pub fn stop(self) -> Result<(), Error> {
        self.stopper.stop();
        self.wait()
    }

    /// Blocks until a [`Stopper`] stops the server, or an error does, such as a full disk.
    pub fn wait(mut self) -> Result<(), Error> {
        self.worker.take().map_or(Ok(()), helpers::join)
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
