//! A call: an encoded request, its effect on the session, and the function that takes its reply.

use super::watches::Watch;
use crate::client::callbacks::Callbacks;
use crate::client::error::Cause;
use crate::client::hosts::Chroot;
use crate::client::op::AddAuth;
use crate::client::watcher::{Listener, Watcher};
use crate::protocol::{Reader, WatchKind};

/// The body of a reply, or why there is none.
pub type Reply<'a> = Result<Reader<'a>, Cause>;

/// How a request changes the session's own state. Paths are the server's, with the chroot.
#[derive(Default)]
pub enum Effect {
    #[default]
    None,
    Watch(Watch, String, Listener),
    Unwatch {
        path: String,
        kind: WatchKind,
        /// The identity of the one watcher to remove.
        only: Option<usize>,
    },
    Authenticate(AddAuth),
    Close,
}

/// What an operation needs to know of its client in order to become a call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub chroot: &'a Chroot,
    pub callbacks: &'a Callbacks,
}

impl Context<'_> {
    pub fn watch(self, watcher: Option<Watcher>, kind: Watch, server_path: &str) -> Effect {
        let Some(watcher) = watcher else { return Effect::None };
        Effect::Watch(kind, server_path.into(), Listener::new(watcher, self.callbacks))
    }
}

type Finish = Box<dyn FnOnce(Reply) + Send>;

/// Every call finishes exactly once. One that is dropped, because the send thread has ended,
/// finishes as closed.
pub struct Call {
    /// The opcode and the body, until they are sent.
    pub request: Vec<u8>,
    pub effect: Effect,
    finish: Option<Finish>,
}

impl Call {
    pub fn new(
        request: Vec<u8>,
        effect: Effect,
        finish: impl FnOnce(Reply) + Send + 'static,
    ) -> Self {
        Self { request, effect, finish: Some(Box::new(finish)) }
    }

    pub fn finish(mut self, reply: Reply) {
        if let Some(finish) = self.finish.take() {
            finish(reply);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(finish) = self.finish.take() {
            finish(Err(Cause::closed()));
        }
    }
}
