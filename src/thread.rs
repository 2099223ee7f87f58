//! The one way in which the server runs a thread.
//!
//! Every thread reports to a [`Supervisor`]. If its work fails or panics, the supervisor's owner
//! gets the error and stops the whole server, so no thread can die unnoticed. Dropping a
//! [`Thread`] stops and joins it, so none outlives its owner.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// A reason to stop the server.
pub enum Signal {
    Stop,
    Failed(Error),
}

/// Starts threads, and sends their failures to whoever holds the receiver of its signals.
#[derive(Clone, Debug)]
pub struct Supervisor(Sender<Signal>);

impl Supervisor {
    pub fn new() -> (Self, Receiver<Signal>) {
        let (sender, signals) = mpsc::channel();
        (Self(sender), signals)
    }

    pub fn request_stop(&self) {
        _ = self.0.send(Signal::Stop);
    }

    pub fn spawn<T: Default + Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Thread<T>> {
        let signals = self.0.clone();
        let supervised = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            outcome.unwrap_or_else(|_| Err(panicked(name))).unwrap_or_else(|error| {
                _ = signals.send(Signal::Failed(error));
                T::default()
            })
        };
        let handle = thread::Builder::new().name(name.into()).spawn(supervised);
        Ok(Thread { handle: Some(handle.map_err(Error::System)?), stop: None })
    }

    /// Runs `set_up` on a new thread and waits for it. It gives a state, with which the thread goes
    /// on to `run`, and a value for the caller. Its error goes to the caller too.
    pub fn spawn_with_setup<S, V: Send + 'static, T: Default + Send + 'static>(
        &self,
        name: &'static str,
        set_up: impl FnOnce() -> Result<(S, V)> + Send + 'static,
        run: impl FnOnce(S) -> Result<T> + Send + 'static,
    ) -> Result<(Thread<T>, V)> {
        let (sender, outcome) = mpsc::channel();
        let thread = self.spawn(name, move || match set_up() {
            Ok((state, value)) => {
                _ = sender.send(Ok(value));
                run(state)
            }
            Err(error) => {
                _ = sender.send(Err(error));
                Ok(T::default())
            }
        })?;
        Ok((thread, outcome.recv().map_err(|_| panicked(name))??))
    }

    /// Starts a thread that takes jobs until its [`Helper`] is dropped.
    pub fn spawn_helper<J: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(Jobs<J>) -> Result + Send + 'static,
    ) -> Result<Helper<J>> {
        let (sender, queue) = mpsc::channel();
        let is_closed = Arc::new(AtomicBool::new(false));
        let jobs = Jobs { queue, is_closed: is_closed.clone() };
        let thread = self.spawn(name, || work(jobs))?;
        let thread = thread.stopped_by(move || is_closed.store(true, Ordering::Relaxed));
        Ok(Helper { sender, _thread: thread })
    }

    /// Starts a thread that calls `work` once in every `interval`.
    pub fn repeat(
        &self,
        name: &'static str,
        interval: Duration,
        mut work: impl FnMut() + Send + 'static,
    ) -> Result<Thread> {
        let (stop, stopped) = mpsc::channel::<()>();
        let thread = self.spawn(name, move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                work();
            }
            Ok(())
        })?;
        Ok(thread.stopped_by(|| drop(stop)))
    }
}

pub fn panicked(thread_name: &str) -> Error {
    Error::System(io::Error::other(format!("{thread_name} panicked")))
}

/// A running thread, whose work gives a `T`. Dropping it stops and joins it.
pub struct Thread<T = ()> {
    /// `None` once it has been joined.
    handle: Option<JoinHandle<T>>,
    stop: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl<T> Thread<T> {
    /// Sets the way to tell the thread to end. A thread without one must end by itself.
    pub fn stopped_by(mut self, stop: impl FnOnce() + Send + Sync + 'static) -> Self {
        self.stop = Some(Box::new(stop));
        self
    }

    /// Tells the thread to end, and returns at once.
    pub fn request_stop(&mut self) {
        if let Some(stop) = self.stop.take() {
            stop();
        }
    }

    pub fn is_running(&self) -> bool {
        self.handle.as_ref().is_some_and(|handle| !handle.is_finished())
    }

    /// Returns when the thread has ended or `timeout` has passed.
    pub fn wait_at_most(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while self.is_running() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Stops the thread and waits for it. If its work failed, the value is the default one.
    pub fn join(mut self) -> T
    where
        T: Default,
    {
        self.stop_and_join().unwrap_or_default()
    }

    fn stop_and_join(&mut self) -> Option<T> {
        self.request_stop();
        self.handle.take()?.join().ok()
    }
}

impl<T> Drop for Thread<T> {
    fn drop(&mut self) {
        self.stop_and_join();
    }
}

/// A thread with a queue of jobs. Dropping it closes the queue and joins the thread.
pub struct Helper<J> {
    /// Comes first, so that the queue is closed before the thread is joined.
    sender: Sender<J>,
    _thread: Thread,
}

impl<J> Helper<J> {
    /// A helper that has failed drops the job, and its supervisor is already stopping the server.
    pub fn send(&self, job: J) {
        _ = self.sender.send(job);
    }
}

/// A helper's end of its queue.
pub struct Jobs<J> {
    /// Gives the jobs that are left even after the [`Helper`] has been dropped.
    pub queue: Receiver<J>,
    /// Set when the [`Helper`] is dropped, for work that is better abandoned than waited for.
    pub is_closed: Arc<AtomicBool>,
}

/// Waits for a message until `deadline`, if there is one. Then gives all the messages that are
/// waiting, so that one turn of a loop handles them as a batch.
pub fn receive_batch<M>(inbox: &Receiver<M>, deadline: Option<Instant>) -> impl Iterator<Item = M> {
    let first = match deadline {
        Some(deadline) => {
            inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
        }
        None => inbox.recv().ok(),
    };
    first.into_iter().chain(inbox.try_iter())
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Waits for the next signal, which must be a failure, and gives its message.
    pub fn next_failure(signals: &Receiver<Signal>) -> String {
        match signals.recv_timeout(Duration::from_secs(60)) {
            Ok(Signal::Failed(error)) => error.to_string(),
            _ => panic!("no thread has failed"),
        }
    }

    #[test]
    fn an_error_or_a_panic_reaches_the_supervisor() {
        let (supervisor, signals) = Supervisor::new();
        let _failing = supervisor.spawn::<()>("a", || Err(Error::Config("no good".into())));
        assert_eq!(next_failure(&signals), "no good");
        let _panicking = supervisor.spawn_helper::<()>("b", |_| panic!("on purpose"));
        assert_eq!(next_failure(&signals), "b panicked");
    }

    #[test]
    fn a_failed_setup_is_the_callers_error() {
        let (supervisor, signals) = Supervisor::new();
        let set_up = || Err::<((), ()), _>(Error::Config("no good".into()));
        let outcome = supervisor.spawn_with_setup("a", set_up, |()| Ok(()));
        assert_eq!(outcome.err().unwrap().to_string(), "no good");
        assert!(signals.try_recv().is_err());
    }

    #[test]
    fn dropping_a_helper_waits_for_its_last_job() {
        let (done, finished) = mpsc::channel();
        let work = move |jobs: Jobs<u8>| {
            jobs.queue.iter().for_each(|job| done.send(job).unwrap());
            Ok(())
        };
        let helper = Supervisor::new().0.spawn_helper("a", work).unwrap();
        (0..100).for_each(|job| helper.send(job));
        drop(helper);
        assert_eq!(finished.try_iter().count(), 100);
    }
}
