//! Decides whether a member without Raft state founds a cluster, from its peers' statuses.
//!
//! The danger is a second cluster. Wiped members look just like new ones, and if they founded a
//! cluster while the real one lives on, clients would see two histories and two holders of each
//! lock. So a cluster is founded only when all of these hold:
//!
//! 1. No member of a cluster is in touch, or has dialled lately.
//! 2. Every voter in the settings is in touch, has no Raft state, and lists the same voters. A
//!    majority would not do, since an absent voter may hold a cluster, or the newest data.
//! 3. The settings can be trusted. After a `reconfig` they may no longer name the real voters, who
//!    are then never asked. So an empty cluster is founded only if no voter has a
//!    [reason to think](reason_for_doubt) that it was wiped.
//!
//! The founder is the voter with the highest ZooKeeper epoch, then zxid, then id. Every voter works
//! that out from the same statuses, so only one founds. Its data becomes the cluster's, and the
//! others join as `consensus::joiners` describes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::message::{Stage, Status};
use crate::config::Ensemble;
use crate::membership::{MemberId, Membership};
use crate::protocol::Zxid;
use crate::storage::raft::Origin;

/// Long enough for the members of a cluster that this one has forgotten to dial it.
const DIAL_WAIT: Duration = Duration::from_secs(3);

/// An ensemble of five survives the loss of two members. So if the settings list no more voters
/// than this, they could all be wiped while the ensemble that they grew into still runs.
const MAX_WIPED_VOTERS: usize = 2;

/// Whether a member's settings keep up with `reconfig`. After a wipe they are all that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingsState {
    /// No `reconfig` has changed them, and any that took place would have.
    Original,
    /// A `reconfig` has rewritten them.
    Rewritten,
    /// `reconfig` is enabled, and they are flags or a file that cannot be rewritten.
    MayBeStale,
}

/// Why a member without Raft state may once have had a cluster. `None` if it surely has not.
///
/// Having data does not remove every doubt, since an operator may replace a lost disk with a
/// backup.
pub fn reason_for_doubt(
    ensemble: &Ensemble,
    origin: Origin,
    settings: SettingsState,
    has_data: bool,
) -> Option<&'static str> {
    let is_small = ensemble.members.voters().count() <= MAX_WIPED_VOTERS;
    match (origin, settings) {
        (Origin::Initialized, _) => None,
        (Origin::FormerMember, _) => Some("its directory has been a member's"),
        (_, SettingsState::MayBeStale) if is_small => Some(
            "a reconfig may have added others since, and it has no config file that could record that",
        ),
        _ if has_data => None,
        (_, SettingsState::Rewritten) => Some("a reconfig has rewritten its config file"),
        _ if !ensemble.create_database => Some("db.autocreate is false"),
        _ => None,
    }
}

/// What else bears on whether there is a cluster already.
#[derive(Clone, Copy)]
pub struct Evidence {
    pub waited: Duration,
    pub settings: SettingsState,
    /// A member of a cluster has dialled lately, whether or not it was let in.
    pub is_dialled_by_a_cluster: bool,
}

pub enum Decision {
    /// This member's data seeds a new cluster of these members.
    Found(Membership),
    Wait(WaitReason),
}

/// Why no cluster is founded yet. Its text is for the log.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    Absent(Vec<MemberId>),
    OtherMembers(MemberId),
    Founder(MemberId),
    NotAMember,
    TooSoon,
    MayBeWiped(Vec<MemberId>),
    LacksLog(Vec<MemberId>),
    DialledByCluster,
    NotAdmitted,
}

/// Applies the module's rules, for a member that no cluster has admitted.
pub fn decide(
    me: MemberId,
    own: &Status,
    peers: &BTreeMap<MemberId, &Status>,
    evidence: Evidence,
) -> Decision {
    let joined = peers.values().filter(|status| status.joined().is_some());
    match joined.map(|status| &status.membership).max_by_key(|membership| membership.version) {
        Some(newest) if newest.members.contains_key(&me) => {
            return Decision::Wait(WaitReason::NotAdmitted);
        }
        Some(_) => return Decision::Wait(WaitReason::NotAMember),
        None => {}
    }
    if evidence.is_dialled_by_a_cluster {
        return Decision::Wait(WaitReason::DialledByCluster);
    }
    // The first members of an ensemble that has grown look like this after a wipe that left no
    // trace. They wait a little, so that the members added since have time to dial them.
    let may_have_grown = matches!(own.stage, Stage::Unjoined { zxid: Zxid(0), .. })
        && (own.membership.voters().count() == 1 || evidence.settings == SettingsState::MayBeStale);
    match choose_founder(me, own, peers) {
        Decision::Found(_) if may_have_grown && evidence.waited < DIAL_WAIT => {
            Decision::Wait(WaitReason::TooSoon)
        }
        decision => decision,
    }
}

