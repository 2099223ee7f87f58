//! A thread that runs a task when it is due, and callers' orders in between.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Instant;

use log::{error, info, warn};

use super::{ClientError, ClientErrorKind, Result, lock};

pub trait Task: Send + 'static {
    const THREAD_NAME: &str;

    fn due(&self) -> Instant;

    /// Does what is due next, whether or not its time has come.
    fn run(&mut self) -> Result;

    fn finish(&mut self) -> Result {
        Ok(())
    }
}

type Work<T> = Box<dyn FnOnce(&mut T) -> Result + Send>;

/// Callers wait for their orders, which bounds the queue.
enum Order<T> {
    Do(Work<T>, Sender<Result>),
    Stop,
}

pub struct Worker<T> {
    orders: Sender<Order<T>>,
    last_error: Arc<Mutex<Option<ClientError>>>,
    id: ThreadId,
    thread: Mutex<Option<JoinHandle<Result>>>,
}

/// The result of an order, to come.
pub struct Outcome(Receiver<Result>);

impl Outcome {
    pub fn wait(self) -> Result {
        let shut_down = || ClientError::new(ClientErrorKind::ShutDown, "the client is shut down");
        self.0.recv().unwrap_or_else(|_| Err(shut_down()))
    }
}

impl<T: Task> Worker<T> {
    /// Also returns the outcome of the task's first run.
    pub fn spawn(task: T) -> Result<(Self, Outcome)> {
        let (orders, queue) = mpsc::channel();
        let first_run = submit(&orders, Box::new(T::run));
        let last_error = Arc::default();
        let own_error = Arc::clone(&last_error);
        let builder = thread::Builder::new().name(T::THREAD_NAME.into());
        let thread = builder.spawn(move || serve(task, &queue, &own_error)).map_err(|cause| {
            ClientError::new(ClientErrorKind::System, format!("cannot start a thread: {cause}"))
        })?;
        let (id, thread) = (thread.thread().id(), Mutex::new(Some(thread)));
        Ok((Self { orders, last_error, id, thread }, first_run))
    }

    /// Must not be called on the worker's own thread.
    pub fn call(&self, work: impl FnOnce(&mut T) -> Result + Send + 'static) -> Result {
        submit(&self.orders, Box::new(work)).wait().map_err(|error| {
            // No order is taken after a shutdown or after a panic, which only the last error shows.
            let panic = self.last_error().filter(|last| last.kind() == ClientErrorKind::System);
            panic.filter(|_| error.kind() == ClientErrorKind::ShutDown).unwrap_or(error)
        })
    }

    pub fn is_current_thread(&self) -> bool {
        self.id == thread::current().id()
    }

    pub fn last_error(&self) -> Option<ClientError> {
        lock(&self.last_error).clone()
    }

    pub fn stop(&self) {
        _ = self.orders.send(Order::Stop);
    }

    /// The first caller gets the result of [`Task::finish`]. The thread cannot wait for itself, and
    /// ends when it is back in its loop.
    pub fn join(&self) -> Result {
        let thread = lock(&self.thread).take_if(|_| !self.is_current_thread());
        let panicked = |_| Err(ClientError::new(ClientErrorKind::System, "a thread has panicked"));
        thread.map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

fn submit<T>(orders: &Sender<Order<T>>, work: Work<T>) -> Outcome {
    let (reply, outcome) = mpsc::channel();
    _ = orders.send(Order::Do(work, reply));
    Outcome(outcome)
}

fn serve<T: Task>(
    mut task: T,
    orders: &Receiver<Order<T>>,
    last_error: &Mutex<Option<ClientError>>,
) -> Result {
    // An outage is logged when it begins and when it ends, not at every attempt.
    let note = |result: Result| {
        let previous = std::mem::replace(&mut *lock(last_error), result.clone().err());
        match (previous, &result) {
            (None, Err(error)) => warn!("{error}"),
            (Some(error), Ok(())) => info!("recovered from: {error}"),
            _ => {}
        }
        result
    };
    // Outside the closure, so that a caller whose order panics is told so.
    let mut waiting = None;
    let run = AssertUnwindSafe(|| {
        loop {
            match orders.recv_timeout(task.due().saturating_duration_since(Instant::now())) {
                Ok(Order::Do(work, reply)) => {
                    _ = waiting.insert(reply).send(note(work(&mut task)));
                    waiting = None;
                }
                Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => return task.finish(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if task.due() <= Instant::now() {
                _ = note(task.run());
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
