//! Where events go.

use std::fmt;
use std::sync::{Arc, Mutex, mpsc};

use super::callbacks::Callbacks;
use super::{State, lock};
use crate::protocol::{EventType, Zxid};

/// What a [`Watcher`] is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A watched node changed.
    Node {
        /// How.
        kind: EventType,
        /// Which.
        path: String,
        /// By which transaction. Servers before 3.9 do not say, and none does for a change that
        /// was missed during a break.
        zxid: Option<Zxid>,
    },
    /// The client's state changed. Every watcher that is still set hears of it, since a persistent
    /// watch misses what happens during a break, and no watch fires after a final state.
    State(State),
}

/// Receives events, through a channel or a callback. Clones are the same watcher: it hears of one
/// event once, however many of its watches match.
#[derive(Clone)]
pub struct Watcher(Arc<Sink>);

type Callback = Box<dyn FnMut(Event) + Send>;

enum Sink {
    Channel(mpsc::Sender<Event>),
    /// A recipe's channel, whose watches only the recipe can remove.
    Pinned(mpsc::Sender<Event>),
    Callback(Mutex<Callback>),
}

impl Watcher {
    /// An event is in the channel before any result that shows its change is handed out, and no
    /// callback can hold it up.
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel();
        (sender.into(), receiver)
    }

    /// Callbacks run one at a time on the client's event thread, in the order of the server's
    /// messages. They may block, panic and call the client.
    pub fn callback(callback: impl FnMut(Event) + Send + 'static) -> Self {
        Self(Arc::new(Sink::Callback(Mutex::new(Box::new(callback)))))
    }

    pub(super) fn pinned(sender: mpsc::Sender<Event>) -> Self {
        Self(Arc::new(Sink::Pinned(sender)))
    }

    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn is_callback(&self) -> bool {
        matches!(*self.0, Sink::Callback(_))
    }

    fn receive(&self, event: Event) {
        match &*self.0 {
            Sink::Channel(sender) | Sink::Pinned(sender) => _ = sender.send(event),
            Sink::Callback(callback) => lock(callback)(event),
        }
    }
}

/// A watcher in the send thread's hands. None of the caller's code runs there, not even a
/// destructor.
pub struct Listener {
    /// `None` only while being dropped.
    watcher: Option<Watcher>,
    callbacks: Callbacks,
}

impl Listener {
    pub fn new(watcher: Watcher, callbacks: &Callbacks) -> Self {
        Self { watcher: Some(watcher), callbacks: callbacks.clone() }
    }

    pub fn identity(&self) -> usize {
        self.watcher.as_ref().map_or(0, Watcher::identity)
    }

    pub fn is_pinned(&self) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| matches!(*watcher.0, Sink::Pinned(_)))
    }

    pub fn deliver(&self, event: Event) {
        match self.watcher.clone() {
            Some(watcher) if watcher.is_callback() => {
                self.callbacks.push(move || watcher.receive(event))
            }
            Some(watcher) => watcher.receive(event),
            None => {}
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(watcher) = self.watcher.take().filter(Watcher::is_callback) {
            self.callbacks.push(|| drop(watcher));
        }
    }
}

/// As [`Watcher::channel`], for a channel that exists already.
impl From<mpsc::Sender<Event>> for Watcher {
    fn from(sender: mpsc::Sender<Event>) -> Self {
        Self(Arc::new(Sink::Channel(sender)))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watcher({:#x})", self.identity())
    }
}
