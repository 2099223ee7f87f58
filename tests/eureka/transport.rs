//! Connections, chunks and compression.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::fixture::{ACCEPTS_JSON, Node, SENDS_JSON, instance};
use crate::support::http::request;

/// The `gzip` program shares no code with the server, and checks the sum and the length.
fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let output = Command::new("gzip").arg("-d").stdin(file.reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    output.stdout
}

#[test]
fn a_gzipped_listing_holds_the_same_as_a_plain_one() {
    let node = Node::alone();
    // None, one page, and then several pages of which one has been cached.
    for ids in [0..0, 0..1, 1..150, 150..151] {
        ids.for_each(|id| node.register(&id.to_string()));
        for line in ["GET /eureka/apps", "GET /eureka/apps/delta"] {
            for format in [ACCEPTS_JSON, "Accept: application/xml"] {
                let packed = node.send(line, &[format, "Accept-Encoding: deflate, gzip"], "");
                assert_eq!(packed.header("Content-Encoding"), Some("gzip"));
                assert!(gunzip(&packed.body) == node.send(line, &[format], "").body, "{line}");
            }
        }
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_on_one_connection() {
    let node = Node::alone();
    let round = [
        request("POST /eureka/apps/SHOP", &[SENDS_JSON], instance("a", json!({})).to_string()),
        request("PUT /eureka/apps/SHOP/a", &[], "{}"),
        request("DELETE /eureka/apps/SHOP/a", &[], ""),
        request("PUT /eureka/apps/SHOP/a", &[], "{}"),
    ];
    let mut connection = node.connect();
    for _ in 0..2 {
        connection.send(round.concat().repeat(40));
        let statuses = Vec::from_iter((0..160).map(|_| connection.reply().status));
        assert_eq!(statuses, [204, 200, 200, 404].repeat(40));
    }
}

#[test]
fn a_connection_ends_after_its_reply_if_the_client_asks() {
    let node = Node::alone();
    for rest in ["HTTP/1.0", "HTTP/1.1\r\nConnection: close"] {
        let mut connection = node.connect();
        assert_eq!(connection.send(format!("GET /eureka/apps {rest}\r\n\r\n")).reply().status, 200);
        connection.assert_closed();
    }
}

#[test]
fn a_reply_to_head_has_no_body() {
    let node = Node::alone();
    let mut connection = node.connect();
    let head = connection.send(request("HEAD /eureka/apps", &[], "")).head();
    let whole = connection.send(request("GET /eureka/apps", &[], "")).reply();
    assert_eq!(head.header("Content-Length"), Some(whole.body.len().to_string().as_str()));
}

#[test]
fn a_body_may_come_in_chunks_after_a_100_continue() {
    let node = Node::alone();
    let mut connection = node.connect();
    connection.send(format!("POST /eureka/apps/SHOP HTTP/1.1\r\n{SENDS_JSON}\r\n"));
    connection.send("Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n");
    assert_eq!(connection.head().status, 100);
    for chunk in instance("a", json!({})).to_string().as_bytes().chunks(26) {
        connection.send(format!("{:x};note\r\n", chunk.len())).send(chunk).send("\r\n");
    }
    assert_eq!(connection.send("0\r\nTrailer: x\r\n\r\n").reply().status, 204);
    assert_eq!(node.ids(), ["a"]);
}

#[test]
fn a_reader_that_stalls_holds_up_nobody_and_gets_the_listing_it_asked_for() {
    let node = Node::alone();
    let large = json!({"metadata": {"padding": "x".repeat(200_000)}});
    (0..50).for_each(|id| node.register_with(&id.to_string(), large.clone()));
    let before = node.call("GET /eureka/apps").body;
    let mut stalled = node.connect();
    stalled.send(request("GET /eureka/apps", &[ACCEPTS_JSON], "")).head();
    node.run("DELETE /eureka/apps/SHOP/9");
    assert!(stalled.body(before.len()) == before);
}
