//! Rebuilds the database from a directory, which it only reads.
//!
//! The rule is that no acknowledged write may be missing. docs/storage.md lists each kind of damage
//! and the response, and the tests follow that table.

use std::io;

use log::warn;

use super::directory::log_holding;
use super::log_reader::{LogReader, Tail, record_bytes};
use super::misnamed::refuse_misnamed;
use super::{DataDirectory, DataFile, FileKind};
use crate::database::{DataTree, Effects, Txn, ZkDatabase};
use crate::error::{Error, FileContext, Result};
use crate::protocol::{Malformed, Reader, Zxid};
use crate::storage::files::read_ahead::{Pieces, is_for_want_of_a_thread, read_ahead};
use crate::storage::snapshot::reader::load_snapshot;
use crate::storage::{Options, Secret, SnapshotSchedule};

pub struct Recovery<'a> {
    directory: &'a DataDirectory,
    options: Options,
    /// Nothing after this is loaded or looked at.
    until: Zxid,
    /// As far as the files could be trusted.
    pub database: ZkDatabase,
    pub snapshot: Option<DataFile>,
    /// The last zxid that may show in `snapshot`.
    pub snapshot_reaches: Zxid,
    snapshot_may_be_paddocks: bool,
    /// Those newer than `snapshot`, newest first.
    pub bad_snapshots: Vec<(DataFile, io::Error)>,
    /// The logs that were read without damage.
    pub logs: Vec<LogEnd>,
    pub replayed_txns: u64,
    pub schedule: SnapshotSchedule,
    /// Why serving `database` would lose writes.
    pub damage: Option<Error>,
    /// Whether `damage` is only that there is no log, which may never have been written.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    pub may_never_have_logged: bool,
}

/// Where the whole records of a log stop.
pub struct LogEnd {
    pub file: DataFile,
    pub whole_bytes: u64,
    /// What a crash left after them, if it is to be dropped.
    pub torn_tail: Vec<u8>,
    pub is_last: bool,
}

/// Where replay stands.
struct Place<'a> {
    file: &'a DataFile,
    offset: u64,
    /// The zxid of the snapshot.
    start: Zxid,
}

impl<'a> Recovery<'a> {
    /// Fails only if the files cannot be read or found. What is wrong with them is left in `damage`.
    pub fn run(
        directory: &'a DataDirectory,
        options: Options,
        until: Option<Zxid>,
    ) -> Result<Self> {
        directory.check_placement()?;
        let mut recovery = Self {
            directory,
            options,
            until: until.unwrap_or(Zxid(i64::MAX)),
            database: ZkDatabase::new(options.rules),
            snapshot: None,
            snapshot_reaches: Zxid(0),
            snapshot_may_be_paddocks: false,
            bad_snapshots: Vec::new(),
            logs: Vec::new(),
            replayed_txns: 0,
            schedule: SnapshotSchedule::after_snapshot(0),
            damage: None,
            may_never_have_logged: false,
        };
        match recovery.load_and_replay() {
            Err(damage @ Error::Damaged { .. }) => recovery.damage = Some(damage),
            outcome => outcome?,
        }
        let is_empty = recovery.database.last_applied() == Zxid(0) && recovery.damage.is_none();
        if is_empty && until.is_none() {
            refuse_misnamed(directory, options.rules)?;
        }
        Ok(recovery)
    }

    fn load_and_replay(&mut self) -> Result {
        let snapshots = self.directory.list(FileKind::Snapshot)?;
        let logs = self.directory.list(FileKind::Log)?;
        let snapshot_count = snapshots.len();
        self.load_newest_snapshot(snapshots)?;
        self.check_starting_point(&logs)?;

        let start = self.database.last_applied();
        let needed = &logs[log_holding(&logs, start.next())..];
        for (index, log) in needed.iter().enumerate() {
            if self.is_done() {
                break;
            }
            self.replay(log, needed.get(index + 1), start)?;
        }
        if self.is_done() {
            return Ok(());
        }
        self.check_nothing_lies_ahead()?;
        if logs.is_empty() { self.account_for_missing_section_logs(snapshot_count) } else { Ok(()) }
    }

