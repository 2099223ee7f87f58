//! The event thread, which runs callers' code so that the send thread never does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use log::error;

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Callbacks(mpsc::Sender<Callback>);

impl Callbacks {
    /// Returns the queue, and the body of the thread, which ends when the last clone is dropped.
    pub fn new() -> (Self, impl FnOnce() + Send) {
        let (sender, queue) = mpsc::channel::<Callback>();
        let run = move || {
            for callback in queue {
                if catch_unwind(AssertUnwindSafe(callback)).is_err() {
                    error!("a callback panicked; later ones still run");
                }
            }
        };
        (Self(sender), run)
    }

    pub fn push(&self, callback: impl FnOnce() + Send + 'static) {
        _ = self.0.send(Box::new(callback));
    }
}
