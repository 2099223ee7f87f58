//! `tree`, its exports, and `du`.

use std::fs;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::directory::{Directory, create_with_null_data, inspect_in, set_acl};
use crate::support::assert_contains;
use crate::support::process::Paddock;
use crate::support::request::{Request, mode};

/// Ends at zxid 0xa.
fn sample() -> Directory {
    Directory::after(|client| {
        client.run(Request::create("/app", b"old"));
        client.run(Request::create_ttl("/app/ttl", mode::TTL, 600_000));
        client.run(create_with_null_data("/app/null"));
        client.run(Request::create("/app/binary", b"\0\xff"));
        client.run(Request::create_container("/app/container"));
        client.run(Request::create_ephemeral("/app/container/lock"));
        client.run(Request::set_data("/app", b"new"));
        client.run(set_acl("/app/binary", "ann:hash"));
        client.run(Request::create("/other", &[b'x'; 2048]));
    })
}

#[test]
fn a_subtree_is_printed_in_order_with_its_modes() {
    let directory = sample();
    let session = directory.inspect("tree --json").column("session");
    let expected = format!(
        r#"6 nodes at zxid 0xa
/app "new"
/app/binary "\x00\xff"
/app/container "" [container]
/app/container/lock "" [ephemeral {session}]
/app/null null
/app/ttl "" [ttl 600000 ms]
"#
    );
    assert_eq!(directory.inspect("tree --path /app --brief").succeeded().stdout, expected);
    assert_eq!(
        directory.inspect("tree --depth 1 --json").column("path"),
        "/ /app /other /zookeeper"
    );
    let text = directory.inspect("tree --path /app --depth 0").stdout;
    assert_contains(&text, "Z, version 1\n    children 4, pzxid 0x6, cversion 4\n");
    assert_contains(&text, "acl      world:anyone:cdrwa, aversion 0\n");
    directory.inspect("tree --path /absent").failed("there is no node /absent at zxid 0xa");
}

#[test]
fn json_loses_nothing() {
    let lines = sample().inspect("tree --path /app --json").succeeded().json();
    let data: Value = lines[1..].iter().map(|node| node["data"].clone()).collect();
    assert_eq!(data, json!(["new", { "base64": "AP8=" }, "", "", null, ""]));
    let (binary, ttl) = (&lines[2], &lines[6]);
    assert_eq!(binary["acl"][1], json!({ "scheme": "digest", "id": "ann:hash", "perms": 31 }));
    assert_eq!((&binary["stat"]["czxid"], &binary["stat"]["aversion"]), (&json!("0x5"), &json!(1)));
    assert_eq!((&ttl["mode"], &ttl["ttl_ms"]), (&json!("ttl"), &json!(600_000)));
}

#[test]
fn any_zxid_that_the_files_cover_can_be_shown() {
    let directory = sample();
    let app_at =
        |zxid| directory.inspect(&format!("tree --path /app --depth 0 --json --zxid {zxid}"));
    assert_eq!([2, 7, 8, 10].map(|zxid| app_at(zxid).column("data")), ["old", "old", "new", "new"]);
    app_at(1).failed("there is no node /app at zxid 0x1");
    app_at(11).failed("do not cover zxid 0xb: the last transaction before it is 0xa");

    directory.inspect("tree --zxid 7 --export copy").succeeded();
    fs::rename(directory.path().join("copy/version-2/snapshot.7"), directory.file("snapshot.7"))
        .unwrap();
    fs::remove_file(directory.file("snapshot.0")).unwrap();
    assert_eq!([7, 8].map(|zxid| app_at(zxid).column("data")), ["old", "new"]);
    app_at(6).failed("do not cover zxid 0x6: it is before the end of the oldest snapshot");
}

#[test]
fn a_server_starts_on_an_export() {
    let (directory, target) = (sample(), tempdir().unwrap());
    let export = format!("tree --zxid 7 --export {}", target.path().display());
    assert_contains(&directory.inspect(&export).succeeded().stdout, "10 nodes at zxid 0x7");
    directory.inspect(&export).failed("is not empty");
    let original = directory.inspect("tree --zxid 7 --json").stdout;
    assert_eq!(inspect_in(target.path(), "tree . --json").stdout, original);
    assert_eq!(Paddock::on_disk(&target, "").client().data("/app"), b"old");
}

#[test]
fn an_exported_subtree_keeps_its_path() {
    let directory = sample();
    directory.inspect("tree --path /app/container --export part").succeeded();
    assert_eq!(
        inspect_in(directory.path(), "tree part --json").column("path"),
        "/ /app /app/container /app/container/lock /zookeeper /zookeeper/config /zookeeper/quota"
    );
}

#[test]
fn du_ranks_subtrees_by_bytes_and_by_nodes() {
    let directory = sample();
    let expected = "\
At zxid 0xa

      data      nodes  largest by bytes
   2.0 KiB         11  /
   2.0 KiB          1  /other
       5 B          6  /app

      data      nodes  largest by nodes
   2.0 KiB         11  /
       5 B          6  /app
       0 B          3  /zookeeper
";
    assert_eq!(directory.inspect("du --top 3").succeeded().stdout, expected);
    let below = directory.inspect("du --path /app --top 2 --json");
    assert_eq!(below.column("path"), "/app /app/binary /app /app/container");
    assert_eq!(below.json()[0]["bytes"], 5);
    assert_eq!(directory.inspect("du --depth 0 --json").column("path"), "/ /");
}

#[test]
fn a_deep_tree_is_walked_and_measured() {
    const DEPTH: usize = 2_000;
    let directory = Directory::after(|client| {
        let creates = (1..=DEPTH).map(|depth| Request::create(&"/d".repeat(depth), b"x"));
        client.sender.send(creates).unwrap();
        for _ in 0..DEPTH {
            client.receiver.reply().unwrap().unwrap();
        }
    });
    let largest = &directory.inspect("du --path /d --json").json()[1];
    assert_eq!((&largest["path"], &largest["bytes"]), (&json!("/d/d"), &json!(DEPTH - 1)));
    let text = directory.inspect("tree --path /d --brief").stdout;
    assert!(text.ends_with(&format!("\n{} \"x\"\n", "/d".repeat(DEPTH))));
}