    /// Without any log, the likely cause is a `dataLogDir` that is not set or not mounted, since
    /// a directory that Paddock has served keeps a log. These are the exceptions.
    fn account_for_missing_section_logs(&mut self, snapshot_count: usize) -> Result {
        let (directory, Some(file)) = (self.directory, &self.snapshot) else { return Ok(()) };
        if directory.newest_own_log().is_none() {
            // Paddock 0.1 left no log if it was stopped before any write.
            if directory.is_as_closed_at(file) {
                return Ok(());
            }
            // A single ZooKeeper replaces the snapshot as it starts, and a member writes its epoch.
            let is_untouched = self.snapshot_may_be_paddocks && !directory.has_epoch_files()?;
            let is_own = directory.is_own(file);
            // A server begins with snapshot.0, and keeps three when it purges.
            let is_alone = snapshot_count == 1 && file.zxid > Zxid(0);
            // An export is Paddock's own, but unlike a hand-back it comes without the secret.
            if is_untouched && is_alone && !(is_own && Secret::load(directory)?.is_some()) {
                self.database.mark_as_backup();
                return Ok(());
            }
            if is_untouched && is_own {
                return Ok(());
            }
            self.may_never_have_logged = true;
        }
        let logs = self.directory.folder(FileKind::Log).path().display();
        let remedy = format!(
            "Starting would lose any writes after zxid {}. Set dataLogDir as it was, and check \
             that its disk is mounted. If there never was a log, run `paddock inspect repair {}`.",
            file.zxid,
            self.directory.inspect_flags(),
        );
        let problem = format!("there is a snapshot but no log in {logs}");
        Err(Error::Damaged { path: self.directory.path_of(file), offset: 0, problem, remedy })
    }

    fn is_done(&self) -> bool {
        self.database.last_applied() >= self.until
    }

    fn load_newest_snapshot(&mut self, snapshots: Vec<DataFile>) -> Result {
        for file in snapshots.into_iter().rev().filter(|file| file.zxid <= self.until) {
            match load_snapshot(&file, self.directory.open(&file)?, self.options.rules) {
                Ok(snapshot) if snapshot.reaches > self.until => {}
                Ok(snapshot) => {
                    (self.database, self.snapshot_reaches) = (snapshot.database, snapshot.reaches);
                    self.schedule = SnapshotSchedule::after_snapshot(snapshot.bytes);
                    self.snapshot_may_be_paddocks = snapshot.may_be_paddocks;
                    self.snapshot = Some(file);
                    break;
                }
                Err(error) if is_for_want_of_a_thread(&error) => return Err(Error::System(error)),
                Err(problem) => self.bad_snapshots.push((file, problem)),
            }
        }
        Ok(())
    }

    /// Without a snapshot, replay starts from an empty tree, and that needs a reason.
    fn check_starting_point(&self, logs: &[DataFile]) -> Result {
        let began_empty = self.bad_snapshots.last().is_some_and(|(file, _)| file.zxid == Zxid(0));
        if self.snapshot.is_some() || began_empty || self.options.trust_empty_snapshot {
            return Ok(());
        }
        let (file, problem) = match (self.bad_snapshots.first(), logs.first()) {
            (Some((file, why)), _) => {
                (file, format!("no snapshot is valid, and of this one: {why}"))
            }
            (None, Some(log)) => (log, "there are logs but no snapshot".into()),
            (None, None) => return Ok(()),
        };
        let remedy = "Restore a snapshot. If the logs hold the whole history, as after ZooKeeper \
                      3.4, start once with -Dzookeeper.snapshot.trust.empty=true.";
        let path = self.directory.path_of(file);
        Err(Error::Damaged { path, offset: 0, problem, remedy: remedy.into() })
    }

