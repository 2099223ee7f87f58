//! Each kind of damage and the response: the table in `recovery` and in docs/storage.md.

use std::ops::Range;

use super::log_reader::LogReader;
use super::*;
use crate::database::TxnHeader;
use crate::error::Error;
use crate::protocol::{AclList, OpCode};

// Each log holds 0x100 transactions. The second snapshot lags a little behind the roll.
const FIRST_LOG: &str = "log.1";
const MIDDLE_LOG: &str = "log.101";
const LAST_LOG: &str = "log.201";
const NEWEST_SNAPSHOT: &str = "snapshot.1f0";
const END: i64 = 0x300;

/// The directory of a server that was killed.
fn killed_server() -> (SimulatedDisk, History) {
    let (disk, rng) = (SimulatedDisk::default(), &mut Rng::with_seed(1));
    let (mut server, mut history) = (Server::open(&disk).unwrap(), History::default());
    history.record(&server.write(rng, 0x100));
    server.roll_and_snapshot();
    history.record(&server.write(rng, 0xf0));
    server.snapshot().unwrap();
    history.record(&server.write(rng, 0x10));
    server.with_log(LogWriter::roll).unwrap();
    history.record(&server.write(rng, 0x100));
    (disk, history)
}

/// Where the record of `zxid` lies in its log.
fn record(disk: &SimulatedDisk, log: &str, zxid: i64) -> Range<usize> {
    let bytes = disk.read(log);
    let mut reader = LogReader::new(bytes.as_slice()).unwrap();
    let mut skip = || {
        let start = reader.offset() as usize;
        let txn_bytes = reader.peek_txn().unwrap().unwrap().len();
        reader.take_txn(txn_bytes);
        start..reader.offset() as usize
    };
    (DataFile::parse(log).unwrap().zxid.0..=zxid).map(|_| skip()).last().unwrap()
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len() + 8192, 0);
}

/// Damages the record of `zxid`, and expects a refusal that points at it.
fn break_record(
    disk: &SimulatedDisk,
    log: &'static str,
    zxid: i64,
    damage: impl FnOnce(&mut [u8]),
) -> Response {
    let place = record(disk, log, zxid);
    disk.edit(log, |bytes| {
        damage(&mut bytes[place.clone()]);
        pad(bytes);
    });
    Response::Refuses(log, place.start)
}

/// Adds `count` writes of `value` to the last log, and returns the server that made them.
fn append(disk: &SimulatedDisk, value: &[u8], count: usize) -> Server {
    let mut server = Server::open(disk).unwrap();
    let batch = set_root(&mut server.database, value, count);
    server.commit(&batch).unwrap();
    server
}

/// Writes zxids 0x301 to 0x304 and stops cleanly. Then damages that log, given where the record of
/// `zxid` begins, and expects a refusal that points at that record.
fn break_closed_log(
    disk: &SimulatedDisk,
    fill: u8,
    zxid: i64,
    damage: fn(&mut Vec<u8>, usize),
) -> Response {
    append(disk, &[fill; 2_000], 3).close().unwrap();
    let start = record(disk, "log.301", zxid).start;
    disk.edit("log.301", |bytes| damage(bytes, start));
    Refuses("log.301", start)
}

