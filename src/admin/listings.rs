//! What is copied out of the worker for the views that list things.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::Activity;
use crate::protocol::{OpCode, SessionId};

/// Groups of items, cut off before making them could hold up the clients for long.
pub struct Listing<K, V> {
    pub groups: BTreeMap<K, Vec<V>>,
    pub is_cut: bool,
}

impl<K: Ord, V> Listing<K, V> {
    pub const MAX_ITEMS: usize = 100_000;
    const MAX_PATH_BYTES: usize = 16 << 20;

    /// Each item comes with its group, and with the length of the path that one of the two is.
    pub fn gather(items: impl Iterator<Item = (K, V, usize)>) -> Self {
        let (mut groups, mut path_bytes) = (BTreeMap::<K, Vec<V>>::new(), 0);
        for (count, (group, item, bytes)) in items.enumerate() {
            path_bytes += bytes;
            if count == Self::MAX_ITEMS || path_bytes > Self::MAX_PATH_BYTES {
                return Self { groups, is_cut: true };
            }
            groups.entry(group).or_default().push(item);
        }
        Self { groups, is_cut: false }
    }
}

pub struct WatchSummary {
    pub connections: usize,
    pub paths: usize,
    pub watches: usize,
}

pub struct SessionStatus {
    pub id: SessionId,
    /// Unless it is heard from. Milliseconds since 1970, as are the times below.
    pub expires_ms: i64,
}

pub struct ConnectionStatus {
    pub peer: SocketAddr,
    /// [`SessionId::NONE`] unless it holds one.
    pub session: SessionId,
    pub timeout: Duration,
    pub outstanding: usize,
    pub activity: Activity,
    pub established_ms: i64,
    pub last_answered_ms: i64,
}

impl ConnectionStatus {
    /// As Java prints it.
    pub(super) fn address(&self) -> String {
        match self.peer {
            SocketAddr::V4(address) => format!("/{address}"),
            SocketAddr::V6(address) => {
                let segments = address.ip().segments().map(|segment| format!("{segment:x}"));
                format!("/[{}]:{}", segments.join(":"), address.port())
            }
        }
    }

    /// Whether it is being read, as Java's selector says it.
    pub(super) fn interest_ops(&self) -> u8 {
        (self.session != SessionId::NONE).into()
    }

    pub(super) fn last_operation(&self) -> &'static str {
        use OpCode::*;
        match OpCode::from_int(self.activity.last_opcode) {
            None if self.activity.last_answered.is_some() => "SESS",
            Some(Create | Create2 | CreateContainer | CreateTtl) => "CREA",
            Some(Delete | DeleteContainer) => "DELE",
            Some(Exists) => "EXIS",
            Some(GetData) => "GETD",
            Some(SetData) => "SETD",
            Some(GetAcl) => "GETA",
            Some(SetAcl) => "SETA",
            Some(GetChildren | GetChildren2) => "GETC",
            Some(GetAllChildrenNumber) => "GETACN",
            Some(GetEphemerals) => "GETE",
            Some(Sync) => "SYNC",
            Some(Ping) => "PING",
            Some(Check) => "CHEC",
            Some(Multi) => "MULT",
            Some(MultiRead) => "MLTR",
            Some(Reconfig) => "RECO",
            Some(SetWatches | SetWatches2) => "SETW",
            Some(AddWatch) => "ADDW",
            Some(CheckWatches) => "CHKW",
            Some(RemoveWatches) => "REMW",
            Some(WhoAmI) => "WHO",
            Some(CloseSession) => "CLOS",
            _ => "NA",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_stops_at_either_limit() {
        let listed = |count: usize, bytes| {
            let listing = Listing::gather((0..count).map(|item| ((), item, bytes)));
            (listing.groups[&()].len(), listing.is_cut)
        };
        assert_eq!(listed(100_000, 1), (100_000, false));
        assert_eq!(listed(usize::MAX, 1), (100_000, true));
        assert_eq!(listed(usize::MAX, 1 << 20), (16, true));
    }
}
