//! The shell's current session, shared by the commands, completion and the signal handler.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::failure::{Failure, Result};
use super::options::Settings;
use crate::client::op::Operation;
use crate::client::{self, Client, Pending, Watcher};
use crate::mutex::lock;

/// How soon a waiting command notices Ctrl-C.
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);

pub struct Session {
    current: Mutex<(Settings, Client)>,
    /// Receives the events of every watch, and every change of state.
    pub watcher: Watcher,
    is_interrupted: AtomicBool,
}

impl Session {
    pub fn open(settings: Settings, watcher: Watcher) -> client::Result<Self> {
        let client = settings.connect()?;
        client.watch_state(&watcher);
        Ok(Self { current: Mutex::new((settings, client)), watcher, is_interrupted: false.into() })
    }

    /// Opens a new session. If that fails, the old one stays.
    pub fn replace(&self, settings: Settings) -> Result {
        let client = settings.connect()?;
        let (_, old) = mem::replace(&mut *lock(&self.current), (settings, client.clone()));
        old.close();
        client.watch_state(&self.watcher);
        Ok(())
    }

    pub fn settings(&self) -> Settings {
        lock(&self.current).0.clone()
    }

    pub fn client(&self) -> Client {
        lock(&self.current).1.clone()
    }

    pub fn set_interrupted(&self, is_interrupted: bool) {
        self.is_interrupted.store(is_interrupted, Ordering::Relaxed);
    }

    pub fn run<O: Operation>(&self, operation: O) -> Result<O::Output> {
        self.wait(self.client().submit(operation))
    }

    /// Waits for a request's result, or until Ctrl-C is pressed.
    pub fn wait<T>(&self, mut pending: Pending<T>) -> Result<T> {
        while !self.is_interrupted.load(Ordering::Relaxed) {
            match pending.wait_timeout(INTERRUPT_CHECK) {
                Ok(result) => return Ok(result?),
                Err(unanswered) => pending = unanswered,
            }
        }
        Err(Failure::Other("interrupted; requests already made may still take effect".into()))
    }
}
