//! Lists of connections, sessions and paths, copied out of the worker to be printed elsewhere.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::Activity;
use crate::protocol::{OpCode, SessionId};

/// Paths with their sessions. Clients wait while it is copied, so its size is bounded.
pub struct Listing {
    items: Vec<(SessionId, String)>,
    is_truncated: bool,
}

/// A listing, sorted and grouped. Sorting is slow, so it is done off the worker's thread.
pub struct Groups<K, V> {
    pub groups: BTreeMap<K, Vec<V>>,
    pub is_truncated: bool,
}

impl Listing {
    pub const MAX_ITEMS: usize = 100_000;
    const MAX_PATH_BYTES: usize = 16 << 20;

    pub fn gather(all: impl Iterator<Item = (SessionId, String)>) -> Self {
        let (mut items, mut path_bytes) = (Vec::new(), 0);
        for (session, path) in all {
            path_bytes += path.len();
            if items.len() == Self::MAX_ITEMS || path_bytes > Self::MAX_PATH_BYTES {
                return Self { items, is_truncated: true };
            }
            items.push((session, path));
        }
        Self { items, is_truncated: false }
    }

    pub fn by_session(self) -> Groups<SessionId, String> {
        self.group(|item| item)
    }

    pub fn by_path(self) -> Groups<String, SessionId> {
        self.group(|(session, path)| (path, session))
    }

    fn group<K: Ord, V>(self, arrange: fn((SessionId, String)) -> (K, V)) -> Groups<K, V> {
        let mut groups = BTreeMap::<K, Vec<V>>::new();
        for (key, item) in self.items.into_iter().map(arrange) {
            groups.entry(key).or_default().push(item);
        }
        Groups { groups, is_truncated: self.is_truncated }
    }
}

pub struct WatchSummary {
    pub connections: usize,
    pub paths: usize,
    pub watches: usize,
}

pub struct SessionStatus {
    pub id: SessionId,
    /// When it expires unless its client is heard from, in milliseconds since 1970.
    pub expires_ms: i64,
}

pub struct ConnectionStatus {
    pub peer: SocketAddr,
    pub is_on_secure_port: bool,
    /// [`SessionId::NONE`] until the handshake has given it a session.
    pub session: SessionId,
    pub timeout: Duration,
    pub outstanding: usize,
    pub activity: Activity,
    /// Both times are in milliseconds since 1970.
    pub established_ms: i64,
    pub last_answered_ms: i64,
}

impl ConnectionStatus {
    /// The client's address, as Java prints it.
    pub fn address(&self) -> String {
        match self.peer {
            SocketAddr::V4(address) => format!("/{address}"),
            SocketAddr::V6(address) => {
                let segments = address.ip().segments().map(|segment| format!("{segment:x}"));
                format!("/[{}]:{}", segments.join(":"), address.port())
            }
        }
    }

    /// Whether the connection is being read, as the bit that Java's selector shows for that.
    pub fn interest_ops(&self) -> u8 {
        (self.session != SessionId::NONE).into()
    }

    /// ZooKeeper's abbreviation for the latest request.
    pub fn last_operation(&self) -> &'static str {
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
            let listing = Listing::gather((0..count).map(|_| (SessionId::NONE, "x".repeat(bytes))));
            (listing.items.len(), listing.is_truncated)
        };
        assert_eq!(listed(100_000, 1), (100_000, false));
        assert_eq!(listed(usize::MAX, 1), (100_000, true));
        assert_eq!(listed(usize::MAX, 1 << 20), (16, true));
    }
}
