//! Deletes the node of a contender that left while disconnected. The node would otherwise block its
//! queue for as long as the session lives. A thread of its own does the work, so that a blocked
//! callback cannot delay a release.

use std::thread;

use log::warn;

use super::{ALREADY_GONE, pause_if_transient, tolerate};
use crate::client::error::Cause;
use crate::client::handle::WeakClient;
use crate::client::op::{Delete, GetChildren, Operation, SyncPath};
use crate::client::{Client, Error, Result};
use crate::protocol::path;

/// Returns at once, and keeps trying to delete the children of `parent` whose names begin with
/// `tag`, until they are gone or the client has ended.
pub fn delete_in_background(client: &Client, parent: String, tag: String) -> Result<()> {
    let (client, path) = (client.downgrade(), parent.clone());
    let work = move || loop {
        match pause_if_transient(tolerate(delete_tagged(&client, &parent, &tag), ALREADY_GONE)) {
            Ok(None) => {}
            Ok(Some(_)) => return,
            Err(error) => return warn!("a node blocks its queue until the session ends: {error}"),
        }
    };
    let thread = thread::Builder::new().name("paddock-cleanup".into()).spawn(work);
    thread.map(drop).map_err(|error| Error::new("delete", &path, error))
}

fn delete_tagged(client: &WeakClient, parent: &str, tag: &str) -> Result<()> {
    // This server may be behind the one that took the create.
    run(client, SyncPath::new(parent))?;
    let (names, _) = run(client, GetChildren::new(parent))?;
    let mut ours = names.iter().filter(|name| name.starts_with(tag));
    ours.try_for_each(|name| run(client, Delete::new(path::join(parent, name))))
}

/// Drops the strong reference before waiting, so that the wait does not keep the session open.
fn run<O: Operation>(client: &WeakClient, operation: O) -> Result<O::Output> {
    let pending = client.upgrade().map(|client| client.submit(operation));
    pending.ok_or_else(|| Error::new("delete", "", Cause::closed()))?.wait()
}
