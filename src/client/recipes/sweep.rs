//! Removes an abandoned node, which would otherwise block its queue for as long as the session
//! lives. It has a thread of its own, so that no blocked callback can hold up a release.

use std::thread;

use log::warn;

use super::unless_passing;
use crate::client::error::Cause;
use crate::client::handle::WeakClient;
use crate::client::op::{Delete, GetChildren, Operation, SyncPath};
use crate::client::{Client, Error, ErrorCode, Result};
use crate::protocol::path;

/// Returns at once, and keeps trying to delete the children of `parent` whose names begin with
/// `tag` until they are gone, or the session or the client is.
pub fn sweep(client: &Client, parent: &str, tag: &str) -> Result<()> {
    let sweep = Sweep { client: client.downgrade(), parent: parent.into(), tag: tag.into() };
    let thread = thread::Builder::new().name("paddock-sweep".into()).spawn(move || sweep.finish());
    thread.map(drop).map_err(|error| Error::new("delete", parent, error))
}

struct Sweep {
    client: WeakClient,
    parent: String,
    tag: String,
}

impl Sweep {
    fn finish(self) {
        let outcome = std::iter::repeat_with(|| unless_passing(self.attempt()));
        if let Some(Err(error)) = outcome.filter_map(Result::transpose).next()
            && !matches!(error.code(), ErrorCode::NoNode | ErrorCode::SessionExpired)
        {
            warn!("a node stays in its queue until the session ends: {error}");
        }
    }

    fn attempt(&self) -> Result<()> {
        // This server may be behind the one that took the create.
        self.run(SyncPath::new(&self.parent))?;
        let (names, _) = self.run(GetChildren::new(&self.parent))?;
        let mut ours = names.iter().filter(|name| name.starts_with(&self.tag));
        ours.try_for_each(|name| self.run(Delete::new(path::join(&self.parent, name))))
    }

    /// Lets go of the client before waiting, so as not to keep its session open.
    fn run<O: Operation>(&self, operation: O) -> Result<O::Output> {
        let pending = self.client.upgrade().map(|client| client.submit(operation));
        pending.ok_or_else(|| Error::new("delete", &self.parent, Cause::closed()))?.wait()
    }
}
