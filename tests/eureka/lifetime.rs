//! Starting and stopping, alone and beside ZooKeeper.

use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use crate::fixture::{Api, Node, hung_peer, settings};
use crate::support::leaks::{assert_no_leak, is_alone, rerun_alone};
use crate::support::port::{reserve_address, wait_until_free};
use crate::support::process::{Paddock, Process, paddock};
use crate::support::request::Request;
use crate::support::{PATIENCE, assert_contains};

#[test]
fn one_process_serves_and_keeps_both_zookeepers_data_and_eurekas() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Paddock::on_disk(&directory, "");
    server.client().run(Request::create("/node", b"data"));
    Api::of(&server).register("a");
    assert!(server.stop_with("TERM").success());
    let server = Paddock::on_disk(&directory, "");
    assert_eq!(server.client().data("/node"), b"data");
    assert_eq!(Api::of(&server).ids(), ["a"]);
}

#[test]
fn an_http_port_in_use_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let flags = format!("--port 0 --in-memory --http-port {}", address.port());
    let mut process = Process::spawn(&mut paddock(&flags));
    assert_eq!((process.wait().code(), process.stdout().as_str()), (Some(1), ""));
    assert_contains(&process.stderr(), &format!("cannot listen on {address}"));
}

#[test]
fn a_stop_closes_the_connections_and_frees_the_port() {
    let address = reserve_address();
    let node = Node::at(address, &[]);
    let mut connection = node.connect();
    connection.send("GET /lastn HTTP/1.1\r\n\r\nGET /unfinished").reply();
    node.server.stop().unwrap();
    connection.assert_closed();
    wait_until_free(address);
}

#[test]
fn a_stop_leaves_no_thread_or_descriptor_even_with_a_hung_peer() {
    if !is_alone() {
        return rerun_alone(&[]);
    }
    let (directory, dead, hung) =
        (tempfile::tempdir().unwrap(), reserve_address(), reserve_address());
    let _hung = hung_peer(hung);
    assert_no_leak(|| {
        let mut settings = settings(&[dead, hung]);
        settings.peer_read_timeout = Duration::from_millis(200);
        let node = Node::on_disk(&directory, settings);
        node.register("a");
        node.server.stop().unwrap();
    });
}

#[test]
fn a_panic_on_a_helper_thread_stops_the_server_with_an_error() {
    let node = Node::with(&[], |settings| {
        settings.peer_source = Some(Arc::new(|| panic!("on purpose")));
        settings.peer_refresh_interval = Duration::from_millis(1);
    });
    let (server, (sender, ended)) = (node.server, mpsc::channel());
    thread::spawn(move || sender.send(server.wait()));
    let error = ended.recv_timeout(PATIENCE).unwrap().unwrap_err();
    assert_eq!(error.to_string(), "paddock-urls panicked");
}
