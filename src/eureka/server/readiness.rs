//! When a server that has just started may serve lists, or *open*.
//!
//! A client that is given an empty or partial list throws the rest of its cache away, whereas one
//! that is refused keeps it. So a starting server takes writes at once, but refuses lists until it
//! has reason to think that its registry is whole. The first of these rules that applies decides:
//!
//! 1. It has copied an open Paddock that has clients: open, since that registry was whole.
//! 2. A peer is being copied or tried for the first time, or the links between members are still
//!    coming up: wait for the result.
//! 3. It has waited for `wait_when_empty`: open, since live clients have registered again by now.
//! 4. Some saved instances are dormant: wait, since they may be alive and are not listed yet.
//! 5. It has copied any other open peer: open, since no better copy is coming.
//! 6. It has loaded a recent saved registry, and has copied enough of its ensemble: open.
//! 7. It is *settled*, and so is every peer that it has copied: open. No server is open then, so
//!    their registries together are all that there is. A server that has no peers opens this way.
//! 8. Otherwise wait.

use std::time::Duration;

use crate::eureka::ServerConfig;
use crate::eureka::peers::{Peer, PeerState};
use crate::eureka::wire::Phase;

/// How long the links between members get to come up. After that a majority of the members will do.
const MEMBER_WAIT: Duration = Duration::from_secs(3);
/// How long a server that is told not to wait for its peers still gives them to answer.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

/// What the data directory says of the last run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LastRun {
    /// There was none, or it ended too long ago for its registry to pass for the whole.
    Unknown,
    Recent,
    /// Its registry is damaged. This is no first start, so clients have caches to lose.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Open,
    /// A peer is being tried for the first time, or copied.
    Undecided,
    /// The text says what the server waits for, to complete "lists are refused until".
    Wait(&'static str),
}

pub struct Readiness {
    last_run: LastRun,
    max_wait: Duration,
    waits_for_urls: bool,
    /// Whether this server is in an ensemble whose members it has yet to be told.
    pub awaits_members: bool,
}

impl Readiness {
    pub fn new(config: &ServerConfig, last_run: LastRun, is_member: bool) -> Self {
        let (max_wait, waits_for_urls) = (config.wait_when_empty, config.waits_for_peers);
        Self { last_run, max_wait, waits_for_urls, awaits_members: is_member }
    }

    pub fn decide(&self, peers: &[Peer], has_dormant: bool, waited: Duration) -> Decision {
        if peers.iter().any(|peer| peer.state.has_whole_copy()) {
            return Decision::Open;
        }
        let is_awaited = |peer: &Peer| peer.id.is_member() || self.waits_for_urls;
        let is_pending = |peer: &Peer| {
            peer.state == PeerState::Pending && (is_awaited(peer) || waited < BRIEF_WAIT)
        };
        let has_members = self.has_copied_members(peers, waited);
        if peers.iter().any(is_pending) || (!has_members && waited < MEMBER_WAIT) {
            return Decision::Undecided;
        }
        let is_starting =
            |peer: &Peer| is_awaited(peer) && peer.state.phase() == Some(Phase::Starting);
        let are_all_settled = self.is_settled(peers, waited) && !peers.iter().any(is_starting);
        let has_open_peer = peers.iter().any(|peer| peer.state.phase() == Some(Phase::Open));
        let is_recent = self.last_run == LastRun::Recent && has_members;
        if waited >= self.max_wait {
            Decision::Open
        } else if has_dormant {
            Decision::Wait("the saved instances that are still alive renew")
        } else if has_open_peer || is_recent || are_all_settled {
            Decision::Open
        } else if self.last_run == LastRun::Lost {
            Decision::Wait("clients register again")
        } else {
            Decision::Wait("the peers answer, or clients register")
        }
    }

    /// Whether the server has copied the peers that it waits for, and has lost no saved registry.
    pub fn is_settled(&self, peers: &[Peer], waited: Duration) -> bool {
        let mut urls = peers.iter().filter(|peer| !peer.id.is_member() && peer.state.is_peer());
        self.last_run != LastRun::Lost
            && self.has_copied_members(peers, waited)
            && (!self.waits_for_urls || urls.all(|peer| peer.state.phase().is_some()))
    }

    /// Whether requests should wait for the peers' first answers, rather than be refused.
    pub fn delays_requests(&self, peers: &[Peer], waited: Duration) -> bool {
        let is_pending = |peer: &Peer| !peer.id.is_member() && peer.state == PeerState::Pending;
        !self.waits_for_urls && waited < BRIEF_WAIT && peers.iter().any(is_pending)
    }

