//! Drives Raft for a member that has joined a cluster.

mod elections;
mod ids;
mod joiners;
mod leading;
mod log;
mod logger;
mod past;
mod point;
mod ready;
mod report;
mod snapshots;
mod steering;
mod vetting;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Instant;

use raft::eraftpb::{self, MessageType};
use raft::{Progress, RawNode, StateRole};

pub use past::Past;

use super::job::{Done, Job};
use super::message::{Answer, ChangeStage, Joined, Message, Stage, Status};
use super::node::{Limits, Setup};
use super::peers::{News, Peers};
use crate::cluster::replica::{MemberState, Replica, Route};
use crate::error::{Error, Result};
use crate::membership::{MemberId, Membership};
use crate::storage::raft::Identity;
use elections::Elections;
use ids::{member_id, raft_id};
use joiners::Joiner;
use leading::Lead;
use log::Log;
use ready::Writes;
use snapshots::Snapshots;
use steering::Change;

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MAX_MESSAGES_IN_FLIGHT: usize = 64;
const MAX_UNCOMMITTED_BYTES: u64 = 64 << 20;
/// So that replaying a long log leaves turns for the links.
const MAX_APPLIED_BYTES_PER_TURN: u64 = 1 << 20;
/// Clients' writes wait while the link to the leader has this much unsent.
const CONGESTED_BYTES: usize = 16 << 20;

pub struct Consensus {
    node: RawNode<Log>,
    me: MemberId,
    identity: Identity,
    /// As of `applied`. Raft's own configuration follows it.
    membership: Membership,
    configured: Membership,
    has_config_file: bool,
    min_voters: usize,
    limits: Limits,
    applied: u64,
    /// It may have lost what it once acknowledged, and so must not vote.
    is_catching_up: bool,
    change: Change,
    /// The status that the peers have is out of date.
    has_news: bool,
    standing: MemberState,
    /// Answers that wait for an expiry to be applied, and then for the rest.
    unvouched: VecDeque<Answer>,
    unconfirmed: VecDeque<Answer>,
    lead: Option<Lead>,
    joiners: BTreeMap<MemberId, Joiner>,
    elections: Elections,
    writes: Writes,
    snapshots: Snapshots,
    pub jobs: Vec<Job>,
    now: Instant,
}

