//! The client's logic, after ZooKeeper's `ClientCnxn`. It touches no socket and no clock.
//!
//! Commands, frames and the time come in through `handle_*`. Bytes leave through
//! [`Session::output`] and wishes through [`Session::next_action`]. Results and events go straight
//! to the channels that callers supplied.

mod call;
mod link;
mod login;
mod requests;
mod sent;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::warn;

pub use call::{Call, Effect, Reply};
pub use watches::Watch;

use super::callbacks::Callbacks;
use super::error::Cause;
use super::hosts::{Chroot, Host, Rotation};
use super::op::AddAuth;
use super::status::{Status, StatusCell};
use super::watcher::Listener;
use super::{Builder, ErrorCode, Event, Sasl, SessionKey, State};
use crate::protocol::Zxid;
use link::Link;
use login::Login;
use sent::Sent;
use watches::{Watches, distinct};

pub enum Command {
    Call(Call),
    WatchState(Listener),
    SetHosts(Vec<Host>),
    Close,
    Detach,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect, and then send the output. A failure is reported to `handle_failure`.
    Dial(Host),
    /// Drop the connection or the attempt.
    HangUp,
    /// Ask whether it takes writes, and if so say so to `handle_writable_host`.
    Probe(Host),
}

pub struct Session {
    allow_read_only: bool,
    restore_watches: bool,
    requested_timeout: Duration,
    chroot: Chroot,
    rotation: Rotation,

    state: State,
    status: Arc<StatusCell>,
    link: Link,
    /// `None` until a server that takes writes has opened it.
    key: Option<SessionKey>,
    /// As last granted.
    timeout: Duration,
    last_zxid: Zxid,
    /// When a server last showed that it hears us.
    last_heard: Instant,
    credentials: Vec<AddAuth>,
    sasl: Option<Sasl>,
    /// Under way on the link that is being dialled.
    login: Option<Login>,
    watches: Watches,
    state_listeners: Vec<Listener>,
    /// Its close is sent, and the client ends with the reply or the connection.
    is_closing: bool,

    /// Waiting for a connection.
    unsent: VecDeque<Call>,
    sent: Sent,
    /// Credentials are answered out of turn, so they queue apart.
    sent_credentials: VecDeque<Call>,
    /// When each frame that is still to be answered was sent.
    unanswered: VecDeque<Instant>,
    last_xid: i32,
    /// For the connection being dialled or in use.
    pub output: Vec<u8>,
    actions: VecDeque<Action>,
}

impl Session {
    pub fn new(
        settings: &Builder,
        rotation: Rotation,
        chroot: Chroot,
        callbacks: &Callbacks,
        now: Instant,
    ) -> Self {
        let (state, timeout) = (State::Connecting, settings.session_timeout);
        let session = settings.session.clone();
        let (trusted_until, vouched_until) = (now, now);
        let status = Status {
            state,
            session,
            timeout,
            trusted_until,
            vouched_until,
            last_failure: None,
            refusal: None,
        };
        let listen = |watcher: &super::Watcher| Listener::new(watcher.clone(), callbacks);
        Self {
            allow_read_only: settings.allow_read_only,
            restore_watches: settings.restore_watches,
            requested_timeout: timeout,
            chroot,
            rotation,
            state,
            status: Arc::new(StatusCell::new(status)),
            link: Link::Down { retry_at: now, preferred: None },
            key: settings.session.clone(),
            timeout,
            last_zxid: Zxid(0),
            last_heard: now,
            credentials: settings.credentials.clone(),
            sasl: settings.sasl.clone(),
            login: None,
            watches: Watches::default(),
            state_listeners: settings.state_watchers.iter().map(listen).collect(),
            is_closing: false,
            unsent: VecDeque::new(),
            sent: Sent::default(),
            sent_credentials: VecDeque::new(),
            unanswered: VecDeque::new(),
            last_xid: 0,
            output: Vec::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn status(&self) -> &Arc<StatusCell> {
        &self.status
    }

    /// Whether the client's owner is done with it. After any other end it goes on refusing calls.
    pub fn is_closed(&self) -> bool {
        self.is_closing && self.state.is_final()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Call(call) => self.submit(call, now),
            Command::WatchState(listener) => {
                listener.deliver(Event::State(self.state));
                self.state_listeners.extend((!self.state.is_final()).then_some(listener));
            }
            Command::SetHosts(hosts) => self.replace_hosts(hosts, now),
            Command::Close if self.is_closing => {}
            Command::Close if matches!(self.link, Link::Up { .. }) => self.request_close(now),
            Command::Close | Command::Detach => {
                self.is_closing = true;
                self.end(State::Closed);
            }
        }
    }

    /// The status changes first, so that whoever hears of a change or a failure can see its cause.
    fn set_state(&mut self, state: State) {
        if self.state != state {
            self.state = state;
            self.status.set_state(state);
            let listeners = self.state_listeners.iter().chain(self.watches.listeners());
            distinct(listeners).for_each(|listener| listener.deliver(Event::State(state)));
        }
    }

    fn end_refused(&mut self, why: String) {
        warn!("{why}");
        self.status.lock().refusal = Some(Cause::explained(ErrorCode::AuthFailed, why));
        self.end(State::AuthFailed);
    }

    /// Does nothing to a session that has ended.
    fn end(&mut self, state: State) {
        if let Some(cause) = state.end().filter(|_| !self.state.is_final()) {
            let cause = self.status.lock().refusal.clone().unwrap_or(cause);
            self.hang_up(Link::Ended);
            self.set_state(state);
            self.fail_all(&cause);
            (self.watches, self.state_listeners) = Default::default();
        }
    }
}
