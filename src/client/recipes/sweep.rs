//! Removes an abandoned node, which would otherwise block its queue for as long as the session
//! lives.

use crate::client::handle::WeakClient;
use crate::client::op::{self, Delete, GetChildren};
use crate::client::{Client, ErrorCode, Event, State, Watcher};
use crate::protocol::path;

/// Returns at once, and keeps trying to delete the children of `parent` whose names begin with
/// `tag` until they are gone, or the session or the client is.
pub fn sweep(client: &Client, parent: &str, tag: &str) {
    Sweep { client: client.downgrade(), parent: parent.to_owned(), tag: tag.to_owned() }.start();
}

#[derive(Clone)]
struct Sweep {
    client: WeakClient,
    parent: String,
    tag: String,
}

impl Sweep {
    fn start(self) {
        self.then(op::SyncPath::new(&self.parent), |sweep, ()| {
            sweep.then(GetChildren::new(&sweep.parent), |sweep, (names, _)| {
                for name in names.iter().filter(|name| name.starts_with(&sweep.tag)) {
                    sweep.then(Delete::new(path::join(&sweep.parent, name)), |_, ()| {});
                }
            });
        });
    }

    fn then<O: op::Operation>(&self, operation: O, next: fn(Self, O::Output)) {
        let (sweep, Some(client)) = (self.clone(), self.client.upgrade()) else { return };
        client.submit_with(operation, move |result| match result {
            Ok(output) => next(sweep, output),
            Err(error) if error.code() == ErrorCode::ConnectionLoss => sweep.start(),
            Err(error) if error.code() == ErrorCode::NotReadOnly => sweep.start_when_writable(),
            Err(_) => {}
        });
    }

    fn start_when_writable(self) {
        let (Some(client), mut sweep) = (self.client.upgrade(), Some(self)) else { return };
        client.watch_state(&Watcher::callback(move |event| {
            if event == Event::State(State::Connected) {
                sweep.take().into_iter().for_each(Self::start);
            }
        }));
    }
}
