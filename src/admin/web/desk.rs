//! The thread that answers admin requests, and the way to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread;

use log::warn;

use super::routes::Route;
use super::{Backend, Caller, Port};
use crate::error::Result;
use crate::http::{Deferred, Request, Response};

const MAX_QUEUED_REQUESTS: usize = 256;

enum Message {
    Job(Job),
    BackupPanicked,
}

struct Job {
    port: Port,
    request: Deferred,
    reply: Reply,
}

/// If it is dropped unused it answers with an error, since the connection would wait for ever.
struct Reply(Option<Box<dyn FnOnce(Response) + Send>>);

impl Reply {
    fn send(mut self, response: Response) {
        if let Some(reply) = self.0.take() {
            reply(response);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(reply) = self.0.take() {
            reply(Response::refusal(500, "the request has failed; the server's log says why"));
        }
    }
}

/// Calls its function if the thread that holds it panics.
struct OnPanic<F: Fn()>(F);

impl<F: Fn()> Drop for OnPanic<F> {
    fn drop(&mut self) {
        if thread::panicking() {
            (self.0)();
        }
    }
}

pub struct Desk {
    backend: Arc<Backend>,
    inbox: mpsc::Receiver<Message>,
    /// Weak, since the desk runs for as long as there is a sender.
    sender: Weak<mpsc::SyncSender<Message>>,
}

/// Once it is dropped, the desk waits for no worker.
pub struct Open(Arc<Backend>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct Queue {
    backend: Arc<Backend>,
    sender: Arc<mpsc::SyncSender<Message>>,
}

impl Desk {
    pub fn open(backend: Arc<Backend>) -> (Self, Open, Queue) {
        let (sender, inbox) = mpsc::sync_channel(MAX_QUEUED_REQUESTS);
        let queue = Queue { backend: backend.clone(), sender: Arc::new(sender) };
        let desk = Self { backend: backend.clone(), inbox, sender: Arc::downgrade(&queue.sender) };
        (desk, Open(backend), queue)
    }

    /// Until the last queue is dropped. A backup or restore gets a thread, so that probes pass it.
    ///
    /// A panic on either thread ends this one at once with a panic, which stops the server.
    pub fn run(self) -> Result {
        let Self { backend, inbox, sender } = self;
        let (backend, sender, is_busy) = (&*backend, &sender, &AtomicBool::new(false));
        thread::scope(|scope| {
            // The scope waits for a backup that is under way, so tell that to give up.
            let _guard = OnPanic(|| backend.is_stopping.store(true, Ordering::Relaxed));
            for message in inbox {
                // The end of the scope passes the backup thread's panic on.
                let Message::Job(Job { port, request, reply }) = message else { break };
                let is_long = |it: &Request| {
                    Route::find(port, it.path, &backend.config).map(|route| route.is_long())
                };
                if !request.with(is_long).unwrap_or(false) {
                    reply.send(answer(port, &request, backend));
                } else if is_busy.swap(true, Ordering::AcqRel) {
                    reply.send(Response::refusal(429, "another snapshot or restore is under way"));
                } else {
                    let work = move || {
                        let _guard = OnPanic(|| {
                            if let Some(desk) = sender.upgrade() {
                                _ = desk.send(Message::BackupPanicked);
                            }
                        });
                        let response = answer(port, &request, backend);
                        is_busy.store(false, Ordering::Release);
                        reply.send(response);
                    };
                    let thread = thread::Builder::new().name("paddock-backup".into());
                    if let Err(error) = thread.spawn_scoped(scope, work) {
                        warn!("cannot start a thread for a snapshot or restore: {error}");
                        is_busy.store(false, Ordering::Release);
                    }
                }
            }
        });
        Ok(())
    }
}

fn answer(port: Port, request: &Deferred, backend: &Backend) -> Response {
    let response = request.with(|request| {
        let caller = Caller::of(request, port, &backend.config);
        Route::find(port, request.path, &backend.config)?.respond(request, &caller, backend)
    });
    response.unwrap_or_else(|refusal| refusal).with_default("Cache-Control", "no-store")
}

/// Where one port's requests are handed in.
pub struct Counter {
    port: Port,
    queue: Queue,
}

impl Counter {
    pub fn new(port: Port, queue: Queue) -> Self {
        Self { port, queue }
    }

    /// Whether the request is for an admin route.
    pub fn takes(&self, request: &Request) -> bool {
        !request.path.starts_with("/eureka/")
            && Route::find(self.port, request.path, &self.queue.backend.config).is_ok()
    }

    /// The longest body that the request may have.
    pub fn admit(&self, request: &Request) -> Result<usize, Response> {
        let config = &self.queue.backend.config;
        let caller = Caller::of(request, self.port, config);
        caller.require_port_password()?;
        Route::find(self.port, request.path, config)?.admit(request, &caller, config)
    }

    /// Never blocks. `reply` is called once, on any thread.
    pub fn submit(&self, request: Deferred, reply: impl FnOnce(Response) + Send + 'static) {
        let job = Job { port: self.port, request, reply: Reply(Some(Box::new(reply))) };
        if let Err(mpsc::TrySendError::Full(Message::Job(job))) =
            self.queue.sender.try_send(Message::Job(job))
        {
            job.reply.send(Response::refusal(503, "too many admin requests are waiting"));
        }
    }
}
