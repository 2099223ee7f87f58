//! One test for each place where the `raft` crate, used in the obvious way, would be unsafe, panic
//! or stall.

use std::collections::BTreeSet;

use raft::eraftpb::{Entry, EntryType, Message, MessageType};

use super::client::reconfig;
use super::scenarios::{LOST, OK, failed, line};
use super::{FOREVER, World};
use crate::membership::MemberId;
use crate::protocol::ErrorCode;
use crate::status::Mode;
use crate::storage::testing::DiskFault;
use crate::zookeeper::worker::requests::{SYNC, create, set};

/// The answers to a context's first use would otherwise confirm its second.
#[test]
fn no_read_context_is_used_twice_even_across_restarts() {
    let mut world = World::formed(1, 3);
    let mut contexts = Vec::new();
    for _ in 0..3 {
        world.kill_all();
        world.start_all();
        for _ in 0..3_000 {
            world.step();
            let messages = world.raft_messages().into_iter();
            let heartbeats = messages.filter(|m| m.msg_type == MessageType::MsgHeartbeat);
            contexts.extend(heartbeats.filter(|m| !m.context.is_empty()).map(|m| m.context));
        }
    }
    // A context is repeated until it is answered, but never comes back after a later one.
    assert!(contexts.is_sorted() && BTreeSet::from_iter(&contexts).len() > 50);
}

#[test]
fn a_deposed_leader_confirms_no_sync() {
    let mut world = World::formed(1, 3);
    let [leader] = world.roles();
    let client = world.connect(leader, 10_000);
    assert_eq!(world.call(client, SYNC), OK);
    world.isolate(leader);
    assert_eq!(world.call(client, SYNC), LOST);
}

#[test]
fn a_wiped_member_catches_up_under_the_leader_that_remembers_it() {
    let mut world = World::formed(1, 3);
    let [leader, wiped] = world.roles();
    let (client, term) = (world.connect(leader, 10_000), world.hosts[leader].term());
    assert_eq!(world.call(client, create("/a", 0)), OK);
    world.pass(100);
    world.restart_wiped(wiped);
    world.converge(&[0, 1, 2]);
    assert_eq!(world.hosts[leader].term(), term);
}

#[test]
fn a_wiped_member_does_not_elect_one_that_lacks_what_it_acknowledged() {
    let mut world = World::formed(1, 3);
    let [leader, wiped, behind] = world.roles();
    let client = world.connect(leader, 10_000);
    world.kill(behind);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    world.wipe(wiped);
    // The wiped member is to join, and get no snapshot before the leader dies.
    world.hosts[leader].stalled_until = FOREVER;
    world.env.network.cut(leader, behind);
    [wiped, behind].into_iter().for_each(|id| world.start(id));
    world.pass(500);
    world.kill(leader);
    world.pass(10_000);
    assert_eq!(world.leaders().count(), 0);

    world.hosts[leader].stalled_until = 0;
    world.env.network.heal();
    world.start(leader);
    world.converge(&[0, 1, 2]);
    assert!(world.has_node(behind, "/a"));
}

#[test]
fn a_wiped_member_does_not_revive_a_leader_that_it_helped_to_replace() {
    let mut world = World::formed(1, 3);
    let [old, ..] = world.roles::<3>();
    let stale = world.connect(old, 10_000);
    world.hosts[old].paused_until = FOREVER;
    world.until_replaced(old, 2_000);
    let new = world.leaders().find(|&id| id != old).unwrap();
    let (wiped, client) = (3 - old - new, world.connect(new, 10_000));
    assert_eq!(world.call(client, create("/a", 0)), OK);

    world.isolate(new);
    world.break_links(old);
    world.restart_wiped(wiped);
    world.hosts[old].paused_until = 0;
    assert_eq!(world.call(stale, create("/b", 0)), LOST);
    world.env.network.heal();
    world.converge(&[0, 1, 2]);
}