    /// `start` is the zxid of the snapshot.
    fn replay(&mut self, file: &DataFile, next_file: Option<&DataFile>, start: Zxid) -> Result {
        let directory = self.directory;
        let path = || directory.path_of(file);
        if file.zxid > self.database.last_applied() {
            self.check_follows(file.zxid, file, 0)?;
        }
        let mut reader = LogReader::new(directory.open(file)?).during("read", path)?;
        let (whole_bytes, torn_tail) = loop {
            self.apply_whole_records(&mut reader, file, start)?;
            if self.is_done() {
                return Ok(());
            }
            let last = self.database.last_applied();
            let max_bytes = Tail::max_torn_bytes(self.options.rules.max_txn_bytes);
            let tail = reader.into_tail(max_bytes).during("read", path)?;
            let Err(problem) = self.check_tail(&tail, next_file) else {
                break (tail.offset, tail.bytes);
            };
            let survivor = tail.records_after(Zxid(0)).next();
            let survivor = survivor.filter(|record| last == start && record.zxid <= start.next());
            let is_superseded = next_file.is_some_and(|next| next.zxid <= last.next());
            if survivor.is_none() && !is_superseded {
                return Err(self.damaged(file, tail.offset, problem.into()));
            }
            warn!("{}, offset {}: {problem}, but nothing is lost", path().display(), tail.offset);
            // ZooKeeper would stop here, until a newer snapshot spares it this log.
            self.schedule.want_soon();
            match survivor.filter(|_| !is_superseded) {
                Some(record) => {
                    let offset = tail.offset + record.start as u64;
                    reader =
                        LogReader::resume(directory.open(file)?, offset).during("read", path)?;
                }
                None => return Ok(()),
            }
        };
        let is_last = next_file.is_none();
        self.logs.push(LogEnd { file: file.clone(), whole_bytes, torn_tail, is_last });
        Ok(())
    }

    fn apply_whole_records(
        &mut self,
        reader: &mut LogReader<impl io::Read + Send>,
        file: &DataFile,
        start: Zxid,
    ) -> Result {
        let (directory, offset) = (self.directory, reader.offset());
        let (path, mut place) = (|| directory.path_of(file), Place { file, offset, start });
        let apply_all = |mut pieces: Pieces| {
            while !self.is_done()
                && let Some(piece) = pieces.next().during("read", path)?
            {
                self.apply_piece(&piece, &mut place)?;
            }
            Ok(())
        };
        read_ahead(|| reader.next_txns(), apply_all).during("read", path)?
    }

    fn apply_piece(&mut self, piece: &[u8], place: &mut Place) -> Result {
        let (txns, mut effects) =
            (Vec::from_iter(Reader::new(piece).items::<&[u8]>()), Effects::default());
        for txns in txns.chunks(DataTree::PREFETCH_PATHS) {
            self.database.tree().prefetch(txns.iter().filter_map(|txn| Txn::peek_path(txn)));
            for txn in txns {
                self.apply(txn, place, &mut effects)?;
                place.offset += record_bytes(txn.len()) as u64;
            }
        }
        Ok(())
    }

    /// Skips a transaction that the snapshot has, or that comes after `until`.
    #[inline]
    fn apply(&mut self, bytes: &[u8], place: &Place, effects: &mut Effects) -> Result {
        let Place { file, offset, start } = *place;
        if self.is_done() {
            return Ok(());
        }
        let txn: Txn = Reader::new(bytes).get().map_err(|Malformed| {
            self.damaged(file, offset, "a transaction is of no known form".into())
        })?;
        let zxid = txn.header.zxid;
        // ZooKeeper logs an undecodable request as an error, under the zxid before it.
        if zxid <= start || (zxid == self.database.last_applied() && txn.is_error()) {
            return Ok(());
        }
        self.check_follows(zxid, file, offset)?;
        if zxid > self.until {
            // It falls between two epochs, so the state is already the one asked for.
            self.until = self.database.last_applied();
            return Ok(());
        }
        // A create finds no parent only where a fuzzy snapshot has missed that parent.
        if self.snapshot.is_none() && self.database.is_orphaned(&txn) {
            let problem = "a node's parent was never created, so earlier logs are missing";
            return Err(self.damaged(file, offset, problem.into()));
        }
        self.database.apply(&txn, effects);
        self.schedule.count_replayed(bytes.len());
        self.replayed_txns += 1;
        Ok(())
    }