#[derive(Debug)]
enum Response {
    /// With every transaction through this zxid.
    Starts(i64),
    /// Naming this file and offset.
    Refuses(&'static str, usize),
}
use Response::*;

type Damage = fn(&SimulatedDisk) -> Response;

const TABLE: &[(&str, &[Damage])] = &[
    (
        "The last log ends within a record",
        &[
            |disk| {
                disk.edit(LAST_LOG, |bytes| bytes.truncate(bytes.len() - 1));
                Starts(END - 1)
            },
            |disk| {
                let start = record(disk, LAST_LOG, END).start;
                disk.edit(LAST_LOG, |bytes| bytes.truncate(start + 7));
                Starts(END - 1)
            },
            |disk| {
                break_record(disk, LAST_LOG, END, |record| record[20..].fill(0));
                Starts(END - 1)
            },
        ],
    ),
    (
        "Unwritten zeros in the last 1 MiB of the last log, with records after them",
        &[
            |disk| {
                break_record(disk, LAST_LOG, END - 50, |record| record.fill(0));
                Starts(END - 51)
            },
            |disk| {
                disk.edit(LAST_LOG, |bytes| bytes[4096..4608].fill(0));
                disk.edit(LAST_LOG, pad);
                let first_hit =
                    (0x201..).find(|&zxid| record(&killed_server().0, LAST_LOG, zxid).end > 4096);
                Starts(first_hit.unwrap() - 1)
            },
        ],
    ),
    (
        "The last log is empty, or cut in its header",
        &[
            |disk| {
                disk.put("log.301", Vec::new());
                Starts(END)
            },
            |disk| {
                disk.put("log.301", b"ZKLG\0\0".into());
                Starts(END)
            },
            |disk| {
                disk.put("log.301", vec![0; 4096]);
                Starts(END)
            },
        ],
    ),
    (
        "An earlier log has a torn tail, and the next one carries straight on",
        &[|disk| {
            disk.edit(MIDDLE_LOG, |bytes| bytes.extend_from_within(16..40));
            Starts(END)
        }],
    ),
    (
        "A record that the snapshot covers is damaged, and whole ones follow",
        &[
            // Its very first, which must not make it look empty.
            |disk| {
                disk.remove(&[NEWEST_SNAPSHOT]);
                break_record(disk, FIRST_LOG, 1, |record| record[30] ^= 1);
                Server::open(disk).unwrap().close().unwrap();
                assert!(disk.names().contains(&FIRST_LOG.into()));
                Starts(END)
            },
            |disk| {
                break_record(disk, MIDDLE_LOG, 0x180, |record| record[30] ^= 1);
                Starts(END)
            },
            |disk| {
                break_record(disk, MIDDLE_LOG, 0x1f0, |record| record[9] ^= 1);
                Starts(END)
            },
            // In a log that ends where the snapshot does.
            |disk| {
                disk.remove(&[NEWEST_SNAPSHOT]);
                break_record(disk, FIRST_LOG, 0x100, |record| record[30] ^= 1);
                Starts(END)
            },
        ],
    ),
    (
        "The newest snapshot is cut or corrupt, and the logs reach it",
        &[
            |disk| {
                disk.edit(NEWEST_SNAPSHOT, |bytes| bytes.truncate(bytes.len() / 2));
                Starts(END)
            },
            |disk| {
                disk.edit(NEWEST_SNAPSHOT, |bytes| *bytes.iter_mut().nth_back(30).unwrap() ^= 1);
                Starts(END)
            },
            |disk| {
                for name in ["snapshot.0", "snapshot.100", NEWEST_SNAPSHOT] {
                    disk.edit(name, Vec::clear);
                }
                Starts(END)
            },
        ],
    ),
    (
        "A record fails its checksum, even the last",
        &[
            |disk| break_record(disk, LAST_LOG, END - 50, |record| record[30] ^= 1),
            |disk| break_record(disk, LAST_LOG, END, |record| record[30] ^= 1),
            |disk| break_record(disk, MIDDLE_LOG, 0x1f1, |record| record[7] ^= 1),
            // Zeros that are data, in a log that was closed.
            |disk| break_closed_log(disk, 0, 0x302, |bytes, start| bytes[start + 30] ^= 1),
        ],
    ),
    (
        "A record's length or end mark, or a log's header, is wrong",
        &[
            |disk| break_record(disk, LAST_LOG, END - 50, |record| record[9] ^= 1),
            |disk| break_record(disk, LAST_LOG, END - 50, |record| record[8] ^= 0x80),
            |disk| break_record(disk, LAST_LOG, END - 50, |record| record[8..12].fill(0)),
            |disk| break_record(disk, LAST_LOG, END - 1, |record| *record.last_mut().unwrap() = 0),
            |disk| break_record(disk, LAST_LOG, END, |record| record[9] ^= 1),
            |disk| {
                disk.edit(LAST_LOG, |bytes| bytes[..16].fill(0));
                Refuses(LAST_LOG, 0)
            },
        ],
    ),
    (
        "Zeros or a cut anywhere else in the logs",
        &[
            |disk| break_record(disk, MIDDLE_LOG, 0x1f8, |record| record.fill(0)),
            |disk| break_record(disk, MIDDLE_LOG, 0x200, |record| record[20..].fill(0)),
            |disk| {
                append(disk, &[7; 100_000], 12);
                break_record(disk, "log.301", 0x301, |record| record.fill(0))
            },
            // The tail is longer than recovery reads.
            |disk| {
                append(disk, &[7; 100_000], 50);
                break_record(disk, "log.301", 0x301, |record| record.fill(0))
            },
        ],
    ),
    (
        "A log is missing before the last, or lacks records",
        &[
            |disk| {
                disk.remove(&[MIDDLE_LOG]);
                Refuses(LAST_LOG, 0)
            },
            |disk| {
                let place = record(disk, LAST_LOG, 0x280);
                disk.edit(LAST_LOG, |bytes| drop(bytes.drain(place.clone())));
                Refuses(LAST_LOG, place.start)
            },
        ],
    ),
    (
        "The last log is missing, and Paddock wrote it or a snapshot shows later writes",
        &[
            |disk| {
                disk.remove(&[LAST_LOG]);
                Refuses(LAST_LOG, 0)
            },
            |disk| {
                disk.disown_files();
                disk.edit(NEWEST_SNAPSHOT, Vec::clear);
                disk.remove(&[MIDDLE_LOG, LAST_LOG]);
                Refuses(NEWEST_SNAPSHOT, 0)
            },
            // A fuzzy snapshot: it holds more than its name says.
            |disk| {
                disk.disown_files();
                disk.put("snapshot.100", disk.read(NEWEST_SNAPSHOT));
                disk.remove(&[MIDDLE_LOG, LAST_LOG, NEWEST_SNAPSHOT]);
                Refuses("snapshot.100", 0)
            },
        ],
    ),
    (
        "After a clean stop, the last log has a hole or a cut, even in its last record",
        &[
            |disk| break_closed_log(disk, 7, 0x304, |bytes, _| bytes.truncate(bytes.len() - 1)),
            // In a log of ZooKeeper's, to which Paddock added nothing.
            |disk| {
                disk.disown_files();
                Server::open(disk).unwrap().close().unwrap();
                let start = record(disk, LAST_LOG, END).start;
                disk.edit(LAST_LOG, |bytes| bytes.truncate(start + 7));
                Refuses(LAST_LOG, start)
            },
            |disk| break_closed_log(disk, 7, 0x302, |bytes, _| bytes[512..1024].fill(0)),
            |disk| break_closed_log(disk, 7, 0x302, |bytes, start| bytes[start + 40..].fill(0)),
            |disk| {
                append(disk, &[7; 2_000], 3).close().unwrap();
                disk.edit("log.301", Vec::clear);
                Refuses("log.301", 0)
            },
        ],
    ),
    (
        "There are snapshots and no log, as when `dataLogDir` is not set or not mounted",
        &[
            |disk| {
                disk.disown_files();
                disk.remove(&[FIRST_LOG, MIDDLE_LOG, LAST_LOG]);
                Refuses(NEWEST_SNAPSHOT, 0)
            },
            |disk| {
                disk.disown_files();
                disk.remove(&[FIRST_LOG, MIDDLE_LOG, LAST_LOG, "snapshot.100", NEWEST_SNAPSHOT]);
                Refuses("snapshot.0", 0)
            },
            // ZooKeeper may have added to the logs since Paddock stopped.
            |disk| {
                let server = Server::open(disk).unwrap();
                server.snapshot().unwrap();
                server.close().unwrap();
                disk.remove(&[FIRST_LOG, MIDDLE_LOG, LAST_LOG]);
                Refuses("snapshot.300", 0)
            },
        ],
    ),
    (
        "There are logs and no snapshot, and `snapshot.trust.empty` is not set",
        &[|disk| {
            disk.remove(&["snapshot.0", "snapshot.100", NEWEST_SNAPSHOT]);
            Refuses(FIRST_LOG, 0)
        }],
    ),
    (
        "There is no data, but a file in `version-2` or `dataDir` begins like a snapshot or a log",
        &[|disk| {
            let backup = disk.read(NEWEST_SNAPSHOT);
            disk.remove_all_files();
            disk.disown_files();
            disk.put("backup", backup);
            Refuses("backup", 0)
        }],
    ),
];

/// Each case's row, damaged disk and expected response.
fn cases() -> impl Iterator<Item = (String, SimulatedDisk, Response)> {
    let (pristine, _) = killed_server();
    let cases =
        TABLE.iter().flat_map(|(row, cases)| cases.iter().enumerate().map(move |c| (row, c)));
    cases.map(move |(row, (index, damage))| {
        let disk = pristine.copy();
        let response = damage(&disk);
        (format!("{row} (case {index})"), disk, response)
    })
}

#[test]
fn the_documented_tables_are_this_one() {
    for text in [include_str!("../recovery.rs"), include_str!("../../../../docs/storage.md")] {
        let lines = text.lines().map(|line| line.trim_start_matches("//! "));
        let table = lines.skip_while(|line| !line.starts_with("| Damage |")).skip(2);
        let documented: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
        assert_eq!(documented.len(), TABLE.len());
        for ((row, cases), line) in TABLE.iter().zip(documented) {
            let starts = matches!(cases[0](&killed_server().0), Starts(_));
            let response = if starts { "starts" } else { "refuses" };
            assert!(line.starts_with(&format!("| {row} | {response}")), "{row}");
        }
    }
}

#[test]
fn each_damage_gets_its_response() {
    let (_, history) = killed_server();
    for (case, disk, expected) in cases() {
        let steps = disk.steps();
        match (Server::open(&disk), expected) {
            (Ok(mut server), Starts(zxid)) => {
                assert_eq!(contents(&server.database), history.contents_at(Zxid(zxid)), "{case}");
                server.write(&mut Rng::with_seed(2), 10);
                let again = Server::open(&disk).unwrap();
                assert_eq!(contents(&again.database), contents(&server.database), "{case}");
            }
            (Err(Error::Damaged { path, offset, .. }), Refuses(name, expected_offset)) => {
                assert!(path.ends_with(name), "{case}: {path:?}");
                assert_eq!(offset, expected_offset as u64, "{case}");
                assert_eq!(disk.steps(), steps, "{case}: the refusal changed something");
            }
            (outcome, expected) => panic!("{case}: {:?}, not {expected:?}", outcome.err()),
        }
    }
}

#[test]
fn logs_alone_start_when_an_empty_snapshot_is_trusted() {
    let (disk, history) = killed_server();
    disk.remove(&["snapshot.0", "snapshot.100", NEWEST_SNAPSHOT]);
    Server::open_with(&disk, Options { trust_empty_snapshot: true, ..OPTIONS }).unwrap();
    // The flag is needed only once.
    assert_eq!(contents(&Server::open(&disk).unwrap().database), history.contents_at(Zxid(END)));
}

/// A log whose one transaction opens epoch 2 by creating `path`.
fn put_log_of_later_epoch(disk: &SimulatedDisk, path: &str) {
    let (zxid, opcode) = (Zxid(2 << 32 | 1), OpCode::Create);
    let header = TxnHeader { session: SessionId(9), xid: 1, zxid, time_ms: 0, opcode };
    let (mut txn, mut log) = (Vec::new(), Vec::new());
    txn.put((header, (path, "", AclList::OPEN), false, 1_i32));
    put_record(log.put(FileHeader::LOG), &txn);
    disk.put("log.200000001", log);
}

#[test]
fn a_new_epoch_is_no_gap_unless_it_skips_a_damaged_snapshot() {
    for (damaged, starts) in
        [(None, true), (Some("snapshot.350"), false), (Some("snapshot.200000000"), false)]
    {
        let (disk, _) = killed_server();
        put_log_of_later_epoch(&disk, "/new");
        if let Some(name) = damaged {
            disk.put(name, b"cut".into());
        }
        assert_eq!(Server::open(&disk).is_ok(), starts, "{damaged:?}");
    }
}

#[test]
fn an_empty_snapshot_is_not_trusted_against_the_evidence() {
    let disk = SimulatedDisk::default();
    put_log_of_later_epoch(&disk, "/parent/child");
    let outcome = Server::open_with(&disk, Options { trust_empty_snapshot: true, ..OPTIONS });
    assert!(outcome.err().unwrap().to_string().contains("earlier logs are missing"));
}

#[test]
fn a_directory_that_has_lost_every_file_does_not_start_empty() {
    let (disk, _) = killed_server();
    disk.remove_all_files();
    assert!(Server::open(&disk).err().unwrap().to_string().contains("delete paddock.files"));
    disk.disown_files();
    assert_eq!(Server::open(&disk).unwrap().database.last_applied(), Zxid(0));
}

/// The misnamed log is to be called `log.1`, and must not be deleted for the empty server's.
#[test]
fn the_remedy_for_a_misnamed_log_deletes_before_it_renames() {
    let disk = SimulatedDisk::default();
    Server::open(&disk).unwrap();
    disk.put("old-log", killed_server().0.read(FIRST_LOG));
    let message = Server::open(&disk).err().unwrap().to_string();
    let remedy = "log.1 and paddock.files. Rename data/version-2/old-log to data/version-2/log.1.";
    assert!(message.contains(remedy), "{message}");
}

#[test]
fn the_tree_can_be_rebuilt_at_any_zxid() {
    let (disk, history) = killed_server();
    let directory = disk.directory().unwrap();
    for zxid in (0..=END).step_by(8).map(Zxid) {
        let recovery = Recovery::run(&directory, OPTIONS, Some(zxid)).unwrap();
        assert_eq!(contents(&recovery.database), history.contents_at(zxid));
    }
}

#[cfg(feature = "inspect")]
#[test]
fn a_repair_keeps_the_originals_and_all_that_came_before_the_damage() {
    let (_, history) = killed_server();
    for (case, disk, expected) in cases() {
        let directory = disk.directory().unwrap();
        let repair = match (crate::storage::offline::Repair::plan(&directory, OPTIONS), expected) {
            (Ok(Some(repair)), Refuses(..)) => repair,
            (Ok(None), Starts(_)) | (Err(_), Refuses(FIRST_LOG | "backup", _)) => continue,
            _ => panic!("{case}"),
        };
        let originals: Vec<_> = disk.names().iter().map(|name| disk.read(name)).collect();
        repair.apply().unwrap();
        let files: Vec<_> = disk.names().iter().map(|name| disk.read(name)).collect();
        assert!(originals.iter().all(|original| files.contains(original)), "{case}");

        let repaired = Server::open(&disk).unwrap().database;
        assert!(repaired.last_applied() >= Zxid(1 << 32 | 1), "{case}");
        assert!(repaired.sessions().is_empty(), "{case}");
        if repair.keeps_through <= Zxid(END) {
            let mut kept = history.database_at(repair.keeps_through);
            kept.skip_past(Zxid(repair.new_zxid().0 - 1));
            kept.close_sessions(0);
            assert_eq!(contents(&repaired), contents(&kept), "{case}");
        }
    }
}
