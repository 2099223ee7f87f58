//! The words that health checks and monitors send.

use std::net::Shutdown;

use crate::support::assert_contains;
use crate::support::process::Paddock;
use crate::support::request::Request;
use crate::support::wire::{Wire, ask};

/// Sends `bytes`, ends the output, and reads the answer.
fn ask_and_half_close(server: &Paddock, bytes: &[u8]) -> Vec<u8> {
    let mut wire = Wire::connect(server.address).unwrap();
    wire.send(bytes).unwrap();
    wire.socket().shutdown(Shutdown::Write).unwrap();
    wire.read_until_closed()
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
        assert_eq!(ask_and_half_close(&server, b"ruok\n"), b"imok");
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
fn a_whitelist_replaces_the_default_but_keeps_srvr_and_a_star_allows_every_word() {
    let listed = "-Dzookeeper.4lw.commands.whitelist=isro,envi";
    let [default, listed, all] = ["", listed, "--four-letter-words *"].map(Paddock::in_memory);
    let refused = ["envi", "stat", "mntr", "dump"].map(|word| (&default, word));
    for (server, word) in refused.into_iter().chain([(&listed, "ruok")]) {
        let refusal = format!("{word} is not executed because it is not in the whitelist.\n");
        assert_eq!(ask(server.address, word), refusal);
    }
    assert_eq!(ask(listed.address, "isro"), "rw");
    assert_contains(&ask(listed.address, "srvr"), "Mode: standalone\n");
    assert_eq!(ask(all.address, "ruok"), "imok");
    assert_contains(&ask(all.address, "envi"), "Environment:\n");
}

fn figure(server: &Paddock, name: &str) -> u64 {
    let (answer, prefix) = (ask(server.address, "mntr"), format!("zk_{name}\t"));
    answer.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
}

#[test]
fn mntr_follows_the_tree() {
    let server = Paddock::in_memory("--four-letter-words *");
    let (empty_bytes, mut client) = (figure(&server, "approximate_data_size"), server.client());
    client.run(Request::create_ephemeral("/a"));
    client.run(Request::set_data("/a", b"12345"));
    client.run(Request::watch_node("/a"));
    client.run(Request::watch_children("/a"));
    let figures = || {
        ["ephemerals_count", "watch_count", "global_sessions", "approximate_data_size"]
            .map(|name| figure(&server, name))
    };
    assert_eq!(figures(), [1, 2, 1, empty_bytes + 7]);
    let mut other = server.client();
    other.run(Request::delete("/a"));
    assert_eq!(figures(), [0, 0, 2, empty_bytes]);
}

#[test]
fn cons_describes_a_session_until_it_is_reset() {
    let server = Paddock::in_memory("--four-letter-words *");
    let mut client = server.client();
    client.run(Request::create("/a", b""));
    let session = format!("sid={:#x}", client.session.id);
    let before = format!("[1](queued=0,recved=2,sent=2,{session},lop=CREA,est=");
    assert_contains(&ask(server.address, "cons"), &before);
    assert_eq!(ask(server.address, "crst"), "Connection stats reset.\n");
    assert_contains(&ask(server.address, "cons"), &format!("recved=0,sent=0,{session},lop=NA,"));
    assert_eq!(ask(server.address, "srst"), "Server stats reset.\n");
    assert_eq!(figure(&server, "packets_received"), 0);
}

#[test]
fn a_path_cannot_forge_a_line() {
    let server = Paddock::in_memory("--four-letter-words *");
    let mut client = server.client();
    client.call(Request::watch_node("/a\u{2028}0x1")).unwrap_err();
    let session = format!("{:#x}", client.session.id);
    assert_eq!(ask(server.address, "wchc"), format!("{session}\n\t/a\\u{{2028}}0x1\n\n"));
    assert_eq!(ask(server.address, "wchp"), format!("/a\\u{{2028}}0x1\n\t{session}\n\n"));
}

#[test]
fn a_long_listing_is_cut_and_arrives_intact_after_a_half_close() {
    let server = Paddock::in_memory("--four-letter-words wchc");
    let mut client = server.client();
    for number in 0..20 {
        let path = format!("/{number:02}{}", "x".repeat(999_997));
        client.call(Request::watch_node(&path)).unwrap_err();
    }
    let answer = ask_and_half_close(&server, b"wchc\n");
    assert_eq!(answer.len() / 1_000_000, 16);
    assert!(answer.ends_with(b"x\n(the rest is left out, since the list is too long)\n\n"));
}

#[test]
fn no_word_shows_the_super_users_digest() {
    let hash = "D/InIHSb7yEEbrWz8b9l71RjZJU=";
    let server = Paddock::in_memory(&format!("--four-letter-words * --super-digest super:{hash}"));
    let port = server.address.port();
    assert_contains(&ask(server.address, "conf"), &format!("clientPort={port}\n"));
    for word in ["conf", "envi", "mntr", "stat", "dump"] {
        assert!(!ask(server.address, word).contains(hash), "{word}");
    }
}

#[test]
fn a_crowd_of_slow_words_each_get_their_own_answer() {
    let server = Paddock::in_memory("--four-letter-words *");
    let asked = [("dirs", "datadir_size: "), ("conf", "clientPort="), ("mntr", "zk_version\t")];
    let send = |&(word, beginning): &(&str, &'static str)| {
        let wire = Wire::connect(server.address).unwrap();
        wire.send(word.as_bytes()).unwrap();
        (wire, beginning)
    };
    let wires: Vec<_> = asked.iter().cycle().take(60).map(send).collect();
    // Every second client hangs up without waiting for its answer.
    for (mut wire, beginning) in wires.into_iter().step_by(2) {
        assert!(wire.read_until_closed().starts_with(beginning.as_bytes()), "{beginning}");
    }
}
