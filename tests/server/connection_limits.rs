//! More connections than the server may or can hold.

use std::iter;

use tempfile::tempdir;

use crate::assert_served;
use crate::support::client::{Client, Session};
use crate::support::files::zxids_of;
use crate::support::process::{Paddock, paddock_after};
use crate::support::request::Request;
use crate::support::{assert_contains, wait_until};

const DESCRIPTOR_LIMIT: usize = 48;

fn try_connect(server: &Paddock) -> Option<Client> {
    Client::shake_hands(server.address, Session::NEW).ok()
}

#[test]
fn a_connection_over_the_limit_is_refused_until_another_leaves() {
    for key in ["maxClientCnxns", "maxCnxns"] {
        let server = Paddock::in_memory(&format!("-D{key}=2"));
        let (mut staying, leaving) = (server.client(), server.client());
        assert!(try_connect(&server).is_none());
        assert_contains(&server.wait_for_log("refusing 127.0.0.1"), key);
        assert_served(&mut staying);

        drop(leaving);
        assert_served(&mut server.client_once_served());
    }
}

#[test]
fn running_out_of_descriptors_costs_only_new_connections() {
    let directory = tempdir().unwrap();
    let limit = format!("ulimit -n {DESCRIPTOR_LIMIT}");
    let mut command = paddock_after(&limit, "serve --port 0 --snap-count 20 --data-dir");
    let server = Paddock::start(command.arg(directory.path()));
    let mut writer = server.client();

    let crowd: Vec<_> = iter::from_fn(|| try_connect(&server)).take(DESCRIPTOR_LIMIT).collect();
    assert!(crowd.len() < DESCRIPTOR_LIMIT);
    server.wait_for_log("Too many open files");

    let newest = |kind| zxids_of(kind, directory.path()).pop();
    let mut latecomers = Vec::new();
    for _ in 0..5 {
        // When a log or a snapshot is closed, new connections must not take its descriptor for good.
        latecomers.extend(iter::from_fn(|| try_connect(&server)).take(DESCRIPTOR_LIMIT));
        let (log, snapshot) = (newest("log"), newest("snapshot"));
        wait_until("a new log and snapshot", || {
            writer.run(Request::set_data("/", b"data"));
            newest("log") > log && newest("snapshot") > snapshot
        });
    }

    drop((crowd, latecomers));
    assert_served(&mut server.client_once_served());
    assert_served(&mut writer);
}
