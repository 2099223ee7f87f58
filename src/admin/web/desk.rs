//! The thread that answers admin requests, and the way to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use log::warn;

use super::routes::Route;
use super::{Backend, Caller, Port};
use crate::error::Result;
use crate::http::{Deferred, Request, Response};

const MAX_QUEUED_REQUESTS: usize = 256;

struct Job {
    port: Port,
    request: Deferred,
    reply: Box<dyn FnOnce(Response) + Send>,
}

pub struct Desk {
    backend: Arc<Backend>,
    jobs: mpsc::Receiver<Job>,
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
    jobs: mpsc::SyncSender<Job>,
}

impl Desk {
    pub fn open(backend: Arc<Backend>) -> (Self, Open, Queue) {
        let (sender, jobs) = mpsc::sync_channel(MAX_QUEUED_REQUESTS);
        let queue = Queue { backend: backend.clone(), jobs: sender };
        (Self { backend: backend.clone(), jobs }, Open(backend), queue)
    }

    /// Until the last queue is dropped. A backup or restore gets a thread, so that probes pass it.
    pub fn run(self) -> Result {
        let (backend, is_busy) = (&*self.backend, &AtomicBool::new(false));
        thread::scope(|scope| {
            for Job { port, request, reply } in &self.jobs {
                let is_long = |it: &Request| {
                    Route::find(port, it.path, &backend.config).map(|route| route.is_long())
                };
                if !request.with(is_long).unwrap_or(false) {
                    reply(answer(port, &request, backend));
                } else if is_busy.swap(true, Ordering::AcqRel) {
                    reply(Response::refusal(429, "another snapshot or restore is under way"));
                } else {
                    let work = move || {
                        let response = answer(port, &request, backend);
                        is_busy.store(false, Ordering::Release);
                        reply(response);
                    };
                    let thread = thread::Builder::new().name("paddock-backup".into());
                    if let Err(error) = thread.spawn_scoped(scope, work) {
                        warn!("a snapshot or restore goes unanswered: {error}");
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
        let mut caller = Caller::of(request, &backend.config);
        caller.is_on_http_port = port == Port::Shared;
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
        let caller = Caller::of(request, config);
        if self.port == Port::Shared {
            caller.require_configured_credentials()?;
        }
        Route::find(self.port, request.path, config)?.admit(request, &caller, config)
    }

    /// Never blocks. `reply` is called once, on any thread.
    pub fn submit(&self, request: Deferred, reply: impl FnOnce(Response) + Send + 'static) {
        let job = Job { port: self.port, request, reply: Box::new(reply) };
        if let Err(mpsc::TrySendError::Full(job) | mpsc::TrySendError::Disconnected(job)) =
            self.queue.jobs.try_send(job)
        {
            (job.reply)(Response::refusal(503, "too many admin requests are waiting"));
        }
    }
}
