//! Damaged logs and snapshots, with and without checksums that cover the damage up.

use super::*;
use crate::protocol::arbitrary;
use crate::storage::snapshot::{END_MARK, load_snapshot};

/// Whatever tree comes out of a file must be one that can be written, loaded and changed.
fn exercise(mut server: Server, disk: &SimulatedDisk, rng: &mut Rng) {
    server.snapshot().unwrap();
    let expected = contents(&server.database);
    server.log = None;
    let mut database = Server::open(disk).unwrap().database;
    assert_eq!(contents(&database), expected);
    advance(&mut database, rng, 50);
}

#[test]
fn a_damaged_log_gives_a_refusal_or_a_true_prefix() {
    let (pristine, mut rng) = (SimulatedDisk::default(), Rng::with_seed(1));
    let (mut server, mut history) = (Server::open(&pristine).unwrap(), History::default());
    history.record(&server.write(&mut rng, 60));
    for round in 0..arbitrary::rounds(2_000) {
        let disk = pristine.copy();
        disk.edit("log.1", |bytes| arbitrary::damage(&mut rng, bytes));
        let directory = disk.directory().unwrap();
        let Recovery { database, .. } = Recovery::run(&directory, OPTIONS, None).unwrap();
        assert_eq!(contents(&database), history.contents_at(database.last_applied()), "{round}");
    }
}

#[test]
fn damaged_transactions_with_good_checksums_never_panic() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..arbitrary::rounds(1_000) {
        let mut log = Vec::new();
        log.put(FileHeader::LOG);
        for txn in advance(&mut ZkDatabase::new(RULES), &mut rng, 60).encoded() {
            let mut txn = txn.to_vec();
            if rng.u8(..40) == 0 {
                arbitrary::damage(&mut rng, &mut txn);
            }
            put_record(&mut log, &txn);
        }
        let disk = SimulatedDisk::default();
        disk.put("log.1", log);
        match Server::open_with(&disk, Options { trust_empty_snapshot: true, ..OPTIONS }) {
            Ok(server) => exercise(server, &disk, &mut rng),
            Err(error) => assert!(matches!(error, crate::error::Error::Damaged { .. }), "{error}"),
        }
    }
}

#[test]
fn a_damaged_snapshot_is_rejected_and_one_with_a_good_checksum_never_panics() {
    let (disk, mut rng) = (SimulatedDisk::default(), Rng::with_seed(3));
    let mut server = Server::open(&disk).unwrap();
    server.write(&mut rng, 0x100);
    server.snapshot().unwrap();
    let pristine = disk.read("snapshot.100");
    let load = |bytes: &[u8]| load_snapshot("snapshot.100", Zxid(0x100), bytes, RULES);
    let mut loaded = 0;
    for round in 0..arbitrary::rounds(5_000) {
        let mut bytes = pristine.clone();
        arbitrary::damage(&mut rng, &mut bytes);
        assert_eq!(load(&bytes).is_ok(), bytes == pristine, "{round}");

        bytes.truncate(bytes.len().saturating_sub(13));
        let footer = (i64::from(files::adler32(&bytes)), END_MARK);
        if let Ok(mut snapshot) = load(bytes.put(footer)) {
            advance(&mut snapshot.database, &mut rng, 50);
            contents(&snapshot.database);
            loaded += 1;
        }
    }
    assert!(loaded > 100, "the damage never got past the decoder");
}
