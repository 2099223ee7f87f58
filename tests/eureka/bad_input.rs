//! Bad input gets its cause, and changes nothing.

use serde_json::json;

use crate::fixture::{Api, Node, SENDS_JSON, SENDS_XML, instance};
use crate::support::assert_contains;
use crate::support::http::request;
use crate::support::process::Paddock;

const REGISTER: &str = "POST /eureka/apps/SHOP";
const BATCH: &str = "POST /eureka/peerreplication/batch/";

/// Each case is a request, its status, and part of its cause. `is_closed` says whether the server
/// should then close the connection.
#[track_caller]
fn assert_refused(cases: &[(Vec<u8>, u16, &str)], is_closed: bool) {
    let node = Node::alone();
    node.register("a");
    let state = || ["GET /eureka/apps", "GET /eureka/apps/delta"].map(|line| node.call(line).body);
    let before = state();
    for (bytes, status, cause) in cases {
        let mut connection = node.connect();
        let reply = connection.send(bytes).reply();
        assert_eq!(reply.status, *status, "expected {cause:?}, and got {:?}", reply.text());
        assert_contains(reply.text(), cause);
        if is_closed {
            connection.assert_closed();
        } else {
            assert_eq!(connection.send(request("GET /lastn", &[], "")).reply().status, 200);
        }
        assert!(state() == before, "{cause}: the registry has changed");
    }
}

#[test]
fn a_bad_registration_is_refused() {
    let json = |body: &[u8]| request(REGISTER, &[SENDS_JSON], body);
    let xml = |body: &str| request(REGISTER, &[SENDS_XML], body);
    let with = |changes| json(instance("b", changes).to_string().as_bytes());
    let cases = [
        (json(b""), 400, "malformed"),
        (json(b"{\"instance\":{"), 400, "malformed"),
        (json(b"\"\xff\""), 400, "UTF-8"),
        (json(&[b'['; 50_000]), 400, "recursion"),
        (with(json!({"hostName": ""})), 400, "hostName"),
        (with(json!({"app": "OTHER"})), 400, "path"),
        (with(json!({"port": {"$": "web"}})), 400, "port"),
        (with(json!({"dataCenterInfo": null})), 400, "dataCenterInfo"),
        (with(json!({"metadata": {"": "v"}})), 400, "metadata key"),
        (request(REGISTER, &["Content-Type: text/plain"], "{}"), 415, "Content-Type"),
        (xml("<instance><app></instance>"), 400, "malformed"),
        (xml("<instance>"), 400, "ends within"),
        (xml(&"<a>".repeat(50_000)), 400, "nested"),
        (xml(r#"<!DOCTYPE a [<!ENTITY b "c">]><instance>&b;</instance>"#), 400, "document type"),
        (xml("<instance>&b;</instance>"), 400, "malformed"),
    ];
    assert_refused(&cases, false);
}

#[test]
fn a_bad_route_parameter_or_batch_is_refused() {
    let bare = |line| request(line, &[], "");
    // This key would spoil the saved file and every copy.
    let marker_as_key = "PUT /eureka/apps/SHOP/a/metadata?$serde_json::private::RawValue=v";
    let long = json!({"replicationList": vec![0; 10_001]}).to_string();
    let cases = [
        (bare("GET /eureka/nothing"), 404, "route"),
        (bare("DELETE /eureka/apps"), 405, "method"),
        (bare("PUT /eureka/apps/SHOP/a?lastDirtyTimestamp=x"), 400, "lastDirtyTimestamp"),
        (bare("PUT /eureka/apps/SHOP/a/status?value=ASLEEP"), 400, "status"),
        (bare("PUT /eureka/apps/SHOP/a/metadata?a=1&@class=x&b=1"), 400, "metadata key"),
        (bare(marker_as_key), 400, "metadata key"),
        (request(BATCH, &[SENDS_JSON], "{}"), 400, "replicationList"),
        (request(BATCH, &[SENDS_JSON], long), 400, "more than 10000"),
    ];
    assert_refused(&cases, false);
}

#[test]
fn a_request_that_is_unfinished_or_of_doubtful_or_excessive_length_ends_its_connection() {
    let head = |line, rest: &str| format!("{line} HTTP/1.1\r\n{rest}\r\n\r\n").into_bytes();
    let chunked = |body| head(REGISTER, &format!("Transfer-Encoding: chunked\r\n\r\n{body}"));
    let mut unfinished = request(REGISTER, &[SENDS_JSON], instance("b", json!({})).to_string());
    unfinished.pop();
    let cases = [
        (b"\x16\x03\x01\x02\x00".to_vec(), 400, "not HTTP"),
        (head(REGISTER, &format!("X: {}", "x".repeat(17_000))), 431, "head"),
        (head(REGISTER, &"X: x\r\n".repeat(101)), 431, "head"),
        (head(REGISTER, "Content-Length: 262145"), 413, "262144"),
        (head("POST /eureka/apps/peerreplication/", "Content-Length: 262145"), 413, "262144"),
        (head("GET /actuator/health/peerreplication/", "Content-Length: 262145"), 413, "262144"),
        (head(BATCH, "Content-Length: 16777217"), 413, "16777216"),
        (head(REGISTER, "Content-Length: -1"), 400, "not a number"),
        (head(REGISTER, "Content-Length: 1\r\nContent-Length: 2"), 400, "conflicting"),
        (head(REGISTER, "Content-Length: 1\r\nTransfer-Encoding: chunked"), 400, "conflicting"),
        (head(REGISTER, "Transfer-Encoding: gzip"), 400, "chunked"),
        (chunked("zz"), 400, "chunks"),
        (chunked("ffffffffffffffff"), 413, "262144"),
        (unfinished, 408, "did not arrive"),
    ];
    assert_refused(&cases, true);
}

#[test]
fn a_batch_of_tiny_objects_takes_little_memory() {
    let server = Paddock::in_memory("");
    let item = format!("[{}0]", r#"{"a":0},"#.repeat(1_000));
    let huge = format!("[{}0]", r#"{"a":0},"#.repeat(500_000));
    let batch = format!(r#"{{"replicationList":[{huge},{}]}}"#, vec![item; 500].join(","));
    let outcomes = Api::of(&server).send(BATCH, &[SENDS_JSON], batch).json();
    assert_eq!(outcomes["responseList"], json!(vec![json!({"statusCode": 400}); 501]));
    server.assert_peak_memory_below(100);
}

#[test]
fn no_id_or_metadata_spoils_the_listing() {
    let node = Node::alone();
    let texts = ["</instance>", "\"}]", "]]>&", "\0\u{1}\u{ffff}", "1 a:b", "😀", "@a", "$", "\\u"];
    texts.iter().for_each(|&text| node.register_with(text, json!({"metadata": {text: text}})));
    let mut sorted = texts;
    sorted.sort_unstable();
    assert_eq!(node.ids(), sorted);

    let xml = node.send("GET /eureka/apps", &[], "");
    assert!(!xml.text().contains(['\0', '\u{1}', '\u{ffff}']) && !xml.text().contains("]]>"));
    for tag in xml.text().split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next().unwrap();
        assert!(name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_'));
        assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)), "{name}");
    }
    assert_eq!(xml.text().matches("</instance>").count(), texts.len());
}