impl Consensus {
    pub fn new(setup: &Setup, past: Past, now: Instant) -> Result<Self> {
        let Past { identity, state, snapshot, replayed, entries, membership } = past;
        let (me, configured) = (setup.ensemble.id, setup.ensemble.members.clone());
        let applied = replayed.index;
        let membership = snapshot.as_ref().map(|point| point.membership.clone()).or(membership);
        let log = Log::new(snapshot, (applied, replayed.term), entries, state.hard.clone());
        let node = RawNode::new(&raft_config(me, applied), log, &logger::logger());
        let mut consensus = Self {
            node: node.map_err(|error| Error::System(io::Error::other(error)))?,
            me,
            identity,
            membership: membership.unwrap_or_else(|| configured.clone()),
            configured,
            has_config_file: setup.ensemble.config_file.is_some(),
            min_voters: setup.ensemble.min_voters,
            limits: setup.limits,
            applied,
            is_catching_up: state.is_catching_up,
            change: Change::new(state.hard.commit),
            has_news: false,
            standing: MemberState::default(),
            unvouched: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            lead: None,
            joiners: BTreeMap::new(),
            elections: Elections::new(state.hard.term, now),
            writes: Writes::new(state),
            snapshots: Snapshots::new(setup.schedule, now),
            jobs: Vec::new(),
            now,
        };
        replayed.member_changes.iter().for_each(|entry| consensus.follow_replayed(entry));
        consensus.snapshots.schedule.count(replayed.txns, replayed.bytes);
        consensus.note_new_members();
        Ok(consensus)
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn deadline(&self) -> Instant {
        if self.node.has_ready() { self.now } else { self.elections.deadline() }
    }

    pub fn status(&self) -> Status {
        let mut voters: Vec<_> =
            self.node.raft.prs().conf().voters().ids().iter().filter_map(member_id).collect();
        voters.sort();
        let stage = Stage::Joined(Joined {
            cluster: self.identity.cluster,
            voters,
            is_catching_up: self.writes.durable.is_catching_up,
            change: self.change.stage,
        });
        Status { membership: self.membership.clone(), stage }
    }

    pub fn handle_done(&mut self, done: Done, peers: &mut Peers) {
        match done {
            Done::Written(count) => self.handle_written(count, peers),
            Done::Snapshot { bytes } => self.handle_snapshot_written(bytes),
            Done::Read { to, index, offset, bytes } => {
                self.send_piece(to, index, offset, bytes, peers)
            }
            Done::Received(outcome) => self.handle_piece_stored(outcome.is_some(), peers),
            Done::Loaded(database) => self.handle_loaded(database, peers),
            Done::LookedUp { .. } => unreachable!("that is for the peers"),
        }
    }

    pub fn begin_turn(
        &mut self,
        news: Vec<(MemberId, News)>,
        peers: &mut Peers,
        replica: &mut impl Replica,
    ) -> Result {
        self.install_snapshot(peers, replica)?;
        for (from, news) in news {
            match news {
                News::Up => self.forget_progress(from),
                News::Down => self.abandon_transfers(from),
                News::Refused => self.suspect(from, peers),
                News::Message(message) => self.handle_message(from, message, peers),
            }
            self.track_lead();
        }
        self.keep_time(peers);
        self.advance(peers, replica)
    }

    pub fn end_turn(&mut self, peers: &mut Peers, replica: &mut impl Replica) -> Result {
        self.admit_joiners(peers);
        if let Some((Route { term, .. }, leader)) = self.standing.route.zip(self.leader()) {
            let submissions = replica.take_submissions();
            if leader == self.me {
                self.take_in(leader, term, submissions, peers);
                self.lead(peers, replica);
            } else if !submissions.bytes.is_empty() || submissions.round.is_some() {
                peers.send(leader, &Message::Submit { term, submissions });
            }
        }
        self.advance(peers, replica)?;
        self.keep_house(peers, replica);
        if std::mem::take(&mut self.has_news) {
            peers.announce(self.status());
        }
        Ok(())
    }

    fn handle_message(&mut self, from: MemberId, message: Message, peers: &mut Peers) {
        match message {
            Message::Raft(message)
                if !vetting::is_well_formed(&message, raft_id(from), self.node.raft.id) =>
            {
                peers.dismiss(from, "it has sent a message that Raft could not have made");
            }
            Message::Raft(message) if message.msg_type == MessageType::MsgSnapshot => {
                self.handle_offer(from, *message, peers)
            }
            Message::Raft(message) if self.must_abstain(from, &message, peers) => {}
            Message::Raft(message) => self.step(*message),
            Message::Submit { term, submissions } => self.take_in(from, term, submissions, peers),
            Message::Confirm { term, answer } => {
                if self.standing.route.is_some_and(|route| route.term == term)
                    && self.leader() == Some(from)
                {
                    self.unvouched.push_back(answer);
                }
            }
            Message::Fetch { index, offset } => self.handle_fetch(from, index, offset, peers),
            Message::Piece { index, offset, bytes } => {
                self.handle_piece(from, index, offset, bytes, peers)
            }
            Message::Fetched { index, is_installed } => self.end_upload(from, index, is_installed),
            // This member has joined meanwhile, on the word of an earlier leader or link.
            Message::Admit(_) => {}
            Message::Ping | Message::Status(_) => unreachable!("those are for the peers"),
            Message::FromCaller { .. } | Message::FromCallee { .. } => {
                unreachable!("those are for the calls")
            }
        }
    }

    /// One that may have lost entries could elect a member that lacks them. Of two voters each has
    /// every committed entry, and the other could not be elected without this one.
    fn must_abstain(&self, from: MemberId, message: &eraftpb::Message, peers: &Peers) -> bool {
        let is_pair = || peers.status_of(from).is_some_and(|it| it.is_of_pair(from, self.me));
        let is_poll = matches!(
            message.msg_type,
            MessageType::MsgRequestPreVote | MessageType::MsgRequestVote
        );
        is_poll && self.is_catching_up && !is_pair()
    }

    /// Raft takes any message for lost, so one that does not fit this member's state is dropped.
    fn step(&mut self, message: eraftpb::Message) {
        let last_index = self.node.raft.raft_log.last_index();
        let fits = match message.msg_type {
            MessageType::MsgAppend => self.writes.has_room() && !self.is_overrun(),
            // From a leader that has yet to learn that this member was wiped.
            MessageType::MsgHeartbeat => message.commit <= last_index,
            MessageType::MsgAppendResponse => {
                message.index <= last_index || message.term != self.node.raft.term
            }
            MessageType::MsgRequestPreVoteResponse | MessageType::MsgRequestVoteResponse => {
                message.reject || self.can_stand()
            }
            MessageType::MsgTimeoutNow => self.can_stand(),
            _ => true,
        };
        if fits {
            // It fails only for an answer from a member that has been removed.
            _ = self.node.step(message);
        }
    }

    /// A follower acknowledges what it has written, so one that applies more slowly than its leader
    /// would gather entries without end. It can always apply some, and then has room again.
    fn is_overrun(&self) -> bool {
        self.node.store().bytes() > self.limits.max_log_bytes
            && self.applied < self.node.raft.raft_log.committed
    }

    /// A member that comes back may have been wiped, so the leader finds out afresh what it holds.
    fn forget_progress(&mut self, member: MemberId) {
        let (raft, id) = (&mut self.node.raft, raft_id(member));
        let fresh = Progress::new(raft.raft_log.last_index() + 1, MAX_MESSAGES_IN_FLIGHT);
        if raft.state == StateRole::Leader
            && let Some(progress) = raft.mut_prs().get_mut(id)
        {
            *progress = Progress { recent_active: true, ..fresh };
            raft.send_append(id);
        }
    }

    fn leader(&self) -> Option<MemberId> {
        member_id(self.node.raft.leader_id)
    }

    fn advance(&mut self, peers: &mut Peers, replica: &mut impl Replica) -> Result {
        self.handle_ready(peers, replica)?;
        self.track_lead();
        self.follow_change(peers);
        let standing = self.find_standing(peers);
        if standing.route != self.standing.route {
            self.unvouched.clear();
            self.unconfirmed.clear();
            self.log_route(standing.route);
        }
        self.standing = standing;
        replica.set_state(standing);
        while let Some(answer) = self.unvouched.pop_front_if(|it| it.expiry_index <= self.applied) {
            replica.extend_leases(answer.round);
            self.unconfirmed.push_back(answer);
        }
        while let Some(Answer { round, .. }) =
            self.unconfirmed.pop_front_if(|it| it.index <= self.applied)
        {
            // It has all that a leader with a quorum had, and so all that it ever acknowledged.
            if std::mem::take(&mut self.is_catching_up) {
                self.save_state();
            }
            replica.complete_syncs(round);
        }
        Ok(())
    }

    fn find_standing(&self, peers: &Peers) -> MemberState {
        let raft = &self.node.raft;
        let is_current =
            raft.raft_log.term(self.applied) == Ok(raft.term) && raft.prs().get(raft.id).is_some();
        let leader = self.leader().filter(|_| is_current);
        let link = leader.and_then(|leader| peers.link_to(leader));
        let is_founding = self.membership.version == 0 && self.change.stage < ChangeStage::Stored;
        MemberState {
            route: (leader == Some(self.me) || link.is_some())
                .then_some(Route { term: raft.term, link }),
            is_congested: self.lead.as_ref().is_some_and(Lead::is_backed_up)
                || leader.is_some_and(|leader| peers.backlog_bytes(leader) > CONGESTED_BYTES),
            is_ready: !self.writes.durable.is_catching_up && !is_founding,
            is_membership_stable: self.change.stage == ChangeStage::Settled,
            is_observer: self
                .membership
                .members
                .get(&self.me)
                .is_some_and(|member| member.is_observer),
        }
    }
}

fn raft_config(me: MemberId, applied: u64) -> raft::Config {
    raft::Config {
        id: raft_id(me),
        applied,
        heartbeat_tick: elections::HEARTBEAT_TICKS,
        election_tick: elections::ELECTION_TICKS,
        pre_vote: true,
        check_quorum: true,
        read_only_option: raft::ReadOnlyOption::Safe,
        max_size_per_msg: MAX_MESSAGE_BYTES,
        max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
        max_uncommitted_size: MAX_UNCOMMITTED_BYTES,
        max_committed_size_per_ready: MAX_APPLIED_BYTES_PER_TURN,
        ..raft::Config::default()
    }
}
