//! A thread that runs a task when it is due, and other threads' calls in between.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Instant;

use log::{error, info, warn};

use super::{ClientError, ClientErrorKind, Result};
use crate::mutex::lock;

pub trait Task: Send + 'static {
    const THREAD_NAME: &str;

    fn due(&self) -> Instant;

    /// Does what is due next, whether or not its time has come.
    fn run(&mut self) -> Result;

    /// Runs once, when the worker is stopped.
    fn finish(&mut self) -> Result {
        Ok(())
    }
}

type Work<T> = Box<dyn FnOnce(&mut T) -> Result + Send>;

/// Callers wait for their calls, which bounds the queue.
enum Call<T> {
    Run(Work<T>, Sender<Result>),
    Stop,
}

pub struct Worker<T> {
    calls: Sender<Call<T>>,
    last_error: Arc<Mutex<Option<ClientError>>>,
    id: ThreadId,
    thread: Mutex<Option<JoinHandle<Result>>>,
}

/// The result of a call, once the thread has got to it.
pub struct Pending(Receiver<Result>);

impl Pending {
    pub fn wait(self) -> Result {
        let shut_down = || ClientError::new(ClientErrorKind::ShutDown, "the client is shut down");
        self.0.recv().unwrap_or_else(|_| Err(shut_down()))
    }
}

impl<T: Task> Worker<T> {
    /// Also returns the outcome of the task's first run.
    pub fn spawn(task: T) -> Result<(Self, Pending)> {
        let (calls, queue) = mpsc::channel();
        let first_run = submit(&calls, Box::new(T::run));
        let last_error = Arc::default();
        let own_error = Arc::clone(&last_error);
        let builder = thread::Builder::new().name(T::THREAD_NAME.into());
        let thread = builder.spawn(move || serve(task, &queue, &own_error)).map_err(|cause| {
            ClientError::new(ClientErrorKind::System, format!("cannot start a thread: {cause}"))
        })?;
        let (id, thread) = (thread.thread().id(), Mutex::new(Some(thread)));
        Ok((Self { calls, last_error, id, thread }, first_run))
    }

    /// Must not be called on the worker's own thread.
    pub fn call(&self, work: impl FnOnce(&mut T) -> Result + Send + 'static) -> Result {
        let result = submit(&self.calls, Box::new(work)).wait();
        // After a panic no call is taken, as after a shutdown. Only the last error tells them apart.
        let panic = self.last_error().filter(|last| last.kind() == ClientErrorKind::System);
        result.map_err(|error| panic.unwrap_or(error))
    }

    pub fn is_current_thread(&self) -> bool {
        self.id == thread::current().id()
    }

    pub fn last_error(&self) -> Option<ClientError> {
        lock(&self.last_error).clone()
    }

    pub fn stop(&self) {
        _ = self.calls.send(Call::Stop);
    }

    /// The first caller gets the result of [`Task::finish`]. The thread cannot wait for itself, and
    /// ends when it is back in its loop.
    pub fn join(&self) -> Result {
        let thread = lock(&self.thread).take_if(|_| !self.is_current_thread());
        let panicked = |_| Err(ClientError::new(ClientErrorKind::System, "a thread has panicked"));
        thread.map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

fn submit<T>(calls: &Sender<Call<T>>, work: Work<T>) -> Pending {
    let (reply, outcome) = mpsc::channel();
    _ = calls.send(Call::Run(work, reply));
    Pending(outcome)
}

fn serve<T: Task>(
    mut task: T,
    calls: &Receiver<Call<T>>,
    last_error: &Mutex<Option<ClientError>>,
) -> Result {
    // An outage is logged when it begins and when it ends, not at every attempt.
    let record = |result: Result| {
        let previous = std::mem::replace(&mut *lock(last_error), result.clone().err());
        match (previous, &result) {
            (None, Err(error)) => warn!("{error}"),
            (Some(error), Ok(())) => info!("recovered from: {error}"),
            _ => {}
        }
        result
    };
    // This outlives the closure, so that a caller whose call panics can be told so.
    let mut waiting = None;
    let run = AssertUnwindSafe(|| {
        loop {
            match calls.recv_timeout(task.due().saturating_duration_since(Instant::now())) {
                Ok(Call::Run(work, reply)) => {
                    let reply = waiting.insert(reply);
                    _ = reply.send(record(work(&mut task)));
                    waiting = None;
                }
                Ok(Call::Stop) | Err(RecvTimeoutError::Disconnected) => return task.finish(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if task.due() <= Instant::now() {
                _ = record(task.run());
            }
        }
    });
    catch_unwind(run).unwrap_or_else(|_| {
        let panic =
            ClientError::new(ClientErrorKind::System, format!("{} panicked", T::THREAD_NAME));
        error!("{panic}");
        *lock(last_error) = Some(panic.clone());
        if let Some(reply) = waiting {
            _ = reply.send(Err(panic.clone()));
        }
        Err(panic)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    struct Broken;

    impl Task for Broken {
        const THREAD_NAME: &str = "paddock-broken";

        fn due(&self) -> Instant {
            Instant::now() + Duration::from_secs(3600)
        }

        fn run(&mut self) -> Result {
            panic!("on purpose");
        }
    }

    #[test]
    fn a_panic_is_the_error_of_every_later_call() {
        let (worker, first_run) = Worker::spawn(Broken).unwrap();
        let expected = ClientError::new(ClientErrorKind::System, "paddock-broken panicked");
        assert_eq!(first_run.wait(), Err(expected.clone()));
        assert_eq!(worker.call(|_| Ok(())), Err(expected.clone()));
        assert_eq!(worker.last_error(), Some(expected.clone()));
        worker.stop();
        assert_eq!(worker.join(), Err(expected));
    }
}
