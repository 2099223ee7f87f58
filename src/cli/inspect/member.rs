//! The commands that only read, on the directory of an ensemble's member.

use log::warn;
use serde_json::json;

use super::output::Output;
use super::source::Source;
use super::{Exit, transaction};
use crate::database::{Txn, ZkDatabase};
use crate::error::Result;
use crate::protocol::Zxid;
use crate::storage::offline::MemberLog;

fn member_log(source: &Source, near: Option<Zxid>) -> Result<MemberLog> {
    MemberLog::read(&source.data_dir, source.log_dir.as_deref(), source.options.rules, near)
}

/// Who the member is, and how far its log reaches.
pub fn print_summary(member_log: &MemberLog, out: &mut Output) {
    let MemberLog { member, cluster, recovered } = member_log;
    let (term, index, zxid) =
        (recovered.last_term(), recovered.last_index(), member_log.last_zxid());
    let (commit, is_catching_up) = (recovered.state.hard.commit, recovered.state.is_catching_up);
    let note = if is_catching_up { ", still catching up" } else { "" };
    let text = format!(
        "Member {member} of cluster {cluster:#x}{note}\n\
         Last entry: term {term}, index {index}, zxid {zxid}\n\
         Known to be committed: up to index {commit}"
    );
    let fields = json!({
        "type": "member",
        "id": member,
        "cluster": format!("{cluster:#x}"),
        "last_term": term,
        "last_index": index,
        "last_zxid": zxid.to_string(),
        "commit_index": commit,
        "catching_up": is_catching_up,
    });
    out.print(|| text, || fields);
}

pub fn verify(source: &Source, out: &mut Output) -> Result {
    print_summary(&member_log(source, None)?, out);
    out.print(|| "\nThe member would start.", || json!({ "type": "verdict", "starts": true }));
    Ok(())
}

/// The database exactly as it was after `zxid`, or at the end of the log.
pub fn database(source: &Source, zxid: Option<Zxid>) -> Result<ZkDatabase, Exit> {
    let member_log = member_log(source, zxid)?;
    let until = zxid.unwrap_or(Zxid(i64::MAX));
    warn_of_tail(&member_log, until);
    let database = member_log.into_database(until);
    let reached = database.last_applied();
    let why = match zxid {
        Some(zxid) if zxid < reached => format!("the oldest snapshot is at {reached}"),
        Some(zxid) if zxid > reached => format!("the last transaction before it is {reached}"),
        _ => return Ok(database),
    };
    Err(Exit::Failed(format!("the files do not cover zxid {until}: {why}")))
}

pub fn log(
    source: &Source,
    from: Zxid,
    mut admits: impl FnMut(&Txn) -> bool,
    in_full: bool,
    out: &mut Output,
) -> Result<(), Exit> {
    let member_log = member_log(source, Some(Zxid(from.0.saturating_sub(1))))?;
    let (commit, mut last) = (member_log.recovered.state.hard.commit, Zxid(i64::MIN));
    member_log.visit_txns(|entry, txn| {
        if out.is_open() && admits(txn) {
            let (term, index) = (entry.term, entry.index);
            let place =
                || json!({ "term": term, "index": index, "known_committed": index <= commit });
            transaction::print(txn, in_full, place, out);
            last = txn.header.zxid;
        }
    });
    warn_of_tail(&member_log, last);
    Ok(())
}

fn warn_of_tail(member_log: &MemberLog, until: Zxid) {
    let mut first = None;
    member_log.visit_txns(|entry, txn| {
        if entry.index > member_log.recovered.state.hard.commit {
            first.get_or_insert(txn.header.zxid);
        }
    });
    if let Some(first) = first.filter(|&first| first <= until) {
        warn!("this member does not know whether the writes from zxid {first} on were committed");
    }
}