    /// ZooKeeper does not mend a torn tail, so one may also end a log that the next carries on from,
    /// or the last log of an epoch.
    fn check_tail(&self, tail: &Tail, next_file: Option<&DataFile>) -> Result<(), &'static str> {
        let last = self.database.last_applied();
        tail.check_torn(last, self.options.rules.max_txn_bytes)?;
        let may_follow =
            |next: &DataFile| next.zxid <= last.next() || epoch(next.zxid) > epoch(last);
        let survivor = tail.records_after(Zxid(0)).next();
        let is_torn = match next_file {
            _ if tail.bytes.is_empty() => true,
            Some(next) => may_follow(next) && survivor.is_none(),
            // Otherwise the broken record is older than the snapshot.
            None => survivor.is_none_or(|record| record.zxid > last.next()),
        };
        if is_torn { Ok(()) } else { Err("a record is broken, and later ones follow") }
    }

    #[inline]
    fn check_follows(&self, zxid: Zxid, file: &DataFile, offset: u64) -> Result {
        let last = self.database.last_applied();
        if zxid == last.next() {
            return Ok(());
        }
        if epoch(zxid) > epoch(last) && counter(zxid) == 1 {
            return self.check_no_snapshot_shows_more(zxid);
        }
        let cause = if zxid > last { "a log is missing or cut" } else { "two logs disagree" };
        Err(self.damaged(file, offset, format!("zxid {zxid} comes after {last}, so {cause}")))
    }

    /// Fails if a snapshot knows of a zxid between ours and `before`. A member that was sent a
    /// snapshot has writes that are in no log.
    fn check_no_snapshot_shows_more(&self, before: Zxid) -> Result {
        let (last, reaches) = (self.database.last_applied(), self.snapshot_reaches);
        let is_skipped = |zxid: Zxid| last < zxid && zxid < before;
        if let Some((file, why)) = self.bad_snapshots.iter().find(|(file, _)| is_skipped(file.zxid))
        {
            return Err(self.damaged(file, 0, format!("{why}, and the logs stop at zxid {last}")));
        }
        // A new epoch's number is no transaction.
        match self.snapshot.as_ref().filter(|_| is_skipped(reaches) && counter(reaches) != 0) {
            Some(file) => {
                let problem =
                    format!("it shows writes up to zxid {reaches}, and the logs stop at {last}");
                Err(self.damaged(file, 0, problem))
            }
            None => Ok(()),
        }
    }

    /// Logs that are missing from the end leave no gap, but other files may show that they were.
    fn check_nothing_lies_ahead(&self) -> Result {
        self.check_no_snapshot_shows_more(Zxid(i64::MAX))?;
        let last = self.database.last_applied();
        let unread = |own: &DataFile| own.zxid > last && self.logs.iter().all(|it| it.file != *own);
        let missing = self.directory.newest_own_log().filter(unread);
        let (file, offset, problem) = match (missing, self.directory.closed_at()) {
            (Some(file), _) => (file, 0, "is missing or in another dataLogDir".into()),
            (None, Some(closed_at)) if closed_at > last => {
                let (file, offset) = match self.logs.last() {
                    Some(end) => (end.file.clone(), end.whole_bytes),
                    None => (DataFile::new(FileKind::Log, last.next()), 0),
                };
                (file, offset, format!("reached zxid {closed_at} when Paddock last stopped"))
            }
            _ => return Ok(()),
        };
        let problem = format!(
            "this log {problem}, and the logs stop at zxid {last} (if you emptied the directory or \
             restored a backup on purpose, delete paddock.files)"
        );
        Err(self.damaged(&file, offset, problem))
    }

    #[cold]
    fn damaged(&self, file: &DataFile, offset: u64, problem: String) -> Error {
        let remedy = format!(
            "Starting would lose writes after zxid {}. Restore the files from a backup or another \
             member, or run `paddock inspect repair {}` to see and accept the loss.",
            self.database.last_applied(),
            self.directory.inspect_flags(),
        );
        Error::Damaged { path: self.directory.path_of(file), offset, problem, remedy }
    }
}

/// In an ensemble each leader numbers its transactions from 1, under an epoch of its own.
pub fn epoch(zxid: Zxid) -> i64 {
    zxid.0 >> 32
}

fn counter(zxid: Zxid) -> u32 {
    zxid.0 as u32
}
