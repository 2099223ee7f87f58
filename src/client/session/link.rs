//! Finding a server, keeping in touch with it, and giving up on it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use log::{debug, info, warn};

use super::{Action, Session, Watches};
use crate::client::error::Cause;
use crate::client::hosts::Host;
use crate::client::{ErrorCode, SessionKey, State};
use crate::protocol::{
    ConnectRequest, ConnectResponse, Malformed, Password, Put, Read, Reader, Request, SessionId,
    xid,
};

const MAX_PING_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_PROBE_DELAY: Duration = Duration::from_millis(100);
const MAX_PROBE_DELAY: Duration = Duration::from_secs(60);

pub enum Link {
    Down {
        retry_at: Instant,
        preferred: Option<Host>,
    },
    /// From the lookup of its name to the reply to the handshake.
    Dialling {
        host: Host,
        give_up_at: Instant,
    },
    Up {
        host: Host,
        last_sent: Instant,
        search: Option<Search>,
    },
    Ended,
}

/// The search for a server that takes writes, while this one does not.
pub struct Search {
    probe_at: Instant,
    delay: Duration,
}

impl Session {
    /// When `handle_time` next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let (next, other) = match &self.link {
            Link::Down { retry_at: at, .. } | Link::Dialling { give_up_at: at, .. } => {
                (*at, self.expires_at())
            }
            Link::Up { last_sent, search, .. } => (
                self.silence_limit().min(*last_sent + self.ping_interval()),
                search.as_ref().map(|search| search.probe_at),
            ),
            Link::Ended => return None,
        };
        Some(other.map_or(next, |other| other.min(next)))
    }

    /// A third of the timeout is left in which to reach another server.
    fn silence_limit(&self) -> Instant {
        self.last_heard + self.timeout * 2 / 3
    }

    /// By then the servers have expired the session, or are themselves out of action.
    fn expires_at(&self) -> Option<Instant> {
        self.key.as_ref().map(|_| self.last_heard + self.timeout * 4 / 3)
    }

    fn ping_interval(&self) -> Duration {
        MAX_PING_INTERVAL.min(self.timeout / 3)
    }

    pub fn handle_time(&mut self, now: Instant) {
        match self.link {
            Link::Up { .. } if now >= self.silence_limit() => {
                self.handle_failure("it has stopped answering", now);
            }
            Link::Up { last_sent, .. } => {
                if now >= last_sent + self.ping_interval() {
                    self.send((xid::PING, Request::Read(Read::Ping)), now);
                    // The client is idle, so the room that a burst took can go.
                    self.sent.shrink_to_fit();
                    self.unanswered.shrink_to_fit();
                }
                self.probe_if_due(now);
            }
            Link::Ended => {}
            _ if self.expires_at().is_some_and(|at| now >= at) => {
                warn!("the session has expired: no server has been heard for too long");
                self.end(State::Expired);
            }
            Link::Dialling { give_up_at, .. } if now >= give_up_at => {
                self.handle_failure("timed out", now);
            }
            Link::Down { retry_at, ref mut preferred } if now >= retry_at => {
                let host = preferred.take().unwrap_or_else(|| self.rotation.next());
                self.dial(host, now);
            }
            Link::Dialling { .. } | Link::Down { .. } => {}
        }
    }

    fn dial(&mut self, host: Host, now: Instant) {
        let (session, password) = match &self.key {
            Some(key) => (key.id, key.password.as_slice()),
            None => (SessionId::NONE, &Password::default()[..]),
        };
        self.output.put_frame(ConnectRequest {
            last_zxid_seen: self.last_zxid,
            timeout_ms: self.requested_timeout.as_millis() as i32,
            session,
            password,
            read_only: Some(self.allow_read_only),
        });
        self.unanswered.push_back(now);
        let give_up_at = now + self.timeout / self.rotation.hosts().len() as u32;
        self.actions.push_back(Action::Dial(host.clone()));
        self.link = Link::Dialling { host, give_up_at };
    }

    pub fn handle_frame(&mut self, frame: &[u8], now: Instant) {
        let outcome = match &self.link {
            Link::Dialling { host, .. } => match self.login.take() {
                Some(login) => self.handle_login_reply(login, frame, now),
                None => self.handle_welcome(host.clone(), frame, now),
            },
            Link::Up { .. } => self.handle_reply(frame, now),
            Link::Down { .. } | Link::Ended => Ok(()),
        };
        if let Err(Malformed) = outcome {
            self.handle_failure("its reply makes no sense", now);
        }
    }

    /// Part of a long frame has come, which on a slow link may be all that comes for a while.
    pub fn handle_progress(&mut self, now: Instant) {
        if let Link::Up { .. } = self.link {
            self.note_heard(now);
        }
    }

    fn note_heard(&mut self, now: Instant) {
        if self.last_heard != now {
            self.last_heard = now;
            self.status.lock().trusted_until = self.silence_limit();
        }
    }

    /// A server reads in order, so its nth reply shows that the session was alive when the nth
    /// frame was sent. It shows no more, however late it comes.
    pub(super) fn note_answer(&mut self, now: Instant) {
        self.note_heard(now);
        if let Some(sent) = self.unanswered.pop_front() {
            self.status.lock().vouched_until = sent + self.timeout * 5 / 6;
        }
    }

    fn handle_welcome(&mut self, host: Host, frame: &[u8], now: Instant) -> Result<(), Malformed> {
        let ConnectResponse { timeout_ms, session, password, read_only } =
            Reader::new(frame).get()?;
        let is_read_only = read_only == Some(true);
        let is_other_session = self.key.as_ref().is_some_and(|key| key.id != session);
        if timeout_ms <= 0 && self.key.is_some() {
            warn!("{host} says that the session has expired");
            self.end(State::Expired);
            return Ok(());
        }
        if timeout_ms <= 0 || is_other_session || (is_read_only && !self.allow_read_only) {
            return Err(Malformed);
        }
        info!("connected to {host} with session {session}");
        let key = SessionKey { id: session, password: password.to_vec() };
        if !is_read_only {
            self.key = Some(key.clone());
        }
        (self.timeout, self.last_heard) = (Duration::from_millis(timeout_ms as u64), now);
        let mut status = self.status.lock();
        (status.session, status.timeout) = (Some(key), self.timeout);
        status.trusted_until = self.silence_limit();
        drop(status);
        self.note_answer(now);
        self.log_in(host, is_read_only, now);
        Ok(())
    }

    pub(super) fn begin_service(&mut self, host: Host, is_read_only: bool, now: Instant) {
        let search = Search { probe_at: now + FIRST_PROBE_DELAY, delay: FIRST_PROBE_DELAY };
        self.link = Link::Up { host, last_sent: now, search: is_read_only.then_some(search) };
        self.rotation.note_success();
        self.set_state(if is_read_only { State::ReadOnly } else { State::Connected });
        self.restore_and_send(now);
    }

    /// The connection, or the attempt at one, has failed.
    pub fn handle_failure(&mut self, why: impl Display, now: Instant) {
        let (Link::Dialling { host, .. } | Link::Up { host, .. }) = &self.link else { return };
        let why = format!("{host}: {why}");
        if let Link::Dialling { .. } = self.link {
            debug!("cannot connect to {why}");
            self.rotation.note_failure();
        } else if !self.is_closing {
            warn!("lost the connection to {why}");
        }
        let retry_at = now + self.rotation.backoff();
        self.leave(Link::Down { retry_at, preferred: None }, why);
    }

    fn leave(&mut self, next: Link, why: String) {
        self.hang_up(next);
        let cause = Cause::explained(ErrorCode::ConnectionLoss, &why);
        if self.is_closing {
            // The close is among them, and ends the client.
            return self.fail_all(&cause);
        }
        self.status.lock().last_failure = Some(why);
        self.set_state(State::Connecting);
        // Within a round of attempts nothing has been sent, and the next host may answer.
        if self.rotation.is_between_rounds() {
            self.fail_all(&cause);
        }
        if !self.restore_watches {
            self.watches = Watches::default();
        }
    }

    pub(super) fn hang_up(&mut self, next: Link) {
        (self.link, self.login) = (next, None);
        self.output.clear();
        self.unanswered.clear();
        self.actions.push_back(Action::HangUp);
    }

    pub(super) fn replace_hosts(&mut self, hosts: Vec<Host>, now: Instant) {
        self.rotation.replace(hosts);
        let next = Link::Down { retry_at: now, preferred: None };
        match &self.link {
            Link::Dialling { host, .. } | Link::Up { host, .. }
                if self.rotation.hosts().contains(host) => {}
            Link::Up { host, .. } => self.leave(next, format!("{host} is no longer listed")),
            Link::Dialling { .. } | Link::Down { .. } => self.hang_up(next),
            Link::Ended => {}
        }
    }

    fn probe_if_due(&mut self, now: Instant) {
        if let Link::Up { search: Some(search), .. } = &mut self.link
            && now >= search.probe_at
        {
            search.delay = MAX_PROBE_DELAY.min(search.delay * 2);
            search.probe_at = now + search.delay;
            self.actions.push_back(Action::Probe(self.rotation.next()));
        }
    }

    pub fn handle_writable_host(&mut self, host: Host, now: Instant) {
        if self.state == State::ReadOnly && self.rotation.hosts().contains(&host) {
            let why = format!("moving to {host}, which takes writes");
            self.leave(Link::Down { retry_at: now, preferred: Some(host) }, why);
        }
    }
}
