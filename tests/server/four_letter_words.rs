//! The words that health checks and monitors send.

use std::net::Shutdown;

use crate::support::assert_contains;
use crate::support::process::Paddock;
use crate::support::request::Request;
use crate::support::wire::{Wire, ask};

fn refusal(word: &str) -> String {
    format!("{word} is not executed because it is not in the whitelist.\n")
}

#[test]
fn ruok_is_answered_with_or_without_a_newline() {
    let server = Paddock::in_memory("");
    for word in ["ruok", "ruok\n", "ruok\r\n"] {
        assert_eq!(ask(server.address, word), "imok");
    }
}

#[test]
fn ruok_is_answered_after_a_half_close() {
    let server = Paddock::in_memory("");
    // The end of input sometimes arrives with the word, and sometimes after it.
    for _ in 0..50 {
        let mut wire = Wire::connect(server.address).unwrap();
        wire.send(b"ruok\n").unwrap();
        wire.socket().shutdown(Shutdown::Write).unwrap();
        assert_eq!(wire.read_until_closed(), b"imok");
    }
}

#[test]
fn srvr_has_zookeepers_lines() {
    let server = Paddock::in_memory("");
    let mut client = server.client();
    client.run(Request::create("/a", b""));

    let answer = ask(server.address, "srvr");
    let (version, rest) = answer.split_once('\n').unwrap();
    let (latency, counts) = rest.split_once('\n').unwrap();
    assert!(version.starts_with("Zookeeper version: 3.9."), "{version}");
    assert_contains(version, ", built on ");
    let times = latency.strip_prefix("Latency min/avg/max: ").unwrap().split('/');
    assert_eq!(times.map(|time| time.parse::<f64>().is_ok()).collect::<Vec<_>>(), [true; 3]);
    let expected = "Received: 2\nSent: 2\nConnections: 2\nOutstanding: 0\n\
                    Zxid: 0x2\nMode: standalone\nNode count: 6\n";
    assert_eq!(counts, expected);
}

#[test]
fn envi_lists_keys_and_values() {
    let server = Paddock::in_memory("--four-letter-words envi");
    let answer = ask(server.address, "envi");
    let pairs = answer.strip_prefix("Environment:\n").unwrap();
    assert!(pairs.lines().all(|line| line.contains('=')), "{answer}");
    assert_contains(pairs, "zookeeper.version=3.9.");
}

#[test]
fn by_default_other_words_are_refused() {
    let server = Paddock::in_memory("");
    for word in ["envi", "stat", "mntr", "dump"] {
        assert_eq!(ask(server.address, word), refusal(word));
    }
}

#[test]
fn a_whitelist_replaces_the_default_but_keeps_srvr() {
    let server = Paddock::in_memory("-Dzookeeper.4lw.commands.whitelist=isro,envi");
    assert_eq!(ask(server.address, "ruok"), refusal("ruok"));
    assert_eq!(ask(server.address, "isro"), "rw");
    assert_contains(&ask(server.address, "srvr"), "Mode: standalone\n");
}

#[test]
fn a_star_allows_every_word() {
    let server = Paddock::in_memory("--four-letter-words *");
    assert_eq!(ask(server.address, "ruok"), "imok");
    assert_contains(&ask(server.address, "envi"), "Environment:\n");
}
