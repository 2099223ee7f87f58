//! A request on its way through the session.

use super::watches::Watch;
use crate::client::error::Cause;
use crate::client::op::AddAuth;
use crate::client::watcher::Listener;
use crate::protocol::{Reader, WatchKind};

/// The body of a reply, or why there is none.
pub type Reply<'a> = Result<Reader<'a>, Cause>;

/// What a request means for the session besides its reply. Paths are the server's.
#[derive(Default)]
pub enum Effect {
    #[default]
    None,
    Watch(Watch, String, Listener),
    Unwatch {
        path: String,
        kind: WatchKind,
        only: Option<usize>,
    },
    Authenticate(AddAuth),
    Close,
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
