//! Joins the threads that make and answer [calls between members](crate::membership::calls) to the node
//! that carries them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, mem};

use super::driver::Message;
use super::helpers::Reporter;
use crate::cluster::{CallEvent, CallId, Node};
use crate::membership::MemberId;
use crate::membership::calls::{Callee, Caller};
use crate::mutex::lock;

type Outcome = mpsc::Sender<io::Result<Vec<u8>>>;

enum Task {
    Call { to: MemberId, request: Vec<u8>, patience: Duration, outcome: Outcome },
    Answer(CallId, Vec<u8>),
}

/// What other threads have left for the worker's.
struct Queue {
    /// `None` once the worker has stopped, so that no caller waits for it.
    tasks: Mutex<Option<Vec<Task>>>,
    inbox: Reporter,
}

impl Queue {
    fn push(&self, task: Task) {
        if let Some(tasks) = &mut *lock(&self.tasks) {
            tasks.push(task);
            _ = self.inbox.send(Message::Wake);
        }
    }
}

impl Caller for Queue {
    fn call(&self, to: MemberId, request: Vec<u8>, patience: Duration) -> io::Result<Vec<u8>> {
        let (outcome, ended) = mpsc::channel();
        self.push(Task::Call { to, request, patience, outcome });
        ended.recv().unwrap_or_else(|_| Err(io::Error::other("this server is stopping")))
    }
}

/// The worker's side. Dropping it fails every call, present and future.
pub struct CallDriver {
    queue: Arc<Queue>,
    waiting: BTreeMap<CallId, Outcome>,
    pub callee: Option<Box<dyn Callee>>,
    /// The other members, as the callee was last told of them.
    others: Option<Vec<MemberId>>,
    was_member: bool,
}

impl CallDriver {
    pub fn new(inbox: &Reporter) -> Self {
        let queue = Arc::new(Queue { tasks: Mutex::new(Some(Vec::new())), inbox: inbox.clone() });
        Self { queue, waiting: BTreeMap::new(), callee: None, others: None, was_member: false }
    }

    #[cfg(feature = "admin")]
    pub fn caller(&self) -> Arc<dyn Caller> {
        self.queue.clone()
    }

    /// Comes between the node's `begin_turn` and its `end_turn`.
    pub fn take_turn(&mut self, node: &mut Node) {
        if let Some(callee) = &self.callee {
            let is_member = node.is_member();
            if mem::replace(&mut self.was_member, is_member) != is_member
                || self.others.as_ref().is_none_or(|told| !told.iter().copied().eq(node.others()))
            {
                let others = self.others.insert(node.others().collect());
                callee.set_members(is_member.then(|| others.clone()));
            }
        }
        let tasks = lock(&self.queue.tasks).as_mut().map(mem::take);
        for task in tasks.into_iter().flatten() {
            match task {
                Task::Call { to, request, patience, outcome } => {
                    self.waiting.insert(node.calls.call(to, request, patience), outcome);
                }
                Task::Answer(id, answer) => node.calls.answer(id, answer),
            }
        }
        for event in node.take_call_events() {
            match (event, &self.callee) {
                (CallEvent::Asked(id, request), Some(callee)) => {
                    let queue = self.queue.clone();
                    let reply = Box::new(move |answer| queue.push(Task::Answer(id, answer)));
                    callee.answer(id.peer, request, reply);
                }
                (CallEvent::Asked(id, _), None) => node.calls.decline(id),
                (CallEvent::Ended(id, result), _) => {
                    if let Some(outcome) = self.waiting.remove(&id) {
                        _ = outcome.send(result);
                    }
                }
            }
        }
    }
}

impl Drop for CallDriver {
    fn drop(&mut self) {
        lock(&self.queue.tasks).take();
    }
}
