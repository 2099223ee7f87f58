//! What users are promised, one story each.

use std::sync::Arc;

use fastrand::Rng;

use super::World;
use super::client::{EPHEMERAL, SYNC, create, get, reconfig, set};
use super::network::{Place, host_name};
use crate::admin::Mode;
use crate::config::{MemberId, Membership};
use crate::database::ZkDatabase;
use crate::database::testing::{advance, apply_all};
use crate::protocol::{ErrorCode, Reader, Request, Write};
use crate::storage::{self, Opened};

pub const OK: Option<i32> = Some(0);
pub const LOST: Option<i32> = None;

pub fn failed(code: ErrorCode) -> Option<i32> {
    Some(code as i32)
}

pub fn line(id: usize, role: &str) -> String {
    format!("server.{id}={}:2888:3888:{role};2181", host_name(id))
}

impl World {
    pub(super) fn has_node(&self, host: usize, path: &str) -> bool {
        self.hosts[host].database().is_some_and(|database| database.tree().get(path).is_some())
    }

    /// Leaves on the host's disk what a single server would after `txns` of one fixed history.
    fn inherit(&mut self, host: usize, txns: usize) -> ZkDatabase {
        let (directory, options) =
            (self.hosts[host].disk.directory().unwrap(), self.hosts[host].config.storage_options());
        let Opened { mut database, log, .. } =
            storage::open(&Arc::new(directory), options).unwrap();
        let batch = advance(&mut database, &mut Rng::with_seed(1), txns);
        log.commit(std::slice::from_ref(&batch)).unwrap().close().unwrap();
        let mut copy = ZkDatabase::new(options.rules);
        apply_all(&mut copy, &batch);
        copy
    }
}

#[test]
fn a_cluster_forms_only_with_every_voter_and_on_the_newest_data() {
    let mut world = World::new(1, 3, 0);
    let newest = world.inherit(0, 200);
    world.inherit(1, 150);
    world.env.history.begin_with(newest);
    [1, 2].into_iter().for_each(|id| world.start(id));
    world.pass(10_000);
    assert!(world.hosts.iter().all(|host| host.mode().is_none()));
    world.form();
    world.connect(2, 4_000);
    world.converge(&[0, 1, 2]);
}

#[test]
fn voters_that_disagree_on_who_votes_form_nothing() {
    let mut world = World::new(1, 3, 0);
    world.hosts[2].ensemble().members.members.get_mut(&MemberId(0)).unwrap().is_observer = true;
    (0..3).for_each(|id| world.start(id));
    world.pass(5_000);
    assert!(world.hosts.iter().all(|host| host.mode().is_none()));
}

#[test]
fn a_member_that_calls_itself_any_address_is_published_by_its_name() {
    let mut world = World::new(1, 3, 0);
    for host in &mut world.hosts {
        let ensemble = host.ensemble();
        ensemble.members.members.get_mut(&ensemble.id).unwrap().host = "0.0.0.0".into();
    }
    world.form();
    let node = world.hosts[0].database().unwrap().tree().get("/zookeeper/config").unwrap();
    let published: Membership = str::from_utf8(node.data().unwrap()).unwrap().parse().unwrap();
    assert!(published.members.values().map(|member| member.host.clone()).eq((0..3).map(host_name)));
}

#[test]
fn a_peer_needs_the_secret_or_without_one_its_address() {
    let mut world = World::new(1, 3, 0);
    world.hosts.iter_mut().for_each(|host| host.ensemble().secret = Some(b"right".to_vec()));
    world.form();
    for (secret, is_let_in) in
        [(Some(b"wrong".to_vec()), false), (None, false), (Some(b"right".to_vec()), true)]
    {
        world.kill(0);
        world.hosts[0].ensemble().secret = secret;
        world.start(0);
        world.pass(4_000);
        assert_eq!(world.hosts[0].mode().is_some(), is_let_in);
    }

    let mut world = World::formed(1, 3);
    let impostor = world.add_spare();
    let ensemble = world.hosts[0].ensemble().clone();
    world.kill(0);
    *world.hosts[impostor].ensemble() = ensemble;
    world.start(impostor);
    world.pass(4_000);
    assert_eq!(world.hosts[impostor].database().unwrap().last_applied().0, 0);
}

#[test]
fn a_member_of_another_cluster_is_refused() {
    let (mut world, mut other) = (World::formed(1, 3), World::formed(2, 3));
    other.kill(0);
    world.kill(0);
    world.hosts[0].disk = other.hosts[0].disk.copy();
    world.start(0);
    world.pass(4_000);
    assert_eq!(world.hosts[0].mode(), None);
    let client = world.connect(1, 4_000);
    assert_eq!(world.call(client, create("/a", 0)), OK);
}

#[test]
fn a_killed_leader_is_replaced_at_once_and_idle_clients_stay_connected() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let client = world.connect(follower, 4_000);
    world.kill(leader);
    world.pass(3);
    let began = world.env.now;
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert!(world.env.now - began < 100);
}

