//! The worker and its commit stage together, as the admin views see them.

use std::sync::mpsc;

use super::driver::Commit;
use super::worker::Worker;
use crate::admin::Source;
use crate::config::Config;
use crate::database::ZkDatabase;
use crate::mutex::lock;
use crate::protocol::Zxid;
use crate::zookeeper::status::{ConnectionStatus, Listing, SessionStatus, Status, WatchSummary};

pub struct Inspection<'a> {
    pub worker: &'a mut Worker,
    pub commit: &'a mut Commit,
}

impl Source for Inspection<'_> {
    fn config(&self) -> &Config {
        self.worker.config()
    }

    fn database(&self) -> &ZkDatabase {
        self.worker.database()
    }

    fn status(&self) -> Status {
        let status = self.worker.status();
        match &*self.commit {
            Commit::AtOnce => status,
            Commit::Sync(disk) => Status {
                sync_times: *lock(&disk.sync_times),
                last_snapshot: disk.last_snapshot(),
                ..status
            },
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => {
                let (ensemble, last_snapshot) =
                    (Some(quorum.node.status()), quorum.node.last_snapshot());
                Status { sync_times: *lock(&quorum.sync_times), ensemble, last_snapshot, ..status }
            }
        }
    }

    fn connections(&self) -> Vec<ConnectionStatus> {
        self.worker.list_connections()
    }

    fn sessions(&self) -> Vec<SessionStatus> {
        self.worker.list_sessions()
    }

    fn ephemerals(&self) -> Listing {
        self.worker.list_ephemerals()
    }

    fn watch_summary(&self) -> WatchSummary {
        self.worker.watch_summary()
    }

    fn watches(&self) -> Listing {
        self.worker.list_watches()
    }

    fn reset_traffic(&mut self) {
        self.worker.reset_traffic();
    }

    fn reset_connections(&mut self) {
        self.worker.reset_connections();
    }

    fn trace_mask(&mut self) -> &mut i64 {
        &mut self.worker.trace_mask
    }

    fn want_snapshot(&mut self) {
        match self.commit {
            Commit::AtOnce => {}
            Commit::Sync(disk) => disk.want_snapshot(),
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => quorum.node.want_snapshot(),
        }
    }

    fn restore(&mut self, mut database: ZkDatabase, done: mpsc::Sender<Result<Zxid, String>>) {
        // Clients refuse a server whose zxid has gone back, and recovery takes the newest snapshot.
        database.skip_past(self.worker.database().last_prepared());
        match self.commit {
            Commit::AtOnce => {
                self.worker.pause();
                self.worker.take_prepared().map(|batch| self.worker.handle_committed(batch));
                _ = done.send(Ok(database.last_applied()));
                self.worker.resume(Some(database));
            }
            Commit::Sync(disk) => disk.restore(database, done, self.worker),
            #[cfg(feature = "cluster")]
            Commit::Quorum(_) => _ = done.send(Err("a member's data is its ensemble's".into())),
        }
    }
}
