//! One peer's thread. It finds out what the peer is, copies its registry, and sends it updates.
//!
//! Another Paddock is sent whole records, in [`SyncMessage`]s. Any other server is sent Eureka's
//! batches.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use log::{Level, debug, info, log, warn};

use super::links::{Link, MAX_BATCH_UPDATES};
use super::node::Node;
use super::peer::{Contact, PeerId, Update};
use super::replication::{Report, request_for};
use super::service::Message;
use super::transport::Transport;
use crate::clock::Now;
use crate::eureka::Action;
use crate::eureka::http_client::{HttpClient, Method, Response};
use crate::eureka::protection::Protection;
use crate::eureka::record::{Key, Record};
use crate::eureka::wire::{self, Phase, SyncMessage};
use crate::eureka::write::{WriteKind, WriteOutcome};

/// Between batches that are not full, so that updates gather.
const BATCH_PAUSE: Duration = Duration::from_millis(20);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A call to a member that is down costs nothing, and a start waits for several in a row.
const LAST_MEMBER_RETRY: Duration = Duration::from_millis(200);
/// How often a peer is asked who it is, once it has been copied.
const CONTACT_INTERVAL: Duration = Duration::from_secs(10);
/// The same for Netflix's server, which may be replaced by Paddock without a request failing.
const NETFLIX_CONTACT_INTERVAL: Duration = Duration::from_secs(60);

/// The protection of a member's port, which differs from this server's.
#[derive(Debug)]
struct Mismatch(Protection);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its port asks something else of callers")
    }
}

impl std::error::Error for Mismatch {}

pub struct Replicator {
    peer: PeerId,
    transport: Transport,
    link: Arc<Link>,
    reporter: mpsc::Sender<Message>,
    own_server: u64,
    own_app: String,
    own_protection: Protection,
    /// As last reported.
    contact: Contact,
    /// What the peer was when it was last copied.
    copied: Option<Contact>,
    speaks_sync: bool,
    contact_at: Instant,
    /// The next pause while the peer fails or is not open.
    retry: Duration,
    has_warned: bool,
}

impl Replicator {
    pub fn new(
        node: &Node,
        peer: PeerId,
        transport: Transport,
        link: Arc<Link>,
        reporter: &mpsc::Sender<Message>,
    ) -> Self {
        Self {
            peer,
            transport,
            link,
            reporter: reporter.clone(),
            own_server: node.id,
            own_app: node.own.app.clone(),
            own_protection: Protection::of(&node.config),
            contact: Contact::Pending,
            copied: None,
            speaks_sync: false,
            contact_at: Instant::now(),
            retry: FIRST_RETRY,
            has_warned: false,
        }
    }

    /// Until the link is closed, and is drained or fails.
    pub fn run(mut self) {
        while !self.is_finished() {
            let was_closing = self.link.lock().is_closing;
            let Err(error) = self.take_turn() else { continue };
            let pause = if error.kind() == ErrorKind::Unsupported {
                self.note_absence(error.get_ref().and_then(|cause| cause.downcast_ref()))
            } else {
                self.note_failure(&error)
            };
            // What answers next may be another program.
            self.contact_at = Instant::now();
            // A peer that has just come back still gets the last writes, but a stop does not wait
            // twice for one that hangs.
            if self.link.pause(pause) && (was_closing || error.kind() == ErrorKind::TimedOut) {
                return;
            }
        }
    }

    fn is_finished(&self) -> bool {
        let state = self.link.lock();
        state.is_closing && state.queue.is_empty()
    }

    fn take_turn(&mut self) -> io::Result<()> {
        if Instant::now() >= self.contact_at {
            self.make_contact()?;
        }
        let batch = self.link.next_batch(self.contact_at);
        let updates: Vec<_> = batch.iter().map(|queued| &queued.update).collect();
        if !updates.is_empty() {
            if let Err(error) = self.deliver(&updates) {
                self.link.lock().queue.put_back(batch);
                return Err(error);
            }
            if std::mem::take(&mut self.has_warned) {
                info!("replicating to {} again", self.peer);
            }
        }
        if self.contact.phase() == Some(Phase::Open) {
            self.retry = FIRST_RETRY;
        }
        let missed = self.link.lock().queue.take_missed();
        if let Some(since) = missed {
            self.report(Report::Missed(since));
        }
        if (1..MAX_BATCH_UPDATES).contains(&updates.len()) {
            self.link.pause(BATCH_PAUSE);
        }
        Ok(())
    }

