//! What is on disk, and what comes back from it after `kill -9`.

#[cfg(feature = "admin")]
mod restoring;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io, thread};

use tempfile::tempdir;

use crate::support::client::Client;
use crate::support::files::zxids_of;
use crate::support::jute::Record;
use crate::support::process::Paddock;
use crate::support::request::Request;
use crate::support::wait_until;

const WRITERS: usize = 4;
const WRITES_IN_FLIGHT: usize = 32;

/// Creates nodes that hold their own paths until the server dies. Returns those acknowledged.
fn write_until_cut_off(mut client: Client, progress: &AtomicUsize) -> Vec<String> {
    let session = client.session.id;
    let path = |index| format!("/{session:x}-{index}");
    let create = |index| Request::create(&path(index), path(index).as_bytes());
    let mut acknowledged = Vec::new();
    let mut write = || -> io::Result<()> {
        client.sender.send((0..WRITES_IN_FLIGHT).map(create))?;
        loop {
            client.receiver.reply()?.unwrap();
            let index = acknowledged.len();
            acknowledged.push(path(index));
            progress.fetch_add(1, Relaxed);
            client.sender.send([create(index + WRITES_IN_FLIGHT)])?;
        }
    };
    write().unwrap_err();
    acknowledged
}

/// Kills the server once it has acknowledged about `writes`, and returns their paths.
fn crash_under_load(mut server: Paddock, writes: usize) -> Vec<String> {
    let progress = &AtomicUsize::new(0);
    // The closure owns the server, so that a panic too ends it and with it the writers.
    thread::scope(move |scope| {
        let clients = [(); WRITERS].map(|()| server.client());
        let writers = clients.map(|client| scope.spawn(|| write_until_cut_off(client, progress)));
        wait_until("writes to be acknowledged", || progress.load(Relaxed) >= writes);
        server.crash();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    })
}

fn assert_all_present(client: &mut Client, paths: &[String]) {
    for paths in paths.chunks(256) {
        client.sender.send(paths.iter().map(|path| Request::get_data(path))).unwrap();
        for path in paths {
            let reply = client.receiver.reply().unwrap();
            assert_eq!(reply.map(|mut body| body.string()).as_ref(), Ok(path));
        }
    }
}

#[test]
fn repeated_crashes_under_load_lose_no_acknowledged_write() {
    let directory = tempdir().unwrap();
    let start = || Paddock::on_disk(&directory, "--snap-count 100");
    let (mut server, mut acknowledged) = (start(), Vec::new());
    for _ in 0..12 {
        acknowledged.extend(crash_under_load(server, fastrand::usize(100..2_000)));
        server = start();
        assert_all_present(&mut server.client(), &acknowledged);
    }
    assert_ne!(zxids_of("log", directory.path()), [1], "the log never rolled");
}

#[test]
fn a_separate_log_directory_holds_the_logs_and_is_recovered_from() {
    let directory = tempdir().unwrap();
    let [data, logs] = ["data", "logs"].map(|name| directory.path().join(name));
    let start = || Paddock::on_disk(&data, &format!("--data-log-dir {}", logs.display()));
    let mut server = start();
    server.client().run(Request::create("/a", b"data"));
    server.crash();
    assert_eq!([zxids_of("snapshot", &data), zxids_of("log", &data)], [vec![0], vec![]]);
    assert_eq!([zxids_of("snapshot", &logs), zxids_of("log", &logs)], [vec![], vec![1]]);
    assert_eq!(start().client().data("/a"), b"data");
}

#[test]
fn the_files_have_zookeepers_names_and_headers() {
    let directory = tempdir().unwrap();
    let mut server = Paddock::on_disk(&directory, "--snap-count 10");
    let mut client = server.client();
    wait_until("a second log and snapshot", || {
        client.run(Request::set_data("/", b"data"));
        ["log", "snapshot"].iter().all(|kind| zxids_of(kind, directory.path()).len() > 1)
    });
    assert!(server.stop_with("TERM").success());

    for (kind, magic, database_id) in [("log", b"ZKLG", 0), ("snapshot", b"ZKSN", -1)] {
        let header = Record::new().raw(magic).int(2).long(database_id).0;
        for zxid in zxids_of(kind, directory.path()) {
            let name = format!("version-2/{kind}.{zxid:x}");
            let bytes = fs::read(directory.path().join(&name)).unwrap();
            assert_eq!(bytes[..header.len()], header, "in {name}");
        }
    }
}