/// The candidate has told only the wiped member of its term, so no other voter could warn of it.
#[test]
fn a_vote_that_a_wiped_member_forgot_elects_nobody() {
    let mut world = World::formed(1, 5);
    let [leader, candidate, wiped, straggler, last] = world.roles();
    let term = world.hosts[leader].term().unwrap();
    world.hosts[leader].paused_until = FOREVER;
    world.until_sent(3_000, |message| message.msg_type == MessageType::MsgRequestVote);
    [leader, straggler, last].into_iter().for_each(|id| world.env.network.cut(candidate, id));
    world.until_sent(3_000, |message| message.msg_type == MessageType::MsgRequestVoteResponse);
    assert_eq!(world.hosts[wiped].status().term, term + 1);
    // The candidate counts the vote.
    world.step();
    world.hosts[leader].paused_until = 0;
    world.hosts[candidate].paused_until = FOREVER;
    world.restart_wiped(wiped);
    world.until_serving(wiped, 1_000);

    // The leader commits with the wiped member's help, while the straggler's election timer runs out.
    world.isolate(straggler);
    world.connect_and_create(leader, "/a");
    world.pass(1_500);
    world.hosts[candidate].paused_until = 0;
    world.env.network.heal_cut(candidate, straggler);
    for _ in 0..500 {
        world.step();
        assert_ne!(world.hosts[candidate].status().leader, Some(MemberId(candidate as u32)));
    }
    world.env.network.heal();
    world.converge(&[0, 1, 2, 3, 4]);
}

#[test]
fn a_leader_that_is_removed_hands_over_first() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let client = world.connect(follower, 10_000);
    let began = world.env.now;
    assert_eq!(world.call(client, reconfig("", &leader.to_string())), OK);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert!(world.env.now - began < 200, "it took an election timeout");
    world.until("the old leader serves no more", 3_000, |world| !world.is_serving(leader));
}

/// A successor can inherit the last step of its own removal, and Raft would leave it in office.
#[test]
fn a_leader_that_commits_its_own_removal_steps_down() {
    let mut world = World::formed(1, 4);
    // The lowest id stands first.
    let [leader, removed, follower] = world.roles();
    let client = world.connect(leader, 10_000);
    world.send(client, reconfig("", &removed.to_string()));
    let leaves_joint =
        |entry: &Entry| entry.entry_type == EntryType::EntryConfChangeV2 && entry.data.is_empty();
    world.until_sent(100, |message| message.entries.iter().any(leaves_joint));
    // It arrives, and no answer gets back.
    world.step();
    world.kill(leader);
    world.until("it is elected", 1_000, |world| {
        world.hosts[follower].status().leader == Some(MemberId(removed as u32))
    });
    world.until_replaced(removed, 3_000);
}

/// Raft lets a leader speak at once, and a lone voter leads before it has written anything. After a
/// crash it would lead the same term again, with other entries.
#[test]
fn a_leader_says_nothing_in_a_term_that_is_not_on_its_disk() {
    let mut world = World::new(1, 1, 1);
    world.form();
    let term = world.hosts[0].term().unwrap();
    world.kill(0);
    world.hosts[0].stalled_until = FOREVER;
    world.start(0);
    world.pass(2_000);
    assert_eq!([0, 1].map(|id| world.hosts[id].status().term), [term + 1, term]);
    world.hosts[0].stalled_until = 0;
    world.until("the observer follows", 1_000, |world| world.hosts[1].term() == Some(term + 1));
}

/// A follower's answer to a heartbeat would confirm a leader that it could forget in a crash.
#[test]
fn a_follower_confirms_nothing_in_a_term_that_is_not_on_its_disk() {
    let mut world = World::formed(1, 5);
    let [leader, .., stalled] = world.roles::<5>();
    let term = world.hosts[leader].term().unwrap();
    world.hosts[stalled].stalled_until = FOREVER;
    world.kill(leader);
    let is_its_answer = |message: &Message| {
        (message.msg_type, message.from) == (MessageType::MsgHeartbeatResponse, stalled as u64 + 1)
    };
    for _ in 0..1_000 {
        world.step();
        assert!(world.raft_messages().iter().all(|it| !is_its_answer(it) || it.term == term));
    }
    assert!(world.hosts[stalled].status().term > term);
}

