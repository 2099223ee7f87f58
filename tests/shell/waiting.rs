//! Shells that wait, for an event or for input, and how they end.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdout, Stdio};

use signal_hook::consts::{SIGINT, SIGPIPE, SIGTERM};

use crate::fixture::Fixture;
use crate::support::process::Process;
use crate::support::{assert_contains, wait_for, wait_until};

/// Starts a shell, writes `input` to it, and leaves its standard input open.
fn start(fixture: &Fixture, args: &str, input: &str) -> (Process, BufReader<ChildStdout>) {
    let mut command = fixture.shell(args);
    let mut shell =
        Process::spawn_with(&mut command, |it| it.stdin(Stdio::piped()).stdout(Stdio::piped()));
    shell.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    let stdout = BufReader::new(shell.child.stdout.take().unwrap());
    (shell, stdout)
}

fn line(stdout: &mut impl BufRead) -> String {
    stdout.lines().next().unwrap().unwrap()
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
    assert_eq!(io::read_to_string(stdout).unwrap(), "NodeDataChanged /a\n");
}

#[test]
fn a_watch_on_a_missing_node_waits_for_it() {
    let fixture = Fixture::new();
    let (mut shell, stdout) = start(&fixture, "stat -w /a", "");
    wait_until("the notice", || shell.stderr().contains("watching"));
    fixture.client.create("/a", "").unwrap();
    assert!(shell.wait().success());
    assert_eq!(io::read_to_string(stdout).unwrap(), "NodeCreated /a\n");
}

#[test]
fn when_its_reader_leaves_a_watch_ends_quietly_and_a_script_does_not_claim_success() {
    let fixture = Fixture::new();
    for (args, code, signal) in [("addWatch /", Some(0), None), ("", None, Some(SIGPIPE))] {
        let (mut shell, stdout) = start(&fixture, args, "");
        drop(stdout);
        let status = wait_for("the shell to exit", || {
            // The first gives the watch something to print, and the second the script.
            fixture.client.set_data("/", "").unwrap();
            _ = shell.child.stdin.as_mut().unwrap().write_all(b"ls\n");
            shell.child.try_wait().unwrap()
        });
        assert_eq!((status.code(), status.signal(), shell.stderr()), (code, signal, "".into()));
    }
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
    assert_contains(&shell.stderr(), "the session has expired");
}
