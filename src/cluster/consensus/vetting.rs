//! Raft trusts its peers, and panics on what no correct one would send. Only the rest gets through.

use raft::eraftpb::{ConfChangeTransition, ConfChangeV2, Entry, EntryType, Message, MessageType};

use super::ids::member_id;
use super::point::Point;
use crate::cluster::message::{self, MAX_COUNT, is_all_known};
use crate::database::TxnBatch;

/// Whether a correct member `from` could ever send this to `to`.
pub fn is_well_formed(message: &Message, from: u64, to: u64) -> bool {
    use MessageType::*;
    let Message { term, log_term, index, commit, commit_term, reject_hint, .. } = *message;
    (message.from, message.to, message.request_snapshot) == (from, to, 0)
        && term > 0
        && [term, log_term, index, commit, commit_term, reject_hint]
            .iter()
            .all(|&count| count < MAX_COUNT)
        && is_all_known(message)
        && match message.msg_type {
            MsgAppend => index > 0 && log_term > 0 && has_sound_entries(message),
            MsgSnapshot => Point::from_descriptor(message.get_snapshot())
                .is_ok_and(|point| point.term <= term && point.includes(to)),
            MsgAppendResponse
            | MsgHeartbeat
            | MsgHeartbeatResponse
            | MsgRequestPreVote
            | MsgRequestPreVoteResponse
            | MsgRequestVote
            | MsgRequestVoteResponse
            | MsgTimeoutNow => true,
            // Members submit, and ask for confirmation, by messages of our own. The rest are local.
            _ => false,
        }
}

fn has_sound_entries(message: &Message) -> bool {
    let last = message.entries.iter().try_fold(
        (message.index, message.log_term),
        |(index, term), entry| {
            let follows = entry.index == index + 1 && entry.term >= term;
            (follows && has_sound_contents(entry)).then_some((entry.index, entry.term))
        },
    );
    last.is_some_and(|(_, term)| term <= message.term)
}

fn has_sound_contents(entry: &Entry) -> bool {
    is_all_known(entry)
        && match entry.entry_type {
            EntryType::EntryNormal => TxnBatch::is_well_formed(&entry.data),
            EntryType::EntryConfChange => false,
            EntryType::EntryConfChangeV2 => {
                message::parse(&entry.data).is_ok_and(|change: ConfChangeV2| {
                    (change.changes.is_empty()
                        || change.transition == ConfChangeTransition::Explicit)
                        && change
                            .changes
                            .iter()
                            .all(|one| is_all_known(one) && member_id(one.node_id).is_some())
                        && change.transition != ConfChangeTransition::Implicit
                })
            }
        }
}
