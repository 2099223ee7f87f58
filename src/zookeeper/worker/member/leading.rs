//! What the leader does with submissions: the same preparing as one server's, for every member.

use std::mem;

use super::Worker;
use crate::cluster::replica::{Proposal, ReconfigContext};
use crate::database::{Identities, Origin};
use crate::membership::{MemberId, Membership};
use crate::protocol::{
    ErrorCode, Malformed, Put, Reader, Request, RequestHeader, SessionId, Write,
};
use crate::zookeeper::sessions::{self, Session};
use crate::zookeeper::submission::{Claim, Submission};

/// A longer entry would hold up the heartbeats behind it.
const PROPOSAL_BYTES: usize = 512 << 10;

/// The version that a `reconfig` gives when it will take any.
const ANY_CONFIG: i64 = -1;

impl Worker {
    pub(super) fn prepare_submissions(
        &mut self,
        submissions: &[u8],
        roster: &ReconfigContext,
    ) -> Result<(), Malformed> {
        let mut reader = Reader::new(submissions);
        // `None` once the session has moved on or is closing. Its member will see that in the log
        // and close the connection, so a write that is dropped here needs no answer.
        let mut author: Option<(SessionId, Identities)> = None;
        while !reader.remaining().is_empty() {
            match reader.get()? {
                // The member has checked the password, so the ensemble has lost writes. A leader
                // that has been deposed may think so wrongly, but what it prepares never commits.
                Submission::Resume(claim, seen)
                    if seen > self.database.last_prepared()
                        && self.is_from_this_data(claim.session) =>
                {
                    author.take_if(|(session, _)| *session == claim.session);
                    self.end_if_open(claim.session);
                    self.member().claims.put(claim);
                }
                // Such a client must not keep a session alive that it will never be given.
                Submission::Open(claim, seen) | Submission::Resume(claim, seen)
                    if seen > self.database.last_prepared() =>
                {
                    self.member().claims.put(Claim { session: SessionId::NONE, ..claim });
                }
                Submission::Open(claim, _) => self.grant(claim, true),
                Submission::Resume(claim, _) => self.grant(claim, false),
                Submission::Alive(claim) => self.renew(claim),
                Submission::Author(Claim { session, ticket, .. }, identities) => {
                    let identities = Identities { skip_acl: self.config.skip_acl, ..identities };
                    author =
                        self.sessions.is_held_by(session, ticket).then_some((session, identities));
                }
                Submission::Write(frame) => {
                    if let Some((session, identities)) = &author {
                        self.prepare_request(*session, identities, frame, roster)?;
                    }
                }
            }
            if self.prepared.byte_length() >= PROPOSAL_BYTES {
                self.finish_proposal();
            }
        }
        Ok(())
    }

    pub(super) fn finish_proposal(&mut self) {
        let (txns, claims) = (self.take_prepared(), mem::take(&mut self.member().claims));
        if txns.is_some() || !claims.is_empty() {
            self.member().proposals.push(Proposal { txns: txns.unwrap_or_default(), claims });
        }
    }

    /// A claim to a session that has ended goes into the log too, and gets its answer there.
    fn grant(&mut self, claim: Claim, is_new: bool) {
        let (timeout, now) = (sessions::timeout(claim.timeout_ms), self.now.instant);
        if is_new && self.sessions.is_unused(claim.session) {
            self.open_session(claim.session, Session::new(timeout, now, None));
        }
        if let Some(session) = self.sessions.get_mut(claim.session) {
            (session.owner, session.timeout, session.last_heard) =
                (Some(claim.ticket), timeout, now);
        }
        self.member().claims.put(claim);
    }

    fn renew(&mut self, claim: Claim) {
        if let Some(session) = self.sessions.get_mut(claim.session) {
            session.last_heard = self.now.instant;
            // A snapshot has only the timeout that a session began with.
            if session.owner.is_none() {
                session.timeout = session.timeout.max(sessions::timeout(claim.timeout_ms));
            }
        }
    }

    #[inline]
    fn prepare_request(
        &mut self,
        session: SessionId,
        identities: &Identities,
        frame: &[u8],
        roster: &ReconfigContext,
    ) -> Result<(), Malformed> {
        let mut reader = Reader::new(frame);
        let RequestHeader { xid, opcode } = reader.get()?;
        match Request::decode(opcode, reader).ok_or(Malformed)?? {
            Request::Write(Write::Reconfig { joining, leaving, members, version }) => {
                let wanted = roster.membership.reconfigured(joining, leaving, members);
                let config = self.judge_reconfig(wanted, version, roster);
                let origin = Origin { session, xid, identities, time_ms: self.now.wall_ms };
                let is_made = self.database.prepare_reconfig(origin, config, &mut self.prepared);
                self.member().is_reconfiguring |= is_made;
            }
            Request::Write(write) => self.prepare(session, xid, identities, &write),
            _ => return Err(Malformed),
        }
        Ok(())
    }

    /// The text of the new membership. The order of the checks is ZooKeeper's.
    fn judge_reconfig(
        &mut self,
        wanted: Option<Membership>,
        version: i64,
        roster: &ReconfigContext,
    ) -> Result<String, ErrorCode> {
        if self.member().is_reconfiguring || !self.member().standing.is_membership_stable {
            return Err(ErrorCode::ReconfigInProgress);
        }
        if version != ANY_CONFIG && version != roster.membership.version {
            return Err(ErrorCode::BadVersion);
        }
        // A lone voter could otherwise never take on the observers that it grows by.
        let min_voters = roster.min_voters.min(roster.membership.voters().count());
        let wanted = wanted.filter(|wanted| wanted.voters().count() >= min_voters);
        let wanted = wanted.ok_or(ErrorCode::BadArguments)?;
        let (fit, unfit): (Vec<MemberId>, Vec<_>) =
            wanted.voters().partition(|&id| (roster.is_synced)(id));
        if fit.len() <= unfit.len() {
            return Err(ErrorCode::NewConfigNoQuorum);
        }
        Ok(Membership { version: self.database.last_prepared().next().0, ..wanted }.to_string())
    }
}
