//! The links between members.
//!
//! A member dials each peer that it has no link with, and any link carries traffic both ways. When
//! both dial at once there are two, and each side sends on the first that came up. If either
//! breaks, both go: what is sent between an `Up` and a `Down` thus arrives in order, with no gaps.

mod admission;
mod dialling;
mod greeting;
mod link;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::mem;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::entropy::Entropy;
use super::message::{Message, Status};
use super::node::Setup;
use crate::config::Ensemble;
use crate::membership::MemberId;
use crate::net::{Command, Commands, ConnectionId, Event, split_frame};
use crate::protocol::Put;
use dialling::Redial;
use link::{Awaiting, Link};

/// The longest frame from a peer that has not proved itself.
pub const GREETING_BYTES: usize = 64 << 10;

/// Raft and the clients' own bounds keep far below this.
const MAX_BACKLOG_BYTES: usize = 256 << 20;

const PING_INTERVAL: Duration = Duration::from_secs(1);

/// The same complaint is logged once in this time, and only so many different ones.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_COMPLAINTS: usize = 64;

pub enum News {
    Up,
    Down,
    /// A dial was turned away, as by the machine of a member that has died.
    Refused,
    Message(Message),
}

pub struct Peers {
    ensemble: Ensemble,
    service: usize,
    address: IpAddr,
    checks_certified_hosts: bool,
    status: Status,
    run: i64,
    entropy: Entropy,
    links: BTreeMap<ConnectionId, Link>,
    /// The link that each member's messages are sent on.
    primaries: BTreeMap<MemberId, ConnectionId>,
    redials: BTreeMap<MemberId, Redial>,
    /// The hosts being looked up, and whether that has been asked for yet.
    lookups: BTreeMap<String, bool>,
    /// When a peer last said, in a hello, that it has a cluster.
    cluster_seen: Option<Instant>,
    next_ping: Instant,
    next_sweep: Instant,
    complaints: (Instant, BTreeSet<String>),
    news: Vec<(MemberId, News)>,
    commands: Commands,
    now: Instant,
}