    fn note_absence(&mut self, mismatch: Option<&Mismatch>) -> Duration {
        let (peer, ours) = (&self.peer, self.own_protection);
        let missing = mismatch.and_then(|Mismatch(theirs)| ours.lacks(*theirs));
        let contact = missing.map_or(Contact::Absent, Contact::Stricter);
        if self.contact != contact && missing.is_none() {
            match mismatch.and_then(|Mismatch(theirs)| theirs.lacks(ours)) {
                Some(what) => {
                    warn!("not replicating to {peer}, whose port does not ask for {what}")
                }
                None if peer.is_member() => {
                    info!("not replicating to {peer}, which serves no Eureka")
                }
                None => info!("not replicating to {peer}, which is this server"),
            }
        }
        let mut state = self.link.lock();
        state.is_absent = true;
        state.queue.clear();
        drop(state);
        self.copied = None;
        self.set_contact(contact);
        if self.peer.is_member() { LAST_RETRY } else { CONTACT_INTERVAL }
    }

    fn note_failure(&mut self, error: &io::Error) -> Duration {
        // Peers seldom start at the same moment, which matters only once there is something to send.
        let state = self.link.lock();
        let is_news = !self.has_warned && !state.queue.is_empty() && !state.is_closing;
        drop(state);
        let level = if is_news { Level::Warn } else { Level::Debug };
        log!(level, "cannot replicate to {}: {error}", self.peer);
        self.has_warned |= is_news;
        self.set_contact(Contact::Silent);
        self.next_retry()
    }

    fn next_retry(&mut self) -> Duration {
        let pause = self.retry;
        let longest = if self.peer.is_member() { LAST_MEMBER_RETRY } else { LAST_RETRY };
        self.retry = longest.min(pause * 2);
        pause
    }

    /// Asks who is there, and copies its registry unless that has been done.
    fn make_contact(&mut self) -> io::Result<()> {
        let greeting = self.sync(SyncMessage::default())?.ok();
        self.speaks_sync = greeting.is_some();
        let mut state = self.link.lock();
        state.is_absent = false;
        if state.is_closing {
            self.contact_at = Instant::now() + CONTACT_INTERVAL;
            return Ok(());
        }
        drop(state);
        let contact = match (greeting, &self.transport) {
            (Some(greeting), _) => self.copy_records(&greeting)?,
            (None, Transport::Http(_)) if self.copied == Some(Contact::Netflix) => Contact::Netflix,
            (None, Transport::Http(client)) => self.copy_list(client)?,
            (None, Transport::Member { .. }) => return Err(unreadable("it is of another version")),
        };
        if contact != Contact::Silent {
            self.copied = Some(contact);
        }
        self.set_contact(contact);
        let pause = match contact {
            Contact::Netflix => NETFLIX_CONTACT_INTERVAL,
            Contact::Paddock { phase: Phase::Open, .. } => CONTACT_INTERVAL,
            _ => self.next_retry(),
        };
        self.contact_at = Instant::now() + pause;
        Ok(())
    }

    /// A server that is starting gains records from its other peers, so each phase needs a copy.
    fn copy_records(
        &mut self,
        &SyncMessage { server, phase, .. }: &SyncMessage,
    ) -> io::Result<Contact> {
        if let Some(copied @ Contact::Paddock { server: known, .. }) = self.copied
            && (known, copied.phase()) == (server, Some(phase))
        {
            return Ok(copied);
        }
        // The peer is there, so this server must not open without it, however long the copy takes.
        if self.contact.phase().is_none() || phase == Phase::Open {
            self.set_contact(Contact::Pending);
        }
        let (mut next, mut count, mut has_clients) = (Some(Key::default()), 0, false);
        while let Some(start) = next {
            let request = SyncMessage { page_start: Some(start.clone()), ..Default::default() };
            let page = self.sync(request)?.map_err(|why| unreadable(&why))?;
            next = page.page_start.clone();
            if page.server != server || next.as_ref().is_some_and(|next| *next <= start) {
                return Err(io::Error::other("the server changed during the copy"));
            }
            if self.link.lock().is_closing {
                return Ok(Contact::Silent);
            }
            let registered = page.records.iter().filter(|it| matches!(it, Record::Registered(_)));
            has_clients |= registered.clone().any(|record| record.key().0 != self.own_app);
            count += registered.count();
            self.report(Report::Page { start, page });
        }
        let level = if phase == Phase::Open { Level::Info } else { Level::Debug };
        log!(level, "copied {count} instances from {}", self.peer);
        Ok(Contact::Paddock { server, phase, has_clients })
    }

    fn copy_list(&self, client: &HttpClient) -> io::Result<Contact> {
        let fetch = |path: &[&str]| {
            let answer = client.request(Method::GET, path, &[], &[])?;
            io::Result::Ok(body_of(answer).and_then(|body| wire::decode_listing(&body)))
        };
        let listed = match fetch(&["apps", ""])? {
            Ok(listing) => listing.instances,
            Err(why) => {
                let level =
                    if self.contact == Contact::Silent { Level::Debug } else { Level::Warn };
                log!(level, "cannot copy the registry of {} yet: {why}", self.peer);
                return Ok(Contact::Silent);
            }
        };
        // The delta may be turned off.
        let mut removed = fetch(&["apps", "delta"])?.map_or(Vec::new(), |delta| delta.instances);
        removed.retain(|instance| instance.action == Some(Action::Deleted));
        info!("copied {} instances from {}", listed.len(), self.peer);
        self.report(Report::List { listed, removed });
        Ok(Contact::Netflix)
    }

