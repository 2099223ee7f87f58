//! What a member without Raft state does, going by what its peers say of themselves.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::message::{Joined, Stage, Status};
use crate::config::{MemberId, Membership};
use crate::protocol::Zxid;

/// Long enough for the members of a cluster that this one has forgotten to dial it.
const LONE_WAIT: Duration = Duration::from_secs(3);

/// What else bears on whether there is a cluster already.
#[derive(Clone, Copy)]
pub struct Signs {
    pub waited: Duration,
    /// A member of one has dialled lately, whether or not it was let in.
    pub cluster_seen: Option<MemberId>,
}

pub enum Verdict<'a> {
    /// Its own data seeds a new cluster of these members.
    Found(Membership),
    /// It joins at this peer's term.
    Join(&'a Joined, &'a Membership),
    Wait(Reason),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Absent(Vec<MemberId>),
    OtherMembers(MemberId),
    Founder(MemberId),
    NotAMember,
    Alone,
    Stranger(MemberId),
    TooFewTerms { heard: usize, needed: usize },
}

pub fn decide<'a>(
    me: MemberId,
    own: &'a Status,
    peers: &BTreeMap<MemberId, &'a Status>,
    signs: Signs,
) -> Verdict<'a> {
    let joined = peers.values().filter_map(|status| Some((status.joined()?, &status.membership)));
    // One that has only just joined knows the term, but no voters.
    let newest = joined.max_by_key(|(joined, _)| (joined.term, !joined.is_catching_up));
    // The first member of an ensemble that grew looks like this when it has been wiped.
    let is_alone = own.membership.voters().count() == 1
        && matches!(own.stage, Stage::Blank { zxid: Zxid(0), .. });
    match (newest, signs.cluster_seen) {
        (Some((newest, _)), _) => join(me, newest, peers),
        (None, Some(stranger)) => Verdict::Wait(Reason::Stranger(stranger)),
        _ if is_alone && signs.waited < LONE_WAIT => Verdict::Wait(Reason::Alone),
        _ => found(me, own, peers),
    }
}

/// This member may have been wiped, and have forgotten a term that it voted in. It must not help
/// the leader of an earlier one, so it first hears from someone in every majority that it was in.
fn join<'a>(
    me: MemberId,
    newest: &'a Joined,
    peers: &BTreeMap<MemberId, &'a Status>,
) -> Verdict<'a> {
    let witnesses = peers.iter().filter_map(|(&id, status)| {
        let joined = status
            .joined()
            .filter(|joined| joined.cluster == newest.cluster && !joined.is_catching_up)?;
        Some((id, joined, &status.membership))
    });
    let Some((_, known, membership)) = witnesses.clone().max_by_key(|(_, joined, membership)| {
        (joined.term, membership.version, joined.voters.len())
    }) else {
        return Verdict::Wait(Reason::TooFewTerms { heard: 0, needed: 1 });
    };
    let heard = witnesses.filter(|(id, ..)| known.voters.contains(id)).count();
    let needed = known.voters.len().div_ceil(2);
    match membership.members.contains_key(&me) {
        false => Verdict::Wait(Reason::NotAMember),
        true if heard < needed => Verdict::Wait(Reason::TooFewTerms { heard, needed }),
        true => Verdict::Join(newest, membership),
    }
}

/// Every voter must be heard, since an absent one may hold a cluster, or the newest data.
fn found<'a>(me: MemberId, own: &Status, peers: &BTreeMap<MemberId, &Status>) -> Verdict<'a> {
    let status_of = |id| if id == me { Some(own) } else { peers.get(&id).copied() };
    let absent: Vec<_> = own.membership.voters().filter(|&id| status_of(id).is_none()).collect();
    if !absent.is_empty() {
        return Verdict::Wait(Reason::Absent(absent));
    }
    let voters = || own.membership.voters().filter_map(|id| Some((id, status_of(id)?)));
    if let Some((id, _)) =
        voters().find(|(_, status)| !status.membership.voters().eq(own.membership.voters()))
    {
        return Verdict::Wait(Reason::OtherMembers(id));
    }
    let founder = voters().filter_map(|(id, status)| match status.stage {
        Stage::Blank { epoch, zxid } => Some((epoch, zxid, id)),
        Stage::Joined(_) => None,
    });
    match founder.max().map_or(me, |(.., id)| id) {
        founder if founder != me => Verdict::Wait(Reason::Founder(founder)),
        _ => Verdict::Found(with_real_hosts(own.membership.clone(), peers)),
    }
}

/// A file often gives its own member as 0.0.0.0, which only the others' files can put right.
fn with_real_hosts(mut membership: Membership, peers: &BTreeMap<MemberId, &Status>) -> Membership {
    for (id, member) in
        membership.members.iter_mut().filter(|(_, member)| member.has_wildcard_host())
    {
        let mut views = peers.values().filter_map(|status| status.membership.members.get(id));
        if let Some(view) = views.find(|view| !view.has_wildcard_host()) {
            member.host.clone_from(&view.host);
        }
    }
    membership
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(ids) => {
                let ids: Vec<_> = ids.iter().map(MemberId::to_string).collect();
                write!(
                    f,
                    "waiting for member {}: a cluster forms only with every voter",
                    ids.join(" and ")
                )
            }
            Self::OtherMembers(id) => {
                write!(f, "waiting for member {id} to be given the same list of voters")
            }
            Self::Founder(id) => {
                write!(f, "waiting for member {id}, whose data is the newest, to found the cluster")
            }
            Self::NotAMember => f.write_str("waiting to be added to the cluster by a reconfig"),
            Self::Alone => {
                write!(f, "waiting {LONE_WAIT:?} for word of a cluster, before founding one alone")
            }
            Self::Stranger(id) => {
                write!(
                    f,
                    "founding no cluster, since member {id} has one already; if that one is not wanted, stop it"
                )
            }
            Self::TooFewTerms { heard, needed } => write!(
                f,
                "waiting to join: a member without data must hear from {needed} voters that have it, and has heard from {heard}; if they have lost it, see \"A lost disk\" in docs/ensemble.md"
            ),
        }
    }
}
