//! However a client ends, it leaves no thread or descriptor behind. These tests read `/proc`.

use std::env;
use std::sync::mpsc;
use std::time::Duration;

use paddock::client::Watcher;
use paddock::client::op::{AddWatch, Exists};
use paddock::client::recipes::{Cache, Lock};

use crate::fixture::{Chroot, builder, connect, next, reserve_address};
use crate::support::leaks::{assert_no_leak, rerun_alone};

/// The variable that passes the server's address to the child process.
const HOSTS: &str = "PADDOCK_TEST_HOSTS";

/// Runs the calling test again, in a process with no other test and no server, and `work` there.
fn assert_nothing_is_left_by(work: impl FnOnce(&str)) {
    if let Ok(hosts) = env::var(HOSTS) {
        return assert_no_leak(|| work(&hosts));
    }
    let chroot = Chroot::new();
    rerun_alone(&[(HOSTS, &chroot.via(chroot.address))]);
}

#[test]
fn dropping_a_client_and_its_recipes_leaves_nothing() {
    assert_nothing_is_left_by(|hosts| {
        let client = connect(hosts);
        let _cache = Cache::start(&client, "/").unwrap();
        let _guard = Lock::new(&client, "/lock").acquire().unwrap();
    });
}

#[test]
fn closing_leaves_nothing_though_a_watcher_held_a_clone() {
    assert_nothing_is_left_by(|hosts| {
        let client = connect(hosts);
        let own = client.clone();
        let watcher = Watcher::callback(move |_| _ = own.state());
        client.run(AddWatch::persistent("/", &watcher)).unwrap();
        client.close();
    });
}

#[test]
fn dropping_the_last_clone_in_a_callback_leaves_nothing() {
    assert_nothing_is_left_by(|hosts| {
        let (client, (client_sender, client_receiver)) = (connect(hosts), mpsc::channel());
        client.submit_with(Exists::new("/"), move |_| drop(next(&client_receiver)));
        client_sender.send(client).unwrap();
    });
}

#[test]
fn a_client_that_never_connected_leaves_nothing_though_it_tried_a_lock() {
    // The address is reserved before the counting starts, since the reservation is a descriptor.
    let dead = reserve_address();
    assert_nothing_is_left_by(|_| {
        let client = builder(format!("localhost:{}", dead.port())).start().unwrap();
        client.exists("/").unwrap_err();
        let client = builder(dead).start().unwrap();
        assert!(Lock::new(&client, "/lock").try_acquire(Duration::ZERO).unwrap().is_none());
    });
}
