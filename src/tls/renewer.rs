//! Looks for a server's renewed certificates, on a thread of its own so that the poll thread reads
//! no file.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use super::Context;

const INTERVAL: Duration = Duration::from_secs(1);

/// Has the context of every port with TLS.
pub struct Renewer(pub Vec<Context>);

impl Renewer {
    /// Runs until the other end of `stop` is dropped.
    pub fn run(self, stop: &Receiver<()>) {
        while stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            self.0.iter().for_each(Context::renew);
        }
    }
}
