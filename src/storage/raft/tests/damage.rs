//! Each row of the table in `recovery`.

use super::*;

const FIRST: &str = "segment-0000000001";
const SECOND: &str = "segment-0000000002";
const REMEDY: &str = "keep myid";

/// Entries 2 to 11 in the first segment, and three records of ten in the second, which is open.
/// Returns where those records begin.
fn two_segments() -> (SimulatedDisk, Member, [usize; 3]) {
    let (disk, mut member) = Member::found();
    member.append(10);
    member.write(vec![LogJob::Roll]).unwrap();
    let starts = [(); 3].map(|()| {
        let start = disk.read(SECOND).len();
        member.append(10);
        start
    });
    (disk, member, starts)
}

#[track_caller]
fn assert_damaged(disk: &SimulatedDisk, file: &str, problem: &str) {
    let steps = disk.steps();
    assert_refused(recover(disk), &[file, problem, REMEDY]);
    assert_eq!(disk.steps(), steps, "a refusal changes nothing");
}

#[test]
fn a_cut_anywhere_in_the_last_record_drops_it() {
    let (pristine, _, [.., last]) = two_segments();
    for length in last..pristine.read(SECOND).len() {
        let disk = pristine.copy();
        disk.edit(SECOND, |bytes| bytes.truncate(length));
        assert_eq!(recover(&disk).unwrap().last_index(), 31, "at {length}");
        assert_eq!(disk.read(SECOND).len(), last);
    }
}

#[test]
fn an_unwritten_sector_in_the_last_record_drops_it_and_keeps_a_copy() {
    let (pristine, _, [.., last]) = two_segments();
    let boundary = last.next_multiple_of(512);
    for hole in [last..boundary, boundary..boundary + 512] {
        let disk = pristine.copy();
        disk.edit(SECOND, |bytes| bytes[hole].fill(0));
        let torn = disk.read(SECOND).split_off(last);
        assert_eq!(recover(&disk).unwrap().last_index(), 31);
        assert_eq!(disk.read(&format!("torn-{SECOND}")), torn);
    }
}

#[test]
fn an_unwritten_sector_before_another_record_is_refused() {
    let (pristine, _, [_, middle, _]) = two_segments();
    let boundary = middle.next_multiple_of(512);
    for hole in [middle..boundary, boundary..boundary + 512] {
        let disk = pristine.copy();
        disk.edit(SECOND, |bytes| bytes[hole].fill(0));
        assert_damaged(&disk, &format!("{SECOND}, offset {middle}"), "later ones follow");
    }
}

#[test]
fn a_flipped_bit_is_refused_in_any_byte_of_the_log_or_the_manifest() {
    let (pristine, ..) = two_segments();
    for file in [FIRST, SECOND, "manifest"] {
        for offset in 0..pristine.read(file).len() {
            let _case = Case(format!("offset {offset} of {file}"));
            let disk = pristine.copy();
            disk.edit(file, |bytes| bytes[offset] ^= 1 << (offset % 8));
            assert_damaged(&disk, file, "");
        }
    }
}

#[test]
fn a_segment_that_was_closed_may_not_be_cut_at_all() {
    let (pristine, mut member, [.., last]) = two_segments();
    member.close().unwrap();
    for (file, length) in [(FIRST, 16), (FIRST, 100), (SECOND, last), (SECOND, last + 30)] {
        let disk = pristine.copy();
        disk.edit(file, |bytes| bytes.truncate(length));
        assert_damaged(&disk, file, "the valid records end here");
    }
}

#[test]
fn a_missing_file_is_refused() {
    let (pristine, ..) = two_segments();
    for file in [FIRST, SECOND, "manifest", "snapshot-0000000001"] {
        let disk = pristine.copy();
        disk.remove(&[file]);
        assert_damaged(&disk, file, "missing");
    }
}

#[test]
fn a_segment_under_another_name_is_refused() {
    let (disk, ..) = two_segments();
    disk.put(SECOND, disk.read(FIRST));
    assert_damaged(&disk, SECOND, "another segment's");
}

#[test]
fn a_manifest_older_than_the_log_is_refused() {
    let (disk, mut member, _) = two_segments();
    let old = disk.read("manifest");
    member.write(vec![LogJob::Roll]).unwrap();
    member.append(1);
    disk.put("manifest", old);
    assert_damaged(&disk, "segment-0000000003", "newer than the manifest");
}

#[test]
fn a_manifest_of_a_later_version_is_refused() {
    let (disk, ..) = two_segments();
    disk.edit("manifest", |bytes| {
        bytes.truncate(bytes.len() - 4);
        bytes[7] += 1;
        bytes.extend(manifest::checksum(bytes).to_be_bytes());
    });
    assert_damaged(&disk, "manifest", "a newer Paddock");
}

#[test]
fn an_entry_that_is_no_batch_of_transactions_is_refused() {
    let (disk, mut member, _) = two_segments();
    let entries = vec![member.model.push(b"nonsense".into()).clone()];
    member.write(vec![LogJob::Append { entries, state: PersistentState::default() }]).unwrap();
    assert_damaged(&disk, SECOND, "entry 42 holds a transaction of no known form");
}

#[test]
fn a_segment_that_the_snapshot_covers_is_not_needed() {
    let (disk, member, _) = two_segments();
    member.snapshot(20).unwrap();
    disk.remove(&[FIRST]);
    assert!(member.model.matches(&recover(&disk).unwrap()));
}

#[test]
fn a_bad_snapshot_gives_way_to_an_older_one_if_the_log_reaches_it() {
    let (disk, member, [_, middle, _]) = two_segments();
    member.snapshot(25).unwrap();
    disk.edit("snapshot-0000000025", |bytes| bytes[40] ^= 1);
    let cut = disk.copy();
    let recovered = recover(&disk).unwrap();
    assert!(member.model.matches(&recovered) && recovered.checkpoint.unwrap().index == 1);

    cut.edit(SECOND, |bytes| bytes.truncate(middle));
    assert_damaged(&cut, "snapshot-0000000025", "the log does not reach it");
}

#[test]
fn nothing_stands_in_for_a_snapshot_from_the_leader() {
    let (disk, mut member, _) = two_segments();
    member.model.append(&mut member.rng, 2, 43);
    let job = member.receive(&member.model).unwrap();
    member.write(vec![job]).unwrap();
    disk.edit("snapshot-0000000043", |bytes| bytes.truncate(50));
    assert_damaged(&disk, "snapshot-0000000043", "no valid snapshot");
}
