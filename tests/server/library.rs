//! The server as a library, embedded in another program.

use std::net::TcpListener;
use std::time::Duration;
use std::{io, thread};

use paddock::{Config, Error, Server};
use tempfile::tempdir;

use crate::assert_served;
use crate::support::client::Client;
use crate::support::leaks::{assert_no_leak, descriptors, is_alone, rerun_alone};
use crate::support::request::Request;
use crate::support::wait_until;

/// A server's descriptors, unlike its threads, must be gone the moment that it has ended.
fn assert_nothing_is_left_by(work: impl FnOnce()) {
    assert_no_leak(|| {
        let before = descriptors();
        work();
        assert_eq!(descriptors(), before);
    });
}

#[test]
fn several_servers_share_a_process_and_nothing_else() {
    let directory = tempdir().unwrap();
    let configs =
        [Config::with_data_dir(directory.path()), Config::in_memory(), Config::in_memory()];
    let servers = configs.map(|config| Server::start(config).unwrap());
    let mut clients = servers.each_ref().map(|server| Client::connect(server.address()));
    for (index, client) in clients.iter_mut().enumerate() {
        client.run(Request::create("/index", &[index as u8]));
    }
    for (index, server) in servers.into_iter().enumerate() {
        assert!(server.address().ip().is_loopback());
        assert_eq!(clients[index].data("/index"), [index as u8]);
        server.stop().unwrap();
    }
}

#[test]
fn a_restart_on_the_same_directory_keeps_nodes_and_sessions() {
    let directory = tempdir().unwrap();
    let start = || Server::start(Config::with_data_dir(directory.path())).unwrap();
    let server = start();
    let mut client = Client::connect(server.address());
    client.run(Request::create("/kept", b"data"));
    server.stop().unwrap();

    let server = start();
    assert_eq!(Client::resume(server.address(), client.session).unwrap().data("/kept"), b"data");
}

#[test]
fn a_stopper_ends_a_wait_on_another_thread() {
    let server = Server::start(Config::in_memory()).unwrap();
    let stopper = server.stopper();
    let waiter = thread::spawn(|| server.wait());
    stopper.stop();
    wait_until("the wait to end", || waiter.is_finished());
    assert!(waiter.join().unwrap().is_ok());
}

#[test]
fn a_stop_or_a_drop_leaves_no_thread_or_descriptor() {
    if !is_alone() {
        return rerun_alone(&[]);
    }
    for end in [|server: Server| server.stop().unwrap(), drop] {
        let directory = tempdir().unwrap();
        for mut config in [Config::in_memory(), Config::with_data_dir(directory.path())] {
            config.snapshot_every_txns = Some(1);
            assert_nothing_is_left_by(|| {
                let server = Server::start(config).unwrap();
                let mut client = Client::connect(server.address());
                assert_served(&mut client);
                end(server);
                assert_eq!(client.wire().read_until_closed(), b"");
            });
        }
    }
}

#[test]
fn a_directory_in_use_is_an_error_that_leaves_nothing_behind() {
    if !is_alone() {
        return rerun_alone(&[]);
    }
    let directory = tempdir().unwrap();
    let start = || Server::start(Config::with_data_dir(directory.path()));
    assert_nothing_is_left_by(|| {
        let first = start().unwrap();
        assert!(matches!(start(), Err(Error::Locked(path)) if path.starts_with(&directory)));
        assert_served(&mut Client::connect(first.address()));
    });
}

#[test]
fn a_port_in_use_is_an_error() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = Config::in_memory();
    config.address = holder.local_addr().unwrap();
    match Server::start(config) {
        Err(Error::Listen { cause, .. }) => assert_eq!(cause.kind(), io::ErrorKind::AddrInUse),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_bad_setting_is_an_error() {
    let mut config = Config::in_memory();
    config.tick = Duration::ZERO;
    assert!(matches!(Server::start(config), Err(Error::Config(why)) if why.contains("tickTime")));
}

#[test]
fn a_file_in_place_of_the_directory_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = Server::start(Config::with_data_dir(file.path()));
    assert!(matches!(outcome, Err(Error::File { path, .. }) if path.starts_with(&file)));
}
