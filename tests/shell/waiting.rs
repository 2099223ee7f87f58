//! Shells that wait, for an event or for input, and how they end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdout, Stdio};

use signal_hook::consts::{SIGINT, SIGPIPE, SIGTERM};

use crate::fixture::{Fixture, Running};
use crate::support::{assert_contains, wait_for};

/// Starts a shell, writes `input` to it, and leaves its standard input open.
fn start(fixture: &Fixture, args: &str, input: &str) -> (Running, BufReader<ChildStdout>) {
    let mut command = fixture.shell(args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    let stdout = BufReader::new(child.stdout.take().unwrap());
    (Running(child), stdout)
}

fn line(stdout: &mut impl BufRead) -> String {
    stdout.lines().next().unwrap().unwrap()
}

fn rest(stream: impl Read) -> String {
    io::read_to_string(stream).unwrap()
}

#[test]
fn a_single_command_waits_for_its_watch_across_a_broken_connection() {
    let fixture = Fixture::new();
    fixture.client.create("/a", "old\n").unwrap();
    let (mut shell, mut stdout) = start(&fixture, "get -w /a", "");
    assert_eq!(line(&mut stdout), "old");
    fixture.server.drop_connections();
    wait_for("the write", || fixture.client.set_data("/a", "new").ok());
    assert!(shell.wait().success());
    assert_eq!(rest(stdout), "NodeDataChanged /a\n");
}

#[test]
fn a_watch_on_a_missing_node_waits_for_it() {
    let fixture = Fixture::new();
    let (mut shell, stdout) = start(&fixture, "stat -w /a", "");
    assert_contains(&line(&mut BufReader::new(shell.0.stderr.as_mut().unwrap())), "watching");
    fixture.client.create("/a", "").unwrap();
    assert!(shell.wait().success());
    assert_eq!(rest(stdout), "NodeCreated /a\n");
}

#[test]
fn a_persistent_watch_ends_quietly_when_its_reader_leaves() {
    let fixture = Fixture::new();
    let (mut shell, stdout) = start(&fixture, "addWatch /", "");
    drop(stdout);
    let status = wait_for("the shell to exit", || {
        fixture.client.set_data("/", "").unwrap();
        shell.0.try_wait().unwrap()
    });
    assert_eq!((status.code(), rest(shell.0.stderr.take().unwrap())), (Some(0), "".into()));
}

#[test]
fn a_script_whose_reader_leaves_does_not_claim_success() {
    let fixture = Fixture::new();
    let (mut shell, stdout) = start(&fixture, "", "");
    drop(stdout);
    let status = wait_for("the shell to exit", || {
        _ = shell.0.stdin.as_mut().unwrap().write_all(b"ls\n");
        shell.0.try_wait().unwrap()
    });
    assert_eq!((status.signal(), rest(shell.0.stderr.take().unwrap())), (Some(SIGPIPE), "".into()));
}

#[test]
fn a_signal_closes_the_session() {
    let fixture = Fixture::new();
    for (name, number) in [("INT", SIGINT), ("TERM", SIGTERM)] {
        let (mut shell, mut stdout) = start(&fixture, "", "create -e /a\n");
        assert_eq!(line(&mut stdout), "/a");
        shell.signal(name);
        assert_eq!(shell.wait().signal(), Some(number));
        assert_eq!(fixture.client.exists("/a").unwrap(), None);
    }
}

#[test]
fn expiry_is_a_failure() {
    let fixture = Fixture::new();
    let (mut shell, mut stdout) = start(&fixture, "", "create -e /a\n");
    assert_eq!(line(&mut stdout), "/a");
    fixture.server.expire_session(fixture.client.get_data("/a").unwrap().1.ephemeral_owner);
    assert_eq!(shell.wait().code(), Some(1));
    assert_contains(&rest(shell.0.stderr.take().unwrap()), "the session has expired");
}
