//! Raft's ids are the members' plus one: Raft keeps 0 for "nobody", and ZooKeeper allows
//! `server.0`.

use crate::membership::MemberId;

pub fn raft_id(member: MemberId) -> u64 {
    u64::from(member.0) + 1
}

pub fn member_id(raft_id: u64) -> Option<MemberId> {
    raft_id.checked_sub(1).and_then(|id| id.try_into().ok()).map(MemberId)
}
