//! The discovery client as its callers hold it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use log::warn;

use super::cache::Index;
use super::fetcher::{Fetcher, SharedCache};
use super::registrar::Registrar;
use super::worker::{Task, Worker};
use super::{ClientBuilder, ClientError, Result};
use crate::eureka::wire::check_metadata_key;
use crate::eureka::{Instance, Status};

/// Registers an instance with Eureka servers, Paddock's or Netflix's, and keeps a copy of their
/// registry. Clones share it, from any thread.
///
/// ```
/// # let mut config = paddock::Config::in_memory();
/// # config.eureka = Some(Default::default());
/// # let server = paddock::Server::start(config)?;
/// # let url = &format!("http://{}/eureka/", server.http_address().unwrap());
/// use paddock::eureka::{DiscoveryClient, Instance};
///
/// let instance = Instance::builder("shop", "10.0.0.7:8080".parse()?).build();
/// let shop = DiscoveryClient::builder(url).register(instance).connect()?;
///
/// let customer = DiscoveryClient::connect(url)?;
/// assert_eq!(customer.application("shop")[0].port.number, 8080);
///
/// shop.shutdown()?;
/// customer.refresh()?;
/// assert!(customer.application("shop").is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Lookups read the copy and never wait for a server. While none answers, the copy stays as it is.
///
/// Dropping the last clone is a [`shutdown`](Self::shutdown). A listener that holds a clone keeps
/// the client running until that is called.
#[derive(Clone)]
pub struct DiscoveryClient(pub(super) Arc<Shared>);

pub struct Shared {
    pub cache: SharedCache,
    pub is_stopping: Arc<AtomicBool>,
    pub registrar: Option<Worker<Registrar>>,
    pub fetcher: Option<Worker<Fetcher>>,
}

impl DiscoveryClient {
    /// Fetches the registry, and registers nothing. `urls` is as Spring's `defaultZone`:
    /// `http://[user:password@]host:port/eureka/[,...]`.
    pub fn connect(urls: &str) -> Result<Self, ClientError> {
        Self::builder(urls).connect()
    }

    /// As [`connect`](Self::connect), with settings.
    pub fn builder(urls: &str) -> ClientBuilder {
        ClientBuilder::new(urls)
    }

    /// An application's instances that are up, shuffled, so that callers of the first one spread
    /// their load. Letter case does not matter.
    pub fn application(&self, name: &str) -> Vec<Arc<Instance>> {
        self.find_up(Index::Application, name)
    }

    /// As [`application`](Self::application), by one of the names in the VIP address.
    pub fn vip(&self, name: &str) -> Vec<Arc<Instance>> {
        self.find_up(Index::Vip, name)
    }

    /// As [`vip`](Self::vip), by the secure VIP address.
    pub fn secure_vip(&self, name: &str) -> Vec<Arc<Instance>> {
        self.find_up(Index::SecureVip, name)
    }

    /// Every instance, whatever its status, ordered by application and id.
    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.0.cache.read().all().cloned().collect()
    }

    fn find_up(&self, index: Index, name: &str) -> Vec<Arc<Instance>> {
        let is_up = |instance: &&Arc<Instance>| instance.status == Status::Up;
        let mut up: Vec<_> = self.0.cache.read().find(index, name).filter(is_up).cloned().collect();
        fastrand::shuffle(&mut up);
        up
    }

    /// Fetches now, and waits for the result and for the listeners. In a listener it does nothing.
    pub fn refresh(&self) -> Result<(), ClientError> {
        match &self.0.fetcher {
            None => Err(ClientError::config("the client does not fetch the registry")),
            Some(fetcher) if fetcher.is_current_thread() => Ok(()),
            Some(fetcher) => fetcher.call(Task::run),
        }
    }

    /// Changes the instance's status, and waits for a server to take it. If none does, the change
    /// stands and the client keeps trying. An operator's override wins over [`Status::Up`].
    pub fn set_status(&self, status: Status) -> Result<(), ClientError> {
        self.update(move |instance| instance.status = status)
    }

    /// As [`set_status`](Self::set_status), for an entry in the metadata. `None` removes it.
    pub fn set_metadata(&self, key: &str, value: Option<&str>) -> Result<(), ClientError> {
        check_metadata_key(key).map_err(ClientError::config)?;
        let (key, value) = (key.to_owned(), value.map(str::to_owned));
        self.update(|instance| match value {
            Some(value) => _ = instance.metadata.insert(key, value),
            None => _ = instance.metadata.remove(&key),
        })
    }

    fn update(&self, change: impl FnOnce(&mut Instance) + Send + 'static) -> Result {
        match &self.0.registrar {
            None => Err(ClientError::config("the client has no instance to register")),
            Some(registrar) => registrar.call(|registrar| registrar.update(change)),
        }
    }

    /// Why the latest registration, heartbeat or fetch failed, until the next one succeeds.
    pub fn last_error(&self) -> Option<ClientError> {
        let lease_error = self.0.registrar.as_ref().and_then(Worker::last_error);
        lease_error.or_else(|| self.0.fetcher.as_ref()?.last_error())
    }

    /// Deregisters the instance and ends the client's threads, for every clone. Lookups still work.
    ///
    /// It waits for a request or a listener that is under way, but deregisters without waiting for
    /// a fetch. An error means that the instance may stay listed until its lease ends.
    pub fn shutdown(&self) -> Result<(), ClientError> {
        self.0.shutdown()
    }
}

impl Shared {
    fn shutdown(&self) -> Result {
        self.is_stopping.store(true, Ordering::Relaxed);
        // Both are told to stop before either is awaited, so that a slow fetch delays nothing.
        if let Some(registrar) = &self.registrar {
            registrar.stop();
        }
        if let Some(fetcher) = &self.fetcher {
            fetcher.stop();
        }
        let deregistered = self.registrar.as_ref().map_or(Ok(()), Worker::join);
        deregistered.and(self.fetcher.as_ref().map_or(Ok(()), Worker::join))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.shutdown() {
            warn!("{error}");
        }
    }
}

impl fmt::Debug for DiscoveryClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut client = f.debug_struct("DiscoveryClient");
        client.field("last_error", &self.last_error()).finish_non_exhaustive()
    }
}
