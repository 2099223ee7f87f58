//! The thread that looks for a server's renewed certificates, so that the poll thread reads no file.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Context;
use crate::error::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends the thread.
pub struct Renewer(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Renewer {
    pub fn start(context: Context) -> Result<Self> {
        let (alive, dropped) = mpsc::channel();
        let thread = thread::Builder::new().name("paddock-tls".into()).spawn(move || {
            while dropped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                context.renew();
            }
        });
        Ok(Self(Some((alive, thread.map_err(Error::System)?))))
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            _ = thread.join();
        }
    }
}
