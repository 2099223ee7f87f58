//! The audit log: one line for each change, with who made it.

use crate::support::jute::Record;
use crate::support::process::{PROGRAM, Paddock, isolated};
use crate::support::request::{Request, opcode};

#[test]
fn each_change_has_a_line_whatever_the_log_level_and_text_stays_text() {
    let mut command = isolated("env");
    command.args(["RUST_LOG=error", PROGRAM]);
    command.args("serve --port=0 --no-http --in-memory --audit".split(' '));
    let mut server = Paddock::start(&mut command);
    let mut client = server.client();
    client.run(Request::create_ephemeral("/a"));
    client.run(Request::set_data("/a", b"private"));
    client.data("/a");
    assert!(client.call(Request::delete("/b\tresult=success\nforged")).is_err());
    client.run(Request::close_session());
    assert!(server.stop_with("TERM").success());

    let (log, session) = (server.log(), format!("session={:#x}", client.session.id));
    let who = format!("{session}\tuser=127.0.0.1\tip=127.0.0.1");
    let lines: Vec<_> = log.lines().map(|line| line.split_once("audit: ").unwrap().1).collect();
    let expected = [
        "user=paddock\toperation=serverStart\tresult=success".into(),
        format!("{who}\toperation=create\tznode=/a\tznode_type=ephemeral\tresult=success"),
        format!("{who}\toperation=setData\tznode=/a\tresult=success"),
        format!("{who}\toperation=delete\tznode=/b\\tresult=success\\nforged\tresult=failure"),
        format!(
            "{session}\tuser=paddock\toperation=ephemeralZNodeDeletionOnSessionCloseOrExpire\tznode=/a\tresult=success"
        ),
        "user=paddock\toperation=serverStop\tresult=invoked".into(),
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_long_user_name_is_cut() {
    let server = Paddock::in_memory("--audit");
    let mut client = server.client();
    let login = format!("{}:password", "\u{1}".repeat(10_000));
    client
        .run(Request::new(opcode::AUTH, Record::default().int(0).string("digest").string(&login)));
    client.run(Request::create("/a", b""));
    assert!(server.wait_for_log("znode=/a").len() < 500);
}

#[test]
fn a_client_that_hangs_up_at_once_is_recorded_too() {
    let directory = tempfile::tempdir().unwrap();
    let server = Paddock::on_disk(&directory, "--audit");
    let mut client = server.client();
    client.sender.send([Request::create("/hasty", b"")]).unwrap();
    drop(client);
    server.wait_for_log("znode=/hasty\tznode_type=persistent\tresult=success");
}