/// Raft would count the follower towards a majority for each entry up to that index.
#[test]
fn an_answer_for_entries_that_the_leader_never_had_commits_nothing() {
    let mut world = World::formed(1, 3);
    let [leader, a, b] = world.roles();
    let (client, term) = (world.connect(leader, 10_000), world.hosts[leader].term().unwrap());
    [a, b].into_iter().for_each(|id| world.hosts[id].paused_until = FOREVER);
    let (msg_type, from, to) = (MessageType::MsgAppendResponse, a as u64 + 1, leader as u64 + 1);
    world.forge(a, leader, Message { msg_type, from, to, term, index: 99, ..Message::default() });
    world.pass(10);
    assert_eq!(world.call(client, create("/a", 0)), LOST);
}

#[test]
fn messages_that_raft_would_panic_on_cost_only_the_link() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let term = world.hosts[leader].term().unwrap();
    let entries = vec![Entry { index: 99, term, ..Entry::default() }].into();
    let blank = Message::default;
    for (from, to, msg_type, message) in [
        (follower, leader, MessageType::MsgReadIndex, blank()),
        (follower, leader, MessageType::MsgPropose, blank()),
        (follower, leader, MessageType::MsgAppendResponse, Message { index: 99, ..blank() }),
        (leader, follower, MessageType::MsgHeartbeat, Message { commit: 99, ..blank() }),
        (leader, follower, MessageType::MsgAppend, Message { index: 98, entries, ..blank() }),
        (leader, follower, MessageType::MsgSnapshot, blank()),
    ] {
        let ids = (from as u64 + 1, to as u64 + 1);
        world.forge(from, to, Message { msg_type, from: ids.0, to: ids.1, term, ..message });
        world.pass(1_500);
    }
    let client = world.connect(follower, 4_000);
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert_eq!(world.hosts[follower].term(), Some(term));
}

/// Raft's defaults have neither pre-vote nor check-quorum.
#[test]
fn a_member_that_returns_disturbs_nobody_and_a_lone_leader_steps_down() {
    let mut world = World::formed(1, 3);
    let [leader, follower] = world.roles();
    let term = world.hosts[leader].term();
    world.isolate(follower);
    world.pass(10_000);
    world.env.network.heal();
    world.until_serving(follower, 5_000);
    assert_eq!(world.hosts[follower].term(), term);

    world.isolate(leader);
    world.until("it steps down", 2_200, |world| !world.hosts[leader].record.state.is_leader());
}

/// Raft's defaults send one entry to a message, and hold any amount uncommitted.
#[test]
fn entries_travel_together_and_a_leader_holds_back_what_it_cannot_commit() {
    let mut world = World::formed(1, 3);
    let [leader, a, b] = world.roles();
    let client = world.connect(leader, 10_000);
    world.kill(a);
    (0..20).for_each(|_| assert_eq!(world.call(client, set("/", b"")), OK));
    world.start(a);
    let most = (0..100).filter_map(|_| {
        world.step();
        world.raft_messages().iter().map(|message| message.entries.len()).max()
    });
    assert!(most.max() >= Some(20));

    let (clients, data) = ([(); 80].map(|()| world.connect(leader, 10_000)), vec![0; 1_000_000]);
    [a, b].into_iter().for_each(|id| world.hosts[id].paused_until = FOREVER);
    clients.into_iter().for_each(|client| world.send(client, set("/", &data)));
    world.until("it takes no more", 100, |world| world.hosts[leader].record.state.is_congested);
}

/// Raft drops a read with no leader, and a second change of configuration, without a word.
#[test]
fn no_request_vanishes() {
    let mut world = World::formed(1, 5);
    let [leader, follower, a, b] = world.roles();
    let [syncer, first, second] = [(); 3].map(|()| world.connect(follower, 10_000));
    world.send(first, reconfig(&line(a, "observer"), ""));
    world.step();
    world.send(second, reconfig(&line(b, "observer"), ""));
    let codes = [first, second].map(|client| world.outcome(client));
    assert_eq!(codes, [OK, failed(ErrorCode::ReconfigInProgress)]);
    assert_eq!(world.hosts[a].mode(), Some(Mode::Observer));

    world.send(syncer, SYNC);
    world.kill(leader);
    assert_eq!(world.outcome(syncer), OK);
}

