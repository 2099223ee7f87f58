//! A member that holds one node for each kind of ACL, and has no clients.

use std::sync::mpsc;
use std::thread;

use super::DASHBOARD_KEY;
use crate::admin::Backend;
use crate::clock::Now;
use crate::config::Config;
use crate::database::{TxnBatch, ZkDatabase, testing};
use crate::error::Result;
use crate::membership::{MemberId, Membership};
use crate::net::Commands;
use crate::protocol::{AclList, Create, Op, OpCode, Perms, Put, SessionId, Write, digest_id};
use crate::status::{EnsembleStatus, Mode};
use crate::storage::Secret;
use crate::zookeeper::commit::Commit;
use crate::zookeeper::status::Status;
use crate::zookeeper::worker::Worker;
use crate::zookeeper::{State, Task};

pub const MEMBER_HOST: &str = "member.test";

pub fn backend(config: Config) -> Backend {
    let (sender, tasks) = mpsc::channel::<Task>();
    let mut backend = Backend::new(config.clone(), DASHBOARD_KEY.into());
    backend.zookeeper = Some(Box::new(move |task| _ = sender.send(task)));
    thread::spawn(move || {
        let database = database(&config);
        let worker = Worker::new(config, database, Secret([0; 32]), 0, Now::read());
        let mut state = State::new(worker, Box::new(Leader));
        tasks.iter().for_each(|task| task(&mut state));
    });
    backend
}

fn database(config: &Config) -> ZkDatabase {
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
        let write = Write::Single(Op::Create(create));
        testing::prepare(&mut database, SessionId(1), &write, &mut batch);
    }
    testing::apply_all(&mut database, &batch);
    database
}

/// Claims to lead an ensemble, and commits nothing.
struct Leader;

impl Commit for Leader {
    fn take_turn(&mut self, _: &mut Worker) -> Result<Commands> {
        Ok(Vec::new())
    }

    fn complete_status(&self, status: Status) -> Status {
        let (id, member) = (MemberId(1), format!("{MEMBER_HOST}:2888:3888").parse().unwrap());
        let members = Membership { members: [(id, member)].into(), version: 0 };
        let mut ensemble = EnsembleStatus::unformed(id, &members, |_| true);
        ensemble.leader = Some(id);
        Status { mode: Some(Mode::Leader), ensemble: Some(ensemble), ..status }
    }
}
