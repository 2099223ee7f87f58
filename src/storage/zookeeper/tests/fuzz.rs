//! Damaged logs and snapshots, with and without checksums that cover the damage up.

use adler32::RollingAdler32;

use super::log_reader::END_OF_RECORD;
use super::*;
use crate::protocol::{Put, arbitrary};
use crate::storage::snapshot::reader::{END_MARK, load_snapshot};

fn checksum(bytes: &[u8]) -> i64 {
    RollingAdler32::from_buffer(bytes).hash().into()
}

/// Whatever tree comes out of a file must be one that can be written, loaded and changed.
fn exercise(mut store: Store, disk: &SimulatedDisk, rng: &mut Rng) {
    store.snapshot().unwrap();
    let expected = contents(&store.database);
    store.log = None;
    let mut database = Store::open(disk).unwrap().database;
    assert_eq!(contents(&database), expected);
    advance(&mut database, rng, 50);
}

#[test]
fn a_damaged_log_gives_a_refusal_or_a_true_prefix() {
    let (pristine, mut rng) = (SimulatedDisk::default(), Rng::with_seed(1));
    let (mut store, mut history) = (Store::open(&pristine).unwrap(), History::default());
    let batch = advance(&mut store.database, &mut rng, 60);
    store.commit(&batch).unwrap();
    history.record(&batch);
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
            log.put((checksum(&txn), txn.as_slice())).push(END_OF_RECORD);
        }
        let disk = SimulatedDisk::default();
        disk.put("log.1", log);
        match Store::open_with(&disk, Options { trust_empty_snapshot: true, ..OPTIONS }) {
            Ok(store) => exercise(store, &disk, &mut rng),
            Err(error) => assert!(matches!(error, crate::error::Error::Damaged { .. }), "{error}"),
        }
    }
}

#[test]
fn a_damaged_snapshot_is_rejected_and_a_resealed_one_never_panics() {
    let (disk, mut rng) = (SimulatedDisk::default(), Rng::with_seed(3));
    let mut store = Store::open(&disk).unwrap();
    store.write(&mut rng, 0x100);
    store.snapshot().unwrap();
    let (file, pristine) = (DataFile::parse("snapshot.100").unwrap(), disk.read("snapshot.100"));
    let mut loaded = 0;
    for round in 0..arbitrary::rounds(5_000) {
        let mut bytes = pristine.clone();
        arbitrary::damage(&mut rng, &mut bytes);
        let outcome = load_snapshot(&file, bytes.as_slice(), RULES);
        assert_eq!(outcome.is_ok(), bytes == pristine, "{round}");

        bytes.truncate(bytes.len().saturating_sub(13));
        let seal = (checksum(&bytes), END_MARK);
        if let Ok(mut snapshot) = load_snapshot(&file, bytes.put(seal).as_slice(), RULES) {
            advance(&mut snapshot.database, &mut rng, 50);
            contents(&snapshot.database);
            loaded += 1;
        }
    }
    assert!(loaded > 100, "the damage never got past the decoder");
}
