//! The shell's session, shared by commands, completion and the way out.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::cli::Exit;
use crate::client::op::{AddAuth, Operation};
use crate::client::{self, Client, ErrorCode, Pending, Sasl, Watcher};
use crate::mutex::lock;

/// How soon a waiting command notices Ctrl-C.
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Settings {
    pub hosts: String,
    pub credentials: Vec<AddAuth>,
    pub sasl: Option<Sasl>,
    pub tls: Option<crate::tls::Settings>,
    pub is_read_only: bool,
    pub connect_timeout: Duration,
    pub session_timeout: Duration,
}

impl Settings {
    fn connect(&self) -> Result<Client, Exit> {
        let builder = Client::builder(&self.hosts)
            .allow_read_only(self.is_read_only)
            .connect_timeout(self.connect_timeout)
            .session_timeout(self.session_timeout);
        let builder = self.tls.iter().cloned().fold(builder, client::Builder::tls);
        let builder = self.credentials.iter().cloned().fold(builder, client::Builder::auth);
        let builder = self.sasl.iter().cloned().fold(builder, client::Builder::sasl);
        builder.connect().map_err(|error| match error.code() {
            ErrorCode::ConnectionLoss => {
                let waited = humantime::format_duration(self.connect_timeout);
                Exit::Failed(format!("{error}; gave up after {waited} (--connect-timeout)"))
            }
            _ => error.into(),
        })
    }
}

pub struct Session {
    current: Mutex<(Settings, Client)>,
    /// Hears of every watch and every change of state.
    watcher: Watcher,
    is_interrupted: AtomicBool,
}

impl Session {
    pub fn open(settings: Settings, watcher: Watcher) -> Result<Self, Exit> {
        let client = settings.connect()?;
        client.watch_state(&watcher);
        Ok(Self { current: Mutex::new((settings, client)), watcher, is_interrupted: false.into() })
    }

    /// The old session is closed only once there is a new one.
    pub fn replace(&self, settings: Settings) -> Result<(), Exit> {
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

    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    pub fn set_interrupted(&self, is_interrupted: bool) {
        self.is_interrupted.store(is_interrupted, Ordering::Relaxed);
    }

    pub fn run<O: Operation>(&self, operation: O) -> Result<O::Output, Exit> {
        Ok(self.wait(self.client().submit(operation))??)
    }

    /// The outer error is Ctrl-C.
    pub fn wait<T>(&self, mut pending: Pending<T>) -> Result<client::Result<T>, Exit> {
        while !self.is_interrupted.load(Ordering::Relaxed) {
            match pending.wait_timeout(INTERRUPT_CHECK) {
                Ok(result) => return Ok(result),
                Err(unanswered) => pending = unanswered,
            }
        }
        Err(Exit::Failed("interrupted; requests already made may still take effect".into()))
    }
}
