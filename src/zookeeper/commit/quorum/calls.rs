//! Connects the threads that make and answer [calls between members](crate::membership::calls) to
//! the node, which carries the calls on its links.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::cluster::{CallEvent, CallId, Node};
use crate::membership::MemberId;
use crate::membership::calls::{Callee, Caller};
use crate::zookeeper::commit::{Context, Reporter};

type Outcome = Sender<io::Result<Vec<u8>>>;

/// From other threads.
enum Task {
    Call { to: MemberId, request: Vec<u8>, timeout: Duration, outcome: Outcome },
    Answer(CallId, Vec<u8>),
    SetCallee(Box<dyn Callee>),
}

impl Caller for Reporter<Task> {
    fn call(&self, to: MemberId, request: Vec<u8>, timeout: Duration) -> io::Result<Vec<u8>> {
        let (outcome, ended) = mpsc::channel();
        self.send(Task::Call { to, request, timeout, outcome });
        ended.recv().unwrap_or_else(|_| Err(io::Error::other("this server is stopping")))
    }

    fn set_callee(&self, callee: Box<dyn Callee>) {
        self.send(Task::SetCallee(callee));
    }
}

/// The side on the worker's thread. Dropping it fails every call, present and future.
pub struct Calls {
    reporter: Reporter<Task>,
    tasks: Receiver<Task>,
    waiting: BTreeMap<CallId, Outcome>,
    callee: Option<Box<dyn Callee>>,
    /// What the callee was last told: whether this server is a member, and who the others are.
    announced: Option<(bool, Vec<MemberId>)>,
}

impl Calls {
    pub fn new(context: &Context) -> Self {
        let (reporter, tasks) = context.reports();
        Self { reporter, tasks, waiting: BTreeMap::new(), callee: None, announced: None }
    }

    pub fn caller(&self) -> Arc<dyn Caller> {
        Arc::new(self.reporter.clone())
    }

    /// Comes between the node's `begin_turn` and its `end_turn`.
    pub fn take_turn(&mut self, node: &mut Node) {
        for task in self.tasks.try_iter() {
            match task {
                Task::Call { to, request, timeout, outcome } => {
                    self.waiting.insert(node.calls.call(to, request, timeout), outcome);
                }
                Task::Answer(id, answer) => node.calls.answer(id, answer),
                Task::SetCallee(callee) => self.callee = Some(callee),
            }
        }
        self.announce_members(node);
        for event in node.take_call_events() {
            match (event, &self.callee) {
                (CallEvent::Asked(id, request), Some(callee)) => {
                    let reporter = self.reporter.clone();
                    let reply = Box::new(move |answer| reporter.send(Task::Answer(id, answer)));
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

    fn announce_members(&mut self, node: &Node) {
        let Some(callee) = &self.callee else { return };
        let is_member = node.is_member();
        let is_known = self.announced.as_ref().is_some_and(|(was_member, others)| {
            *was_member == is_member && others.iter().copied().eq(node.others())
        });
        if !is_known {
            let others: Vec<_> = node.others().collect();
            callee.set_members(is_member.then(|| others.clone()));
            self.announced = Some((is_member, others));
        }
    }
}
