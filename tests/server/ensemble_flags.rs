//! The flags that make a server a member of an ensemble.

use tempfile::tempdir;

use crate::command_line::complaint;
use crate::support::assert_contains;
use crate::support::process::paddock;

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
    ] {
        let mut command = paddock(&format!("--port 0 {flags}"));
        assert_contains(&complaint(command.current_dir(&directory)), cause);
    }
}

#[cfg(feature = "eureka")]
#[test]
fn a_member_serves_zookeeper() {
    let message = complaint(&mut paddock("--no-zookeeper --member 1=127.0.0.1:1"));
    assert_contains(&message, "ZooKeeper is turned off");
}
