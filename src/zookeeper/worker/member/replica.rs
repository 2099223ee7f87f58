//! The worker as the state machine that the cluster drives.

use std::{iter, mem};

use log::info;

use super::{MAX_SUBMISSION_BYTES, Worker};
use crate::cluster::replica::{
    Applied, Diverged, MemberState, Proposal, ReconfigContext, Replica, Submissions, new_membership,
};
use crate::database::{Body, Change, Image, Txn, TxnHeader, ZkDatabase};
use crate::membership::Membership;
use crate::protocol::{Malformed, OpCode, Reader, SessionId, Zxid};
use crate::storage::Secret;
use crate::zookeeper::audit::Audit;
use crate::zookeeper::connection::{Connection, Pending};
use crate::zookeeper::sessions;
use crate::zookeeper::submission::Claim;

impl Replica for Worker {
    fn set_state(&mut self, standing: MemberState) {
        let before = mem::replace(&mut self.member().standing, standing);
        if standing.is_membership_stable && mem::take(&mut self.member().is_settling) {
            let waits =
                |c: &Connection| matches!(c.first_waiting(), Some(Pending::Reconfigured { .. }));
            self.connections.ids_where(waits).into_iter().for_each(|id| self.release(id));
        }
        if standing == before {
            return;
        }
        if standing.route != before.route {
            self.change_route(before, standing);
        }
        self.update_mode();
        if self.member().has_room() {
            self.connections.schedule_all();
        }
    }

    fn take_submissions(&mut self) -> Submissions {
        if self.member().submissions.len() >= MAX_SUBMISSION_BYTES {
            self.connections.schedule_all();
        }
        let now = self.now.instant;
        let member = self.member();
        member.author = None;
        let capacity = member.submissions.len().min(64 << 10);
        let bytes = mem::replace(&mut member.submissions, Vec::with_capacity(capacity));
        Submissions { bytes, round: member.rounds.send(now) }
    }

    fn prepare(&mut self, submissions: &[u8], roster: &ReconfigContext) -> Result<(), Malformed> {
        self.prepare_submissions(submissions, roster)
    }

    fn take_proposals(&mut self) -> Vec<Proposal> {
        self.finish_proposal();
        mem::take(&mut self.member().proposals)
    }

    fn apply(&mut self, Proposal { txns, claims }: Proposal) -> Result<Applied, Diverged> {
        let mut applied = Applied::default();
        for txn in txns.txns() {
            let (found, expected) = (txn.header.zxid, self.database.last_applied().next());
            if found != expected {
                return Err(Diverged { found, expected });
            }
            if let Body::OpenSession { timeout_ms } = txn.body {
                self.sessions.learn(txn.header.session, timeout_ms, self.now.instant);
            }
            if let Some(membership) = new_membership(&txn) {
                applied.membership = Some(membership);
                (self.member().is_reconfiguring, self.member().is_settling) = (false, true);
            }
            self.commit(&txn);
            applied.txns += 1;
        }
        self.keep_spare(txns);
        let mut reader = Reader::new(&claims);
        iter::from_fn(|| reader.get().ok()).for_each(|claim| self.settle(claim));
        Ok(applied)
    }

    fn take_has_proposed_expiry(&mut self) -> bool {
        mem::take(&mut self.member().has_expired)
    }

    fn extend_leases(&mut self, round: u64) {
        for (sent_at, reported) in self.member().rounds.vouch(round) {
            for id in reported {
                self.connections.get_mut(id).into_iter().for_each(|c| c.vouched_at = sent_at);
            }
        }
        self.update_mode();
    }

    fn complete_syncs(&mut self, round: u64) {
        self.member().rounds.confirm(round).into_iter().for_each(|id| self.release(id));
        self.update_mode();
    }

    fn last_applied(&self) -> Zxid {
        self.database.last_applied()
    }

    fn image(&self) -> Image {
        self.database.image()
    }

    fn bootstrap(&mut self, membership: &Membership, zxid: Zxid) {
        let time_ms = self.now.wall_ms;
        // Not sooner, or its new zxid would make an old backup look like the newest data.
        if self.database.is_backup() {
            self.database.restore(time_ms);
            self.sessions.start_over(self.database.sessions(), self.now.instant);
        }
        let zxid = zxid.max(self.database.last_applied().next());
        let header =
            TxnHeader { session: SessionId::NONE, xid: 0, zxid, time_ms, opcode: OpCode::Reconfig };
        self.commit(&Txn { header, body: Body::Single(Change::config(&membership.to_string())) });
    }

    fn set_secret(&mut self, secret: Secret) {
        self.sessions.set_secret(secret);
    }

    /// The clients go, since their watches would miss what the snapshot skips.
    fn install_snapshot(&mut self, database: ZkDatabase) {
        self.abort_where(|connection| connection.session != SessionId::NONE);
        self.audit.iter_mut().for_each(Audit::forget_all);
        self.database = database;
        self.sessions.start_over(self.database.sessions(), self.now.instant);
    }
}

impl Worker {
    fn change_route(&mut self, before: MemberState, standing: MemberState) {
        let now = self.now.instant;
        let member = self.member();
        member.submissions.clear();
        member.author = None;
        member.rounds.abandon();
        member.service.hurry(now);
        if before.is_leader() {
            member.proposals.clear();
            member.claims.clear();
            member.is_reconfiguring = false;
            self.prepared.clear();
            self.database.discard_prepared();
            self.sessions.start_over(self.database.sessions(), now);
        }
        // Not sooner, so that whatever the last leader did commit has been answered.
        if let Some(route) = standing.route {
            self.member().rounds.report_to(route.term);
            let count = self.abort_where(|connection| {
                matches!(
                    connection.first_waiting(),
                    Some(Pending::Write { .. } | Pending::Handshake { .. })
                )
            });
            if count > 0 {
                info!("closed {count} connections whose requests may not have reached the leader");
            }
        }
    }

    /// Gives a session to the connection that claimed it, and takes it from any other.
    fn settle(&mut self, claim: Claim) {
        let claimant =
            claim.ticket.connection(self.member().issuer).and_then(|id| self.connections.get(id));
        let claimant =
            claimant.filter(|connection| connection.is_shaking_hands() && !connection.is_read_only);
        if let Some(refused) = claimant.filter(|connection| connection.session != claim.session) {
            return self.evict(refused.id, "it has seen a later zxid than this ensemble has");
        }
        let claimant = claimant.map(|connection| connection.id);
        self.sessions.connection_of(claim.session).into_iter().for_each(|id| self.abort(id));
        self.audit.iter_mut().for_each(|audit| audit.forget(claim.session));
        let is_open = self.database.sessions().contains_key(&claim.session);
        match self.sessions.get_mut(claim.session).filter(|_| is_open) {
            Some(session) => {
                session.connection = claimant;
                // A leader may have granted a later claim already.
                if session.owner.is_none() {
                    session.timeout = sessions::timeout(claim.timeout_ms);
                }
            }
            None => {
                if let Some(connection) = claimant.and_then(|id| self.connections.get_mut(id)) {
                    info!("{connection}: the session has ended");
                    connection.session = SessionId::NONE;
                }
            }
        }
        claimant.into_iter().for_each(|id| self.release(id));
    }
}