    fn has_copied_members(&self, peers: &[Peer], waited: Duration) -> bool {
        let others = peers.iter().filter(|peer| peer.id.is_member() && peer.state.is_peer());
        let members = 1 + others.clone().count();
        let copied = 1 + others.filter(|peer| peer.state.phase().is_some()).count();
        !self.awaits_members
            && (copied == members || (waited >= MEMBER_WAIT && 2 * copied > members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eureka::peers::PeerId;
    use crate::membership::MemberId;
    use LastRun::*;
    use PeerState::{NotAPeer, Pending, Unavailable};

    const STARTING: PeerState = paddock(Phase::Starting, true);
    const SETTLED: PeerState = paddock(Phase::Settled, true);
    const OPEN: PeerState = paddock(Phase::Open, true);
    const OPEN_AND_EMPTY: PeerState = paddock(Phase::Open, false);

    const fn paddock(phase: Phase, has_clients: bool) -> PeerState {
        PeerState::Paddock { server: 1, phase, has_clients }
    }

    /// The second in which the server opens, if that is within two minutes.
    fn opens_at(
        readiness: &Readiness,
        id: &PeerId,
        states: &[PeerState],
        has_dormant: bool,
    ) -> Option<u64> {
        let peers = Vec::from_iter(states.iter().map(|&state| Peer { id: id.clone(), state }));
        let decide = |second| readiness.decide(&peers, has_dormant, Duration::from_secs(second));
        (0..120).find(|&second| decide(second) == Decision::Open)
    }

    fn url() -> PeerId {
        PeerId::Url("http://peer/".parse().unwrap())
    }

    #[test]
    fn lists_wait_only_while_they_could_be_partial() {
        for (last_run, states, has_dormant, expected) in [
            (Unknown, &[][..], false, Some(0)),
            (Unknown, &[], true, Some(90)),
            (Lost, &[], false, Some(90)),
            (Unknown, &[NotAPeer], false, Some(0)),
            (Unknown, &[Unavailable], false, Some(90)),
            (Recent, &[Unavailable], false, Some(0)),
            (Recent, &[Pending], false, None),
            (Unknown, &[STARTING], false, Some(90)),
            (Unknown, &[SETTLED, SETTLED], false, Some(0)),
            (Unknown, &[SETTLED, Unavailable], false, Some(90)),
            (Lost, &[SETTLED], false, Some(90)),
            (Lost, &[Pending, OPEN], true, Some(0)),
            (Unknown, &[Pending, OPEN_AND_EMPTY], false, None),
            (Unknown, &[OPEN_AND_EMPTY], true, Some(90)),
            (Unknown, &[Unavailable, PeerState::Netflix], false, Some(0)),
        ] {
            let readiness = Readiness::new(&ServerConfig::default(), last_run, false);
            let opens = opens_at(&readiness, &url(), states, has_dormant);
            assert_eq!(opens, expected, "{last_run:?} {states:?} {has_dormant}");
        }
    }

    #[test]
    fn a_member_needs_an_open_member_or_a_majority() {
        for (last_run, wait, states, expected) in [
            (Unknown, 90, [SETTLED, SETTLED], 0),
            (Unknown, 90, [NotAPeer, NotAPeer], 0),
            (Unknown, 90, [Unavailable, OPEN], 0),
            (Unknown, 90, [SETTLED, Unavailable], 3),
            (Unknown, 90, [NotAPeer, Unavailable], 90),
            (Recent, 90, [STARTING, Unavailable], 3),
            (Recent, 90, [Unavailable, Unavailable], 90),
            (Recent, 0, [Unavailable, Unavailable], 3),
        ] {
            let wait_when_empty = Duration::from_secs(wait);
            let config =
                ServerConfig { wait_when_empty, waits_for_peers: false, ..Default::default() };
            let readiness = Readiness::new(&config, last_run, false);
            let opens = opens_at(&readiness, &PeerId::Member(MemberId(2)), &states, false);
            assert_eq!(opens, Some(expected), "{last_run:?} {states:?}");
        }
        let untold = Readiness::new(&ServerConfig::default(), Recent, true);
        assert_eq!(opens_at(&untold, &url(), &[], false), Some(90));
    }

    #[test]
    fn a_server_that_does_not_fetch_gives_its_peers_one_second() {
        let config = ServerConfig { waits_for_peers: false, ..ServerConfig::default() };
        let readiness = Readiness::new(&config, LastRun::Unknown, false);
        for (state, expected) in [(Unavailable, 0), (STARTING, 0), (Pending, 1)] {
            assert_eq!(opens_at(&readiness, &url(), &[state], false), Some(expected));
        }
    }
}
