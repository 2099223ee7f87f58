//! Passes changes to the peers. Each has a queue and a thread, so a dead one delays no other.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use log::{info, warn};

use super::change_queue::{ChangeQueue, Queued};
use super::{Joined, Message};
use crate::error::Result;
use crate::eureka::remote::{Method, Remote};
use crate::eureka::wire::{self, Change, ChangeKind};
use crate::eureka::{ServerConfig, ServiceUrl};
use crate::mutex::lock;

const MAX_BATCH_CHANGES: usize = 250;
/// Escaping can make text six times as long, which a peer must still take.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Between batches that are not full, so that changes gather.
const BATCH_PAUSE: Duration = Duration::from_millis(20);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(1);

pub struct Peers {
    config: ServerConfig,
    reporter: mpsc::Sender<Message>,
    current: Vec<(ServiceUrl, Arc<Link>)>,
    /// Those of former peers too, since waiting for one would hold up the worker.
    threads: Vec<Joined>,
}

/// Between the worker and one peer's thread.
struct Link {
    state: Mutex<(ChangeQueue, bool)>,
    changed: Condvar,
}

impl Link {
    /// The queue, and whether the link is closing.
    fn lock(&self) -> MutexGuard<'_, (ChangeQueue, bool)> {
        lock(&self.state)
    }

    fn close(&self) {
        self.lock().1 = true;
        self.changed.notify_one();
    }

    fn push(&self, changes: impl Iterator<Item = Change>, expires: Instant) {
        let queue = &mut self.lock().0;
        if queue.is_empty() {
            self.changed.notify_one();
        }
        changes.for_each(|change| queue.push(change, expires));
    }

    /// `None` once it is closed and drained.
    fn next_batch(&self) -> Option<Vec<Queued>> {
        let is_idle =
            |(queue, is_closing): &mut (ChangeQueue, bool)| queue.is_empty() && !*is_closing;
        let waited = self.changed.wait_while(self.lock(), is_idle);
        let (queue, is_closing) = &mut *waited.unwrap_or_else(PoisonError::into_inner);
        let (now, mut batch, mut bytes) = (Instant::now(), Vec::new(), 0);
        while batch.len() < MAX_BATCH_CHANGES && bytes < MAX_BATCH_BYTES {
            let Some(queued) = queue.take(now) else { break };
            bytes += queued.change.approximate_bytes();
            batch.push(queued);
        }
        (!batch.is_empty() || !*is_closing).then_some(batch)
    }

    /// Returns whether it is closing, which ends the pause early.
    fn pause(&self, time: Duration) -> bool {
        let waited =
            self.changed.wait_timeout_while(self.lock(), time, |(_, is_closing)| !*is_closing);
        waited.unwrap_or_else(PoisonError::into_inner).0.1
    }
}

impl Peers {
    pub fn new(config: &ServerConfig, reporter: &mpsc::Sender<Message>) -> Self {
        Self {
            config: config.clone(),
            reporter: reporter.clone(),
            current: Vec::new(),
            threads: Vec::new(),
        }
    }

    pub fn set(&mut self, urls: &[ServiceUrl]) -> Result {
        for (url, link) in self.current.extract_if(.., |(url, _)| !urls.contains(url)) {
            info!("no longer replicating to {url}");
            link.close();
        }
        self.threads.retain(|thread| thread.0.as_ref().is_some_and(|thread| !thread.is_finished()));
        for url in urls {
            if self.current.iter().all(|(known, _)| known != url) {
                info!("replicating to {url}");
                let state = Mutex::new((ChangeQueue::new(self.config.max_queued_changes), false));
                let link = Arc::new(Link { state, changed: Condvar::new() });
                self.current.push((url.clone(), link.clone()));
                let (remote, reporter) = (remote(&self.config, url), self.reporter.clone());
                self.threads.push(Joined::spawn("paddock-peer", move || {
                    replicate(&link, &remote, &reporter)
                })?);
            }
        }
        Ok(())
    }

    pub fn send(&self, changes: Vec<Change>, now: Instant) {
        for (_, link) in self.current.iter().filter(|_| !changes.is_empty()) {
            link.push(changes.iter().cloned(), now + self.config.max_replication_delay);
        }
    }

    pub fn send_to(&self, peer: &ServiceUrl, change: Option<Change>, now: Instant) {
        if let Some((_, link)) = self.current.iter().find(|(url, _)| url == peer) {
            link.push(change.into_iter(), now + self.config.max_replication_delay);
        }
    }
}

/// Each peer that answers gets what is left for it.
impl Drop for Peers {
    fn drop(&mut self) {
        self.current.iter().for_each(|(_, link)| link.close());
    }
}

fn remote(config: &ServerConfig, url: &ServiceUrl) -> Remote {
    Remote::new(
        url.clone(),
        &config.peer_tls,
        config.peer_connect_timeout,
        config.peer_read_timeout,
        true,
    )
}

fn replicate(link: &Link, remote: &Remote, reporter: &mpsc::Sender<Message>) {
    // While the peer is failing, the next pause.
    let mut retry = None;
    while let Some(batch) = link.next_batch() {
        let changes: Vec<_> = batch.iter().map(|queued| queued.change.clone()).collect();
        if changes.is_empty() {
            continue;
        }
        if let Err(error) = deliver(&changes, remote, reporter) {
            if retry.is_none() {
                warn!("cannot replicate to {}: {error}", remote.url());
            }
            link.lock().0.put_back(batch);
            let pause = retry.unwrap_or(FIRST_RETRY);
            retry = Some(LAST_RETRY.min(pause * 2));
            if link.pause(pause) {
                return;
            }
        } else if retry.take().is_some() {
            info!("replicating to {} again", remote.url());
        } else if changes.len() < MAX_BATCH_CHANGES {
            link.pause(BATCH_PAUSE);
        }
    }
}

/// Fails if the same batch may yet succeed.
fn deliver(
    changes: &[Change],
    remote: &Remote,
    reporter: &mpsc::Sender<Message>,
) -> io::Result<()> {
    let path = ["peerreplication", "batch", ""];
    let answer = remote.request(Method::POST, &path, &[], &wire::encode_batch(changes))?;
    let verdicts = match answer.status {
        200 => wire::decode_verdicts(&answer.body),
        // The batch itself is at fault, and must not hold up those behind it.
        status @ (400 | 413 | 500) => Err(format!("it answers {status}")),
        status => return Err(io::Error::other(format!("it answers {status}"))),
    };
    let verdicts =
        verdicts.inspect_err(|why| warn!("dropping a batch for {}: {why}", remote.url()));
    for (change, verdict) in changes.iter().zip(verdicts.unwrap_or_default()) {
        let (app, id) = (change.app.clone(), change.id.clone());
        _ = reporter.send(match (change.kind, verdict.status, verdict.instance) {
            (ChangeKind::Heartbeat, 409, Some(theirs)) => Message::PeerHasNewer(theirs),
            (ChangeKind::Heartbeat | ChangeKind::StatusUpdate, 404, _) => {
                Message::PeerLacks { peer: remote.url().clone(), app, id }
            }
            _ => continue,
        });
    }
    Ok(())
}
