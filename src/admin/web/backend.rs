//! How a route reaches the workers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::backup::LastUses;
use crate::admin::Source;
#[cfg(feature = "eureka")]
use crate::admin::dashboard::LastSurvey;
use crate::config::Config;
use crate::database::ZkDatabase;
#[cfg(feature = "eureka")]
use crate::eureka::server::{Node, Visitor};
use crate::http::Response;
use crate::zookeeper::status::Status;

const WORKER_PATIENCE: Duration = Duration::from_secs(10);

pub type Visit = Box<dyn FnOnce(&mut dyn Source) + Send>;

/// Its calls block, and each error is the response to give.
pub struct Backend {
    pub config: Config,
    worker: Box<dyn Fn(Visit) + Send + Sync>,
    #[cfg(feature = "eureka")]
    registry: Option<Visitor>,
    #[cfg(feature = "eureka")]
    pub(in crate::admin) last_survey: LastSurvey,
    pub(super) is_stopping: AtomicBool,
    pub(super) last_uses: LastUses,
}

impl Backend {
    pub fn new(config: Config, worker: impl Fn(Visit) + Send + Sync + 'static) -> Self {
        Self {
            config,
            worker: Box::new(worker),
            #[cfg(feature = "eureka")]
            registry: None,
            #[cfg(feature = "eureka")]
            last_survey: LastSurvey::default(),
            is_stopping: AtomicBool::new(false),
            last_uses: LastUses::default(),
        }
    }

    #[cfg(feature = "eureka")]
    pub fn with_registry(self, registry: Visitor) -> Self {
        Self { registry: Some(registry), ..self }
    }

    pub fn status(&self) -> Result<Status, Response> {
        self.visit(|server| server.status())
    }

    /// Runs `look` on the ZooKeeper worker, whose clients wait meanwhile.
    pub fn with_database<T: Send + 'static>(
        &self,
        look: impl FnOnce(&ZkDatabase) -> T + Send + 'static,
    ) -> Result<T, Response> {
        self.visit(|server| look(server.database()))
    }

    /// Runs `look` on Eureka's worker, if there is one.
    #[cfg(feature = "eureka")]
    pub fn with_eureka<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Result<Option<T>, Response> {
        let Some(registry) = &self.registry else { return Ok(None) };
        let (sender, answer) = mpsc::channel();
        registry.visit(move |node| _ = sender.send(look(node)));
        self.wait(&answer, WORKER_PATIENCE).map(Some)
    }

    pub(super) fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Source) -> T + Send + 'static,
    ) -> Result<T, Response> {
        let (sender, answer) = mpsc::channel();
        self.send(Box::new(move |server| _ = sender.send(work(server))));
        self.wait(&answer, WORKER_PATIENCE)
    }

    pub(super) fn send(&self, visit: Visit) {
        (self.worker)(visit);
    }

    /// A worker that is stopping leaves its queue unread, and waits for this thread.
    pub(super) fn wait<T>(
        &self,
        answer: &mpsc::Receiver<T>,
        patience: Duration,
    ) -> Result<T, Response> {
        let started = Instant::now();
        while !self.is_stopping.load(Ordering::Relaxed) {
            match answer.recv_timeout(Duration::from_millis(20)) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) if started.elapsed() < patience => {}
                Err(RecvTimeoutError::Timeout) => {
                    let cause = format!("the server has not answered within {patience:?}");
                    return Err(Response::refusal(503, &cause));
                }
            }
        }
        Err(Response::refusal(503, "the server is stopping"))
    }
}