#[test]
fn a_silent_leader_is_replaced_and_only_writes_in_doubt_cost_a_connection() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let [idle, writer, syncer] = [(); 3].map(|()| world.connect(follower, 10_000));
    world.hosts[leader].paused_until = u64::MAX;
    let began = world.env.now;
    world.send(syncer, SYNC);
    assert_eq!(world.call(writer, create("/a", 0)), LOST);
    assert_eq!(world.call(idle, create("/a", 0)), OK);
    assert_eq!(world.reply(syncer).unwrap().header.error, 0);
    assert!(world.env.now - began < 1_500);
}

#[test]
fn a_stopping_leader_hands_over_before_it_goes() {
    let mut world = World::formed(1, 3);
    let [leader, absent, heir] = world.roles();
    world.kill(absent);
    world.pass(10);
    world.hosts[leader].stop(&world.env);
    assert!(world.until("it stops", 2_000, |world| !world.hosts[leader].is_up()) < 50);
    world.pass(5);
    // With its last peer gone, only an election that was already won could have done this.
    assert!(world.hosts[heir].mode().is_some());
    world.start(absent);
    assert_eq!(world.roles(), [heir]);
}

#[test]
fn a_leader_whose_disk_hangs_hands_over() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let client = world.connect(follower, 10_000);
    world.hosts[leader].stalled_until = u64::MAX;
    assert_eq!(world.call(client, create("/a", 0)), OK);
    world.until("another leads", 2_500, |world| world.leaders().any(|id| id != leader));
}

#[test]
fn a_session_moves_with_its_ephemerals_and_its_old_connection_is_shut_out() {
    let mut world = World::formed(1, 3);
    let [leader, old, new] = world.roles();
    let before = world.connect(old, 10_000);
    assert_eq!(world.call(before, create("/lock", EPHEMERAL)), OK);
    world.env.network.cut(old, leader);
    world.send(before, create("/late", 0));
    let after = world.clients.len();
    world.clients.push(world.clients[before].twin(after));
    assert!(world.reconnect(after, new));
    world.env.network.heal();
    assert!(world.reply(before).is_none());
    assert_eq!(world.call(after, get("/lock", false)), OK);
    world.converge(&[0, 1, 2]);
    assert!(!world.has_node(leader, "/late"));
}

#[test]
fn a_session_lives_through_a_follower_and_a_new_leader_and_expires_on_time() {
    let mut world = World::formed(1, 3);
    let [leader, follower, other] = world.roles();
    let (holder, watcher) = (world.connect(follower, 4_000), world.connect(other, 10_000));
    assert_eq!(world.call(holder, create("/lock", EPHEMERAL)), OK);
    assert_eq!([world.call(watcher, SYNC), world.call(watcher, get("/lock", true))], [OK, OK]);
    world.pass(10_000);
    world.kill(leader);
    world.pass(10_000);
    assert_eq!(world.call(holder, get("/lock", false)), OK);

    world.clients[holder].hang_up(&mut world.env);
    let time =
        world.until("the watch fires", 5_000, |world| world.clients[watcher].notifications == 1);
    assert!(time >= 4_000, "it expired after {time} ms");
    assert!(!world.reconnect(holder, other) && world.clients[holder].has_expired);
}

#[test]
fn a_member_that_is_cut_off_drops_a_client_after_a_third_of_its_timeout() {
    for role in 0..2 {
        let mut world = World::formed(1, 3);
        let host = world.roles::<2>()[role];
        let client = world.connect(host, 3_000);
        world.isolate(host);
        assert!(
            world.until("it is dropped", 1_010, |world| !world.clients[client].is_connected())
                > 800
        );
        world.until("it stops serving", 2_000, |world| world.hosts[host].mode().is_none());
        assert!(!world.reconnect(client, host) && !world.clients[client].has_expired);
    }
}

#[test]
fn a_lagging_member_does_not_call_a_session_expired() {
    let mut world = World::formed(1, 3);
    let [leader, lagging] = world.roles();
    world.hosts[lagging].stalled_until = world.env.now + 1_000;
    let client = world.connect(leader, 10_000);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert!(world.reconnect(client, lagging));
    assert_eq!(world.call(client, get("/a", false)), OK);
}

