//! The flags that make a server a member of an ensemble.

use std::net::TcpListener;

use paddock::client::op::GetConfig;
use tempfile::tempdir;

use crate::command_line::complaint;
use crate::support::port::reserve_address;
use crate::support::process::{Paddock, Process, paddock};
use crate::support::{PATIENCE, assert_contains};

#[test]
fn one_member_flag_makes_an_ensemble_that_opens_no_http_port() {
    let (directory, peer) = (tempdir().unwrap(), reserve_address());
    let mut server = Paddock::on_disk(&directory, &format!("--id 0 --member 0={peer}"));
    let client = paddock::Client::builder(&server.address.to_string()).connect_timeout(PATIENCE);
    let (text, _) = client.connect().unwrap().run(GetConfig::new()).unwrap();
    assert_contains(&text, &format!("server.0={peer}:"));
    assert!(server.stop_with("TERM").success());
    assert_eq!(server.stdout().lines().count(), 1);
}

#[test]
fn a_peer_port_in_use_is_named() {
    let (directory, holder) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = holder.local_addr().unwrap();
    let mut command = paddock(&format!("--port 0 --id 1 --member 1={address}"));
    let mut process = Process::spawn(command.current_dir(&directory));
    assert_eq!(process.wait().code(), Some(1));
    assert_contains(&process.stderr(), &format!("cannot listen on {address}: Address already"));
    assert_contains(&process.stderr(), "; it is the peer port");
}

#[test]
fn a_bad_flag_is_named() {
    let directory = tempdir().unwrap();
    for (flags, cause) in [
        ("--id 1", "--id needs --member"),
        ("--id one --member 1=127.0.0.1:1", "--id \"one\": a member's id is"),
        ("--member 1=127.0.0.1:1", "from --id or in the file paddock-data/myid"),
        ("--id 2 --member server.1=127.0.0.1:1", "id, 2, is not among the members: 1"),
        ("--id 1 --member 127.0.0.1:1", "expected N=HOST:PORT"),
        ("--id 1 --member 1=127.0.0.1", "--member 1 \"127.0.0.1\": expected HOST:PORT"),
        ("--id 1 --member 1=127.0.0.1:1,2=127.0.0.1:2", "a --member of its own"),
        ("--id 1 --member 1=127.0.0.1:1 --member 1=127.0.0.1:2", "already a --member 1"),
        ("--id 1 --member 1=127.0.0.1:1 --member 2=127.0.0.1:1", "the same address"),
        ("--id 1 --member 1=127.0.0.1:1 --in-memory", "cannot run in memory"),
        ("--id 1 --member 1=127.0.0.1:1 --peer-secret-file absent", "cannot read absent"),
        #[cfg(feature = "eureka")]
        ("--no-zookeeper --member 1=127.0.0.1:1", "ZooKeeper is turned off"),
    ] {
        // `--no-zookeeper` refuses `--port`, but not its key.
        let mut command = paddock(&format!("-DclientPort=0 {flags}"));
        assert_contains(&complaint(command.current_dir(&directory)), cause);
    }
}
