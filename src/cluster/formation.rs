//! What a member without Raft state does, going by what its peers say of themselves.
//!
//! It founds a cluster only if every voter in its settings is in touch and has no Raft state either.
//! That is not enough when its settings are out of date, since the real voters are then not asked.
//! So an empty cluster is founded only if each of those voters is sure that it has never had one.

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

/// So many voters may all be wiped while the ensemble of five that they grew into is sound.
const MAX_WIPED_VOTERS: usize = 2;

/// Whether a member's settings keep up with `reconfig`. After a wipe they are all that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingsState {
    /// No `reconfig` has changed them, and none could leave them behind.
    Original,
    /// A `reconfig` has rewritten them.
    Rewritten,
    /// `reconfig` is enabled, and they are flags or a file that cannot be rewritten.
    MayBeStale,
}

/// Why a member without Raft state cannot be sure that it has never had a cluster, if it cannot.
///
/// Having data settles less than it seems, since an operator may answer a lost disk with a backup.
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
pub struct Signs {
    pub waited: Duration,
    pub settings: SettingsState,
    /// A member of one has dialled lately, whether or not it was let in.
    pub is_dialled_by_a_cluster: bool,
}

pub enum Verdict {
    /// Its own data seeds a new cluster of these members.
    Found(Membership),
    Wait(Reason),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Absent(Vec<MemberId>),
    OtherMembers(MemberId),
    Founder(MemberId),
    NotAMember,
    TooSoon,
    MayBeWiped(Vec<MemberId>),
    LacksLog(Vec<MemberId>),
    Stranger,
    NotAdmitted,
}

/// For a member that has not been admitted to a cluster. `consensus::joiners` has the rule for that.
pub fn decide(
    me: MemberId,
    own: &Status,
    peers: &BTreeMap<MemberId, &Status>,
    signs: Signs,
) -> Verdict {
    let joined = peers.values().filter(|status| status.joined().is_some());
    match joined.map(|status| &status.membership).max_by_key(|membership| membership.version) {
        Some(newest) if newest.members.contains_key(&me) => {
            return Verdict::Wait(Reason::NotAdmitted);
        }
        Some(_) => return Verdict::Wait(Reason::NotAMember),
        None => {}
    }
    if signs.is_dialled_by_a_cluster {
        return Verdict::Wait(Reason::Stranger);
    }
    // The first members of an ensemble that grew look like this if a wipe has left no trace.
    let may_have_grown = matches!(own.stage, Stage::Blank { zxid: Zxid(0), .. })
        && (own.membership.voters().count() == 1 || signs.settings == SettingsState::MayBeStale);
    match found(me, own, peers) {
        Verdict::Found(_) if may_have_grown && signs.waited < DIAL_WAIT => {
            Verdict::Wait(Reason::TooSoon)
        }
        verdict => verdict,
    }
}

/// Every voter must be heard, since an absent one may hold a cluster, or the newest data.
fn found(me: MemberId, own: &Status, peers: &BTreeMap<MemberId, &Status>) -> Verdict {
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
        Stage::Blank { epoch, zxid, .. } => Some((epoch, zxid, id)),
        Stage::Joined(_) => None,
    });
    let (_, zxid, founder) = founder.max().unwrap_or((0, Zxid(0), me));
    let voters_where = |holds: fn(&Stage) -> bool| -> Vec<_> {
        voters().filter(|(_, status)| holds(&status.stage)).map(|(id, _)| id).collect()
    };
    let mut in_doubt =
        voters_where(|stage| matches!(stage, Stage::Blank { may_be_wiped: true, .. }));
    let without_log = voters_where(|stage| matches!(stage, Stage::Blank { lacks_log: true, .. }));
    let with_data = voters_where(|stage| matches!(stage, Stage::Blank { zxid: Zxid(1..), .. }));
    // A committed write is in a majority of the logs, and so in one of any half of them.
    if !without_log.is_empty() && 2 * with_data.len() < voters().count() {
        return Verdict::Wait(Reason::LacksLog(without_log));
    }
    // A founder with data was given it by its operator, who has wiped the others to make way.
    if zxid > Zxid(0) {
        in_doubt.retain(|&id| id == founder);
    }
    if !in_doubt.is_empty() {
        Verdict::Wait(Reason::MayBeWiped(in_doubt))
    } else if founder != me {
        Verdict::Wait(Reason::Founder(founder))
    } else {
        Verdict::Found(with_real_hosts(own.membership.clone(), peers))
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
            Self::Stranger => f.write_str(
                "founding no cluster, since a member of one has dialled this member. If it is \
                 refused, list that cluster's members in this one's settings",
            ),
            Self::NotAdmitted => f.write_str(
                "waiting to be admitted by the leader, which takes a majority of voters with data",
            ),
        }
    }
}
