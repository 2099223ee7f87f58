//! What is copied out of the worker for the views that list things.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::Activity;
use crate::protocol::{OpCode, SessionId};

/// Paths with their sessions, cut off before copying them could hold up the clients for long.
pub struct Listing {
    items: Vec<(SessionId, String)>,
    is_cut: bool,
}

/// A listing in order, which takes longer than the worker should spend.
pub struct Groups<K, V> {
    pub groups: BTreeMap<K, Vec<V>>,
    pub is_cut: bool,
}

impl Listing {
    pub const MAX_ITEMS: usize = 100_000;
    const MAX_PATH_BYTES: usize = 16 << 20;

    pub fn gather(all: impl Iterator<Item = (SessionId, String)>) -> Self {
        let (mut items, mut path_bytes) = (Vec::new(), 0);
        for (session, path) in all {
            path_bytes += path.len();
            if items.len() == Self::MAX_ITEMS || path_bytes > Self::MAX_PATH_BYTES {
                return Self { items, is_cut: true };
            }
            items.push((session, path));
        }
        Self { items, is_cut: false }
    }

    pub(super) fn by_session(self) -> Groups<SessionId, String> {
        self.group(|item| item)
    }

    pub(super) fn by_path(self) -> Groups<String, SessionId> {
        self.group(|(session, path)| (path, session))
    }

    fn group<K: Ord, V>(self, arrange: fn((SessionId, String)) -> (K, V)) -> Groups<K, V> {
        let mut groups = BTreeMap::<K, Vec<V>>::new();
        for (key, item) in self.items.into_iter().map(arrange) {
            groups.entry(key).or_default().push(item);
        }
        Groups { groups, is_cut: self.is_cut }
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
    pub is_on_secure_port: bool,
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
            let listing = Listing::gather((0..count).map(|_| (SessionId::NONE, "x".repeat(bytes))));
            (listing.items.len(), listing.is_cut)
        };
        assert_eq!(listed(100_000, 1), (100_000, false));
        assert_eq!(listed(usize::MAX, 1), (100_000, true));
        assert_eq!(listed(usize::MAX, 1 << 20), (16, true));
    }
}
