//! Makes a backup fit to take the place of a live database.

use std::net::Ipv4Addr;

use super::{Effects, Identities, Origin, TxnBatch, ZkDatabase};
use crate::protocol::{Write, Zxid};

impl ZkDatabase {
    /// Closes every session, and so deletes the ephemeral nodes. A client that resumed one would
    /// believe in locks and watches that the backup knows nothing of.
    pub fn close_sessions(&mut self, time_ms: i64) {
        let identities = &Identities::of(Ipv4Addr::LOCALHOST.into());
        let (mut batch, mut effects) = (TxnBatch::default(), Effects::default());
        for session in self.sessions.keys().copied().collect::<Vec<_>>() {
            let origin = Origin { session, xid: 0, identities, time_ms };
            self.prepare(origin, &Write::CloseSession, &mut batch);
            batch.txns().for_each(|txn| self.apply(&txn, &mut effects));
            batch.clear();
        }
    }

    /// Takes a zxid after both its own and `zxid`. Nothing is prepared.
    pub fn skip_past(&mut self, zxid: Zxid) {
        self.last_applied = self.last_applied.max(zxid).next();
        self.last_prepared = self.last_applied;
    }
}