/// Raft would have the deposed leader forward its proposals to the new one.
#[test]
fn what_a_deposed_leader_had_prepared_is_never_proposed() {
    let mut world = World::formed(1, 3);
    // The lowest id stands first, and so can be made to lead again.
    let [founder] = world.roles();
    world.kill(founder);
    world.pass(200);
    world.start(founder);
    world.pass(1_000);
    let [leader, follower] = world.roles();
    let (doomed, client) = (world.connect(leader, 10_000), world.connect(follower, 10_000));
    world.isolate(leader);
    assert_eq!(world.call(doomed, create("/a", 0)), LOST);
    world.env.network.heal();
    assert_eq!(world.call(client, create("/b", 0)), OK);
    world.converge(&[0, 1, 2]);
    assert!(!world.has_node(leader, "/a"));

    // Nor does it count when that member leads again.
    let [other] = world.roles();
    world.kill(other);
    world.pass(200);
    assert_eq!(world.roles(), [leader]);
    world.connect_and_create(leader, "/a");
}

#[test]
fn a_follower_acknowledges_only_what_is_on_its_disk() {
    let mut world = World::formed(1, 3);
    let [leader, a, b] = world.roles();
    let client = world.connect(leader, 10_000);
    world.pass(100);
    [a, b].into_iter().for_each(|id| world.hosts[id].stalled_until = world.env.now + 500);
    let began = world.env.now;
    assert_eq!(world.call(client, create("/a", 0)), OK);
    assert!(world.env.now - began >= 500);
}

/// The commit index is never synced for its own sake.
#[test]
fn members_restart_with_a_snapshot_ahead_of_their_stored_commit_index() {
    for seed in 0..10 {
        let mut world =
            World::formed_with(seed, 3, |host| host.config.snapshot_every_txns = Some(1));
        world.connect_and_create(0, "/a");
        world.pass(100);
        world.kill_all();
        world.start_all();
        assert!((0..3).all(|id| world.has_node(id, "/a")));
        world.roles::<1>();
        world.converge(&[0, 1, 2]);
    }
}

/// Raft would wait for ever for the outcome of the first transfer.
#[test]
fn a_snapshot_whose_transfer_breaks_is_offered_again() {
    for delay in (0..300).step_by(20) {
        let mut world = World::formed_with(delay, 3, |host| {
            host.limits.piece_bytes = 64;
            host.limits.kept_log_bytes = 0;
        });
        let [leader, wiped] = world.roles();
        world.connect(leader, 10_000);
        world.restart_wiped(wiped);
        world.pass(delay);
        world.break_links(wiped);
        world.converge(&[0, 1, 2]);
    }
}

#[test]
fn a_snapshot_that_the_receiver_cannot_store_is_offered_again() {
    let mut world = World::formed(1, 3);
    let [_, wiped] = world.roles();
    world.restart_wiped(wiped);
    world.until("it has joined", 1_000, |world| world.hosts[wiped].is_receiving());
    world.hosts[wiped].disk.fail_at(1, DiskFault::Error);
    assert!(world.until_serving(wiped, 5_000) >= 1_000);
}

/// Raft's own jitter comes from the thread's random generator, which no seed controls.
#[test]
fn elections_do_not_depend_on_chance() {
    let election = || {
        let mut world = World::formed(1, 5);
        let [leader] = world.roles();
        world.isolate(leader);
        let time = world.until_replaced(leader, 2_000);
        (time, world.leaders().collect::<Vec<_>>())
    };
    assert_eq!(BTreeSet::from_iter((0..10).map(|_| election())).len(), 1);
}

#[test]
fn slow_disks_cause_no_election() {
    let mut world = World::formed(1, 3);
    let [leader] = world.roles();
    let (client, term) = (world.connect(leader, 10_000), world.hosts[leader].term());
    world.pass(100);
    (0..3).for_each(|id| world.hosts[id].stalled_until = world.env.now + 5_000);
    world.send(client, create("/a", 0));
    world.pass(6_000);
    assert_eq!(world.hosts[leader].term(), term);
}
