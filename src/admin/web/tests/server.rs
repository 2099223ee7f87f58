//! A member that holds one node for each kind of ACL, and has no clients.

use std::iter;
use std::sync::{Mutex, mpsc};

use crate::admin::{Backend, Source};
use crate::config::Config;
use crate::database::{TxnBatch, ZkDatabase, testing};
use crate::membership::{MemberId, Membership};
use crate::mutex::lock;
use crate::protocol::{AclList, Create, Op, OpCode, Perms, Put, SessionId, Write, Zxid, digest_id};
use crate::status::{EnsembleStatus, Mode};
use crate::zookeeper::status::{ConnectionStatus, Listing, SessionStatus, Status, WatchSummary};

pub const MEMBER_HOST: &str = "member.test";

struct Server {
    config: Config,
    database: ZkDatabase,
    trace_mask: i64,
}

pub fn backend(config: Config) -> Backend {
    let (mut database, mut batch) = (ZkDatabase::new(config.rules()), TxnBatch::default());
    database.prepare_open_session(SessionId(1), 4_000, 0, &mut batch);
    let ann = digest_id("ann:secret");
    let by_login = [("digest", &*ann), ("sasl", "ann"), ("x509", "CN=ann")];
    let by_address = [("ip", "127.0.0.1"), ("ip", "192.0.2.0/24")];
    for (path, entries) in [
        ("/by-login", by_login.to_vec()),
        ("/by-address", by_address.to_vec()),
        ("/by-either", [&by_login[..], &by_address].concat()),
    ] {
        let mut acl = Vec::new();
        acl.put_all(entries.iter().map(|(scheme, id)| (Perms::READ, scheme, id)));
        let (opcode, path, acl) = (OpCode::Create, path.into(), AclList::from_encoded(&acl));
        let create = Create { opcode, path, data: None, acl, flags: 0, ttl_ms: None };
        testing::prepare(
            &mut database,
            SessionId(1),
            &Write::Single(Op::Create(create)),
            &mut batch,
        );
    }
    testing::apply_all(&mut database, &batch);
    let server = Mutex::new(Server { config: config.clone(), database, trace_mask: 0 });
    Backend::new(config, move |visit| visit(&mut *lock(&server)))
}

impl Source for Server {
    fn config(&self) -> &Config {
        &self.config
    }

    fn database(&self) -> &ZkDatabase {
        &self.database
    }

    fn status(&self) -> Status {
        let (id, member) = (MemberId(1), format!("{MEMBER_HOST}:2888:3888").parse().unwrap());
        let members = Membership { members: [(id, member)].into(), version: 0 };
        let mut ensemble = EnsembleStatus::unformed(id, &members, |_| true);
        ensemble.leader = Some(id);
        Status { mode: Some(Mode::Leader), ensemble: Some(ensemble), ..Status::default() }
    }

    fn connections(&self) -> Vec<ConnectionStatus> {
        Vec::new()
    }

    fn sessions(&self) -> Vec<SessionStatus> {
        Vec::new()
    }

    fn ephemerals(&self) -> Listing {
        Listing::gather(iter::empty())
    }

    fn watch_summary(&self) -> WatchSummary {
        WatchSummary { connections: 0, paths: 0, watches: 0 }
    }

    fn watches(&self) -> Listing {
        Listing::gather(iter::empty())
    }

    fn reset_traffic(&mut self) {}

    fn reset_connections(&mut self) {}

    fn trace_mask(&mut self) -> &mut i64 {
        &mut self.trace_mask
    }

    fn want_snapshot(&mut self) {}

    fn restore(&mut self, _: ZkDatabase, _: mpsc::Sender<Result<Zxid, String>>) {}
}