    /// Fails if the same updates may yet succeed.
    fn deliver(&self, updates: &[&Update]) -> io::Result<()> {
        let outcome = match &self.transport {
            Transport::Http(client) if !self.speaks_sync => self.deliver_batch(client, updates)?,
            _ => {
                let answer = self.send(request_for(updates.iter().copied()))?;
                let answer = self.decode(unless_worth_retrying(answer)?)?;
                answer.map(|answer| self.report(Report::Answer(answer)))
            }
        };
        if let Err(why) = outcome {
            warn!("dropping a batch for {}: {why}", self.peer);
        }
        Ok(())
    }

    fn deliver_batch(
        &self,
        client: &HttpClient,
        updates: &[&Update],
    ) -> io::Result<wire::Decoded<()>> {
        let now_ms = Now::read().wall_ms;
        let writes: Vec<_> = updates.iter().filter_map(|update| update.to_write(now_ms)).collect();
        if writes.is_empty() {
            return Ok(Ok(()));
        }
        let path = ["peerreplication", "batch", ""];
        let answer = client.request(Method::POST, &path, &[], &wire::encode_batch(&writes))?;
        let outcomes = match body_of(unless_worth_retrying(answer)?)
            .and_then(|body| wire::decode_outcomes(&body))
        {
            Ok(outcomes) => outcomes,
            Err(why) => return Ok(Err(why)),
        };
        for (write, outcome) in writes.into_iter().zip(outcomes) {
            match (write.kind, outcome) {
                (WriteKind::Heartbeat, WriteOutcome::Conflict(newer)) => {
                    self.report(Report::Newer(newer))
                }
                (
                    WriteKind::Heartbeat | WriteKind::StatusUpdate,
                    WriteOutcome::NeedsRegistration,
                ) => {
                    self.report(Report::Lacks(write.key));
                }
                _ => {}
            }
        }
        Ok(Ok(()))
    }

    /// The inner error says that the peer has answered, but not as Paddock does.
    fn sync(&self, request: SyncMessage) -> io::Result<wire::Decoded<SyncMessage>> {
        let answer = self.send(request)?;
        // These come from a proxy, and say nothing of the server behind it.
        if matches!(answer.status, 429 | 502..=504) {
            return Err(io::Error::other(format!("it answers {}", answer.status)));
        }
        let answer = self.decode(answer)?;
        Ok(answer.inspect_err(|why| debug!("{} does not answer as Paddock: {why}", self.peer)))
    }

    fn send(&self, request: SyncMessage) -> io::Result<Response> {
        let request =
            SyncMessage { server: self.own_server, protection: self.own_protection, ..request };
        self.transport.sync(wire::encode_sync(&request, Now::read().wall_ms))
    }

    /// Fails as `Unsupported` if the answer is this server's own, or shows a [`Mismatch`].
    fn decode(&self, answer: Response) -> io::Result<wire::Decoded<SyncMessage>> {
        match body_of(answer).and_then(|body| wire::decode_sync(&body, Now::read().wall_ms)) {
            Ok(answer) if answer.server == self.own_server => Err(ErrorKind::Unsupported.into()),
            Ok(answer) if self.peer.is_member() && answer.protection != self.own_protection => {
                Err(io::Error::new(ErrorKind::Unsupported, Mismatch(answer.protection)))
            }
            answer => Ok(answer),
        }
    }

    fn set_contact(&mut self, contact: Contact) {
        // Only an answer shows that a stricter member has changed.
        if matches!(
            (self.contact, contact),
            (Contact::Stricter(_), Contact::Silent | Contact::Pending)
        ) {
            return;
        }
        if std::mem::replace(&mut self.contact, contact) != contact {
            self.report(Report::Contact(contact));
        }
    }

    fn report(&self, report: Report) {
        _ = self.reporter.send(Message::FromPeer(self.peer.clone(), Box::new(report)));
    }
}

/// Fails unless the batch has been taken, or is itself at fault and must not hold up the next.
fn unless_worth_retrying(answer: Response) -> io::Result<Response> {
    match answer.status {
        200 | 400 | 413 | 500 => Ok(answer),
        status => Err(io::Error::other(format!("it answers {status}"))),
    }
}

fn body_of(answer: Response) -> wire::Decoded<Vec<u8>> {
    match answer.status {
        200 => Ok(answer.body),
        status => Err(format!("it answers {status}")),
    }
}

fn unreadable(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("its answer cannot be read: {why}"))
}