impl Peers {
    pub fn new(setup: &Setup, status: Status, mut entropy: Entropy, now: Instant) -> Self {
        Self {
            ensemble: setup.ensemble.clone(),
            service: setup.service,
            address: setup.address,
            checks_certified_hosts: setup.checks_certified_hosts,
            status,
            run: entropy.id(),
            entropy,
            links: BTreeMap::new(),
            primaries: BTreeMap::new(),
            redials: BTreeMap::new(),
            lookups: BTreeMap::new(),
            cluster_seen: None,
            next_ping: now,
            next_sweep: now,
            complaints: (now, BTreeSet::new()),
            news: Vec::new(),
            commands: Vec::new(),
            now,
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn deadline(&self) -> Instant {
        if self.news.is_empty() { self.next_sweep } else { self.now }
    }

    pub fn handle_event(&mut self, id: ConnectionId, event: Event) {
        match (event, self.links.get_mut(&id)) {
            (Event::Accepted { peer, .. }, _) => self.accept(id, peer.ip()),
            (Event::Dialled(tag), _) => self.greet_dialled(id, MemberId(tag as u32)),
            (_, None) => {}
            (Event::Certified(names), Some(link)) => link.certified = Some(names),
            (Event::PartialFrame(_), Some(link)) => link.last_heard = self.now,
            (Event::Flushed(bytes), Some(link)) => link.unflushed_bytes -= bytes,
            (Event::InputEnded(_) | Event::Lost, Some(_)) => self.handle_loss(id),
            (Event::Frames(frames), Some(link)) => {
                link.last_heard = self.now;
                link.consumed_bytes += frames.len();
                let mut rest = frames.as_slice();
                while let Some((frame, after)) = split_frame(rest) {
                    if let Err(why) = self.handle_frame(id, frame) {
                        return self.refuse(id, why);
                    }
                    rest = after;
                }
            }
        }
    }

    pub fn meet_deadlines(&mut self) {
        if self.now < self.next_sweep {
            return;
        }
        for id in self.links_where(|link| link.has_timed_out(self.now)) {
            self.refuse(id, "it is silent");
        }
        if self.now >= self.next_ping {
            self.next_ping = self.now + PING_INTERVAL;
            self.broadcast(&Message::Ping);
        }
        self.next_sweep = self.next_ping;
        self.dial_the_absent();
    }

    pub fn take_news(&mut self) -> Vec<(MemberId, News)> {
        mem::take(&mut self.news)
    }

    pub fn take_commands(&mut self) -> Commands {
        let sends = self.links.iter_mut().filter_map(|(&id, link)| Some((id, link.end_turn()?)));
        self.commands.extend(sends);
        mem::take(&mut self.commands)
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn announce(&mut self, status: Status) {
        if status != self.status {
            self.broadcast(&Message::Status(status.clone()));
            (self.status, self.next_sweep) = (status, self.now);
        }
    }

    /// A member of a cluster goes on dialling for as long as it is there.
    pub fn is_dialled_by_a_cluster(&self) -> bool {
        self.cluster_seen.is_some_and(|at| self.now < at + 30 * PING_INTERVAL)
    }

    /// Those of the peers that are up.
    pub fn statuses(&self) -> BTreeMap<MemberId, &Status> {
        self.primaries
            .keys()
            .filter_map(|&member| Some((member, self.status_of(member)?)))
            .collect()
    }

    /// The peers that are up and have joined no cluster, each with its link.
    pub fn without_raft_state(&self) -> Vec<(MemberId, ConnectionId)> {
        let is_blank = |member| self.status_of(member).is_some_and(|it| it.joined().is_none());
        let links = self.primaries.iter().map(|(&member, &link)| (member, link));
        links.filter(|&(member, _)| is_blank(member)).collect()
    }

    pub fn status_of(&self, member: MemberId) -> Option<&Status> {
        self.primary(member)?.status.as_ref()
    }

    /// Changes whenever messages to `member` may have been lost.
    pub fn link_to(&self, member: MemberId) -> Option<ConnectionId> {
        self.primaries.get(&member).copied()
    }

    pub fn backlog_bytes(&self, member: MemberId) -> usize {
        self.primary(member).map_or(0, Link::backlog_bytes)
    }

    pub fn has_heard_from(&self, member: MemberId, within: Duration) -> bool {
        let is_recent = |link: &Link| link.is_up() && self.now <= link.last_heard + within;
        self.links.values().any(|link| link.member == Some(member) && is_recent(link))
    }

    /// Returns whether there is a link to send it on.
    pub fn send(&mut self, member: MemberId, message: &Message) -> bool {
        if self.backlog_bytes(member) > MAX_BACKLOG_BYTES {
            self.dismiss(member, "it is not reading");
        }
        let link = self.primaries.get(&member).and_then(|id| self.links.get_mut(id));
        link.map(|link| link.output.put_frame(message)).is_some()
    }

    pub fn dismiss(&mut self, member: MemberId, why: impl Display) {
        self.link_to(member).into_iter().for_each(|id| self.refuse(id, &why));
    }

    /// Logs what is likely to be said again and again.
    pub fn complain(&mut self, complaint: String) {
        let (since, logged) = &mut self.complaints;
        if self.now >= *since + COMPLAINT_INTERVAL {
            (*since, *logged) = (self.now, BTreeSet::new());
        }
        if logged.len() < MAX_COMPLAINTS && !logged.contains(&complaint) {
            warn!("{complaint}");
            logged.insert(complaint);
        }
    }

    fn primary(&self, member: MemberId) -> Option<&Link> {
        self.links.get(self.primaries.get(&member)?)
    }

    fn links_where(&self, is_wanted: impl Fn(&Link) -> bool) -> Vec<ConnectionId> {
        self.links.iter().filter(|(_, link)| is_wanted(link)).map(|(&id, _)| id).collect()
    }

    fn broadcast(&mut self, message: &Message) {
        let proven = self.links.values_mut().filter(|link| link.awaiting == Awaiting::Messages);
        proven.for_each(|link| link.output.put_frame(message));
    }

    fn refuse(&mut self, id: ConnectionId, why: impl Display) {
        if let Some(link) = self.links.get(&id) {
            self.complain(format!("closing {link}: {why}"));
            self.close(id);
        }
    }

    fn handle_loss(&mut self, id: ConnectionId) {
        if let Some(Link { source: None, member: Some(member), status: None, awaiting, .. }) =
            self.links.get(&id)
        {
            let (member, has_answered) = (*member, *awaiting > Awaiting::Hello);
            self.news.push((member, News::Refused));
            self.complain(match has_answered {
                true => format!("member {member} broke off the greeting, and its log may say why"),
                false => format!("member {member} cannot be reached, or has refused the link"),
            });
        }
        self.close(id);
    }

    fn close(&mut self, id: ConnectionId) {
        let Some(link) = self.links.remove(&id) else { return };
        self.commands.push((id, Command::Abort));
        self.next_sweep = self.now;
        if let Some(member) = link.member.filter(|_| link.is_up())
            && self.primaries.remove(&member).is_some()
        {
            info!("lost touch with member {member}");
            self.news.push((member, News::Down));
            self.links_where(|other| other.member == Some(member) && other.is_up())
                .into_iter()
                .for_each(|id| self.close(id));
        }
    }
}