fn choose_founder(me: MemberId, own: &Status, peers: &BTreeMap<MemberId, &Status>) -> Decision {
    let status_of = |id| if id == me { Some(own) } else { peers.get(&id).copied() };
    let absent: Vec<_> = own.membership.voters().filter(|&id| status_of(id).is_none()).collect();
    if !absent.is_empty() {
        return Decision::Wait(WaitReason::Absent(absent));
    }
    let voters = || own.membership.voters().filter_map(|id| Some((id, status_of(id)?)));
    if let Some((id, _)) =
        voters().find(|(_, status)| !status.membership.voters().eq(own.membership.voters()))
    {
        return Decision::Wait(WaitReason::OtherMembers(id));
    }
    let founder = voters().filter_map(|(id, status)| match status.stage {
        Stage::Unjoined { epoch, zxid, .. } => Some((epoch, zxid, id)),
        Stage::Joined(_) => None,
    });
    let (_, zxid, founder) = founder.max().unwrap_or((0, Zxid(0), me));
    let voters_where = |holds: fn(&Stage) -> bool| -> Vec<_> {
        voters().filter(|(_, status)| holds(&status.stage)).map(|(id, _)| id).collect()
    };
    let mut in_doubt =
        voters_where(|stage| matches!(stage, Stage::Unjoined { may_be_wiped: true, .. }));
    let without_log =
        voters_where(|stage| matches!(stage, Stage::Unjoined { lacks_log: true, .. }));
    let with_data = voters_where(|stage| matches!(stage, Stage::Unjoined { zxid: Zxid(1..), .. }));
    // A voter without its log may hide committed writes. Each of those is in a majority of the
    // logs, so none is lost if at least half of the voters show theirs.
    if !without_log.is_empty() && 2 * with_data.len() < voters().count() {
        return Decision::Wait(WaitReason::LacksLog(without_log));
    }
    // A founder with data was given it by its operator, who has wiped the others on purpose. Only
    // the founder's own doubt counts then.
    if zxid > Zxid(0) {
        in_doubt.retain(|&id| id == founder);
    }
    if !in_doubt.is_empty() {
        Decision::Wait(WaitReason::MayBeWiped(in_doubt))
    } else if founder != me {
        Decision::Wait(WaitReason::Founder(founder))
    } else {
        Decision::Found(with_real_hosts(own.membership.clone(), peers))
    }
}

/// A config file often gives its own member's host as 0.0.0.0. Takes the real one from a peer's.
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

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ids: &[MemberId]| {
            ids.iter().map(MemberId::to_string).collect::<Vec<_>>().join(" and ")
        };
        match self {
            Self::Absent(ids) => {
                write!(f, "waiting for member {}: a cluster forms only with every voter", list(ids))
            }
            Self::MayBeWiped(ids) => write!(
                f,
                "founding no cluster, since member {0} may have had one before. To join that one, \
                 list its present members in the settings. To begin a new one, create a file \
                 named initialize in the data directory of member {0}, and restart it",
                list(ids)
            ),
            Self::LacksLog(ids) => write!(
                f,
                "founding no cluster, since member {} has snapshots and no log, and the others may \
                 lack writes that it had. Set its dataLogDir as it was. If it never had a log, \
                 move its version-2 away. Then restart it",
                list(ids)
            ),
            Self::OtherMembers(id) => {
                write!(f, "waiting for member {id} to be given the same list of voters")
            }
            Self::Founder(id) => {
                write!(f, "waiting for member {id}, whose data is the newest, to found the cluster")
            }
            Self::NotAMember => f.write_str("waiting to be added to the cluster by a reconfig"),
            Self::TooSoon => {
                write!(f, "waiting {DIAL_WAIT:?} for word of a cluster, before founding one")
            }
            Self::DialledByCluster => f.write_str(
                "founding no cluster, since a member of one has dialled this member. If it is \
                 refused, list that cluster's members in this one's settings",
            ),
            Self::NotAdmitted => f.write_str(
                "waiting to be admitted by the leader, which takes a majority of voters with data",
            ),
        }
    }
}
