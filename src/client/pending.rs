//! The result of a request that is still in flight, for threads to block on and tasks to await.

use std::panic::catch_unwind;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::{Result, lock};

/// A request that has been made. Call [`wait`](Self::wait), or `.await` it on any runtime.
///
/// Dropping it does not cancel the request.
#[must_use = "the request is made anyway, but its failure would go unseen"]
pub struct Pending<T>(Arc<Mutex<Slot<T>>>);

enum Slot<T> {
    Waiting(Option<Waker>),
    Done(Result<T>),
}

impl<T: Send + 'static> Pending<T> {
    /// Returns the pending result, and the function that completes it.
    pub(super) fn new() -> (Self, impl FnOnce(Result<T>) + Send) {
        let slot = Arc::new(Mutex::new(Slot::Waiting(None)));
        let pending = Self(slot.clone());
        let complete = move |result| {
            let before = mem::replace(&mut *lock(&slot), Slot::Done(result));
            // This runs on the send thread, which must survive a panic in the caller's waker.
            if let Slot::Waiting(Some(waker)) = before
                && catch_unwind(|| waker.wake()).is_err()
            {
                log::error!("a waker panicked; the client goes on");
            }
        };
        (pending, complete)
    }
}

impl<T> Pending<T> {
    /// Blocks until the reply comes or the connection is lost.
    pub fn wait(mut self) -> Result<T> {
        loop {
            match self.poll_for_this_thread() {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// As [`wait`](Self::wait), but returns `Err(self)` if there is no result after `timeout`.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<Result<T>, Self> {
        let started = Instant::now();
        loop {
            match (self.poll_for_this_thread(), timeout.checked_sub(started.elapsed())) {
                (Poll::Ready(result), _) => return Ok(result),
                (Poll::Pending, Some(rest)) => thread::park_timeout(rest),
                (Poll::Pending, None) => return Err(self),
            }
        }
    }

    fn poll_for_this_thread(&mut self) -> Poll<Result<T>> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        pin!(self).poll(&mut Context::from_waker(&Arc::new(Unpark(thread::current())).into()))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let waiting = Slot::Waiting(Some(context.waker().clone()));
        let before = mem::replace(&mut *lock(&self.0), waiting);
        match before {
            Slot::Done(result) => Poll::Ready(result),
            Slot::Waiting(_) => Poll::Pending,
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