#[test]
fn read_only_mode_serves_those_that_allow_it_and_hold_no_lock() {
    let mut world = World::new(1, 3, 0);
    world.hosts[0].ensemble().read_only_mode = true;
    world.form();
    let [plain, reader, holder] = [(); 3].map(|()| world.connect(0, 10_000));
    assert_eq!(world.call(holder, create("/lock", EPHEMERAL)), OK);
    world.isolate(0);
    world.until("it is read-only", 3_000, |world| world.hosts[0].mode() == Some(Mode::ReadOnly));
    [reader, holder].into_iter().for_each(|client| world.clients[client].allows_read_only = true);
    assert_eq!(
        [plain, reader, holder].map(|client| world.reconnect(client, 0)),
        [false, true, false]
    );
    assert_eq!(world.call(reader, get("/lock", false)), OK);
    assert_eq!(
        [world.call(reader, set("/", b"")), world.call(reader, SYNC)],
        [failed(ErrorCode::NotReadOnly); 2]
    );

    world.env.network.heal();
    world.until("it has a quorum", 5_000, |world| !world.clients[reader].is_connected());
    assert!(world.reconnect(reader, 0) && !world.clients[reader].is_read_only);
}

#[test]
fn a_member_catches_up_by_log_if_it_can_and_by_snapshot_if_not() {
    for (kept_log_bytes, snapshots) in [(1 << 20, 0), (1 << 10, 1)] {
        let mut world = World::new(1, 3, 0);
        world.hosts.iter_mut().for_each(|host| host.limits.kept_log_bytes = kept_log_bytes);
        world.form();
        let [leader, absent] = world.roles();
        let client = world.connect(leader, 10_000);
        world.kill(absent);
        (0..50).for_each(|_| assert_eq!(world.call(client, set("/", &[7; 100])), OK));
        world.start(absent);
        world.converge(&[0, 1, 2]);
        assert_eq!(world.hosts[absent].record.snapshots_installed, snapshots);
    }
}

#[test]
fn an_observer_serves_and_does_not_vote() {
    let mut world = World::new(1, 2, 1);
    world.form();
    assert_eq!(world.hosts[2].mode(), Some(Mode::Observer));
    let client = world.connect(2, 10_000);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    let [_, follower] = world.roles();
    world.kill(follower);
    assert_eq!(world.call(client, create("/b", 0)), LOST);
}

#[test]
fn one_member_grows_into_three_by_reconfig() {
    let mut world = World::formed(1, 1);
    let client = world.connect(0, 10_000);
    for spare in [world.add_spare(), world.add_spare()] {
        world.start(spare);
        if spare == 1 {
            assert_eq!(
                world.call(client, reconfig(&line(1, "participant"), "")),
                failed(ErrorCode::NewConfigNoQuorum)
            );
        }
        assert_eq!(world.call(client, reconfig(&line(spare, "observer"), "")), OK);
        world
            .until("it observes", 3_000, |world| world.hosts[spare].mode() == Some(Mode::Observer));
        world.pass(10);
        assert_eq!(world.call(client, reconfig(&line(spare, "participant"), "")), OK);
    }
    world.kill(0);
    assert_eq!(world.reconnect(client, 1).then(|| world.call(client, create("/a", 0))), Some(OK));
}

#[test]
fn reconfig_is_answered_when_it_counts_and_has_zookeepers_errors() {
    let mut world = World::formed(1, 5);
    let [leader, stays, a, b, c] = world.roles();
    let client = world.connect(leader, 10_000);
    let stale =
        Request::Write(Write::Reconfig { joining: "", leaving: "0", members: "", version: 99 });
    assert_eq!(world.call(client, stale), failed(ErrorCode::BadVersion));
    assert_eq!(world.call(client, reconfig("nonsense", "")), failed(ErrorCode::BadArguments));
    assert_eq!(world.call(client, reconfig("", "0,1,2,3")), failed(ErrorCode::BadArguments));

    world.send(client, reconfig("", &format!("{a},{b},{c}")));
    let reply = world.reply(client).unwrap();
    let membership: Membership = Reader::new(&reply.body).get::<&str>().unwrap().parse().unwrap();
    assert_eq!((membership.members.len(), membership.version), (2, reply.header.zxid.0));
    [a, b, c].into_iter().for_each(|id| world.kill(id));
    assert_eq!(world.call(client, create("/a", 0)), OK);
    world.converge(&[leader, stays]);
}

#[test]
fn reconfig_needs_enabling_and_write_permission() {
    for (is_enabled, code) in [(false, ErrorCode::ReconfigDisabled), (true, ErrorCode::NoAuth)] {
        let mut world = World::new(1, 3, 0);
        world.hosts.iter_mut().for_each(|host| {
            (host.config.reconfig_enabled, host.config.skip_acl) = (is_enabled, false)
        });
        world.form();
        let client = world.connect(0, 10_000);
        assert_eq!(world.call(client, reconfig("", "1")), failed(code));
    }
}

#[test]
fn a_broken_link_to_the_leader_is_dialled_again_without_an_election() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let (client, term) = (world.connect(follower, 4_000), world.hosts[leader].term());
    for (link, _) in world.env.network.connections_at(Place::PeerPort(follower)) {
        world.env.network.break_wire(link, world.env.now, &mut Rng::with_seed(1));
    }
    world.pass(3_000);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert_eq!(world.hosts[follower].term(), term);
}
