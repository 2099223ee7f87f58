//! Encodes lists on a thread of its own, so that a large one holds up no heartbeat.

use std::sync::mpsc;

use super::{Joined, Message};
use crate::error::Result;
use crate::eureka::registry::Document;
use crate::http::{Outcome, Response};
use crate::net::ConnectionId;

/// A connection waits for one at most, but may be lost and leave it behind.
const MAX_WAITING_LISTS: usize = 50_000;

pub struct Encoder {
    waiting: usize,
    jobs: mpsc::Sender<(ConnectionId, Response, Document)>,
    _thread: Joined,
}

impl Encoder {
    pub fn start(reporter: &mpsc::Sender<Message>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<(_, _, Document)>();
        let reporter = reporter.clone();
        let _thread = Joined::spawn("paddock-encode", move || {
            for (id, head, document) in queue {
                _ = reporter.send(Message::Encoded(id, Response { body: document.body(), ..head }));
            }
        })?;
        Ok(Self { waiting: 0, jobs, _thread })
    }

    /// Answers with `document` as the body of `head`: at once, if it has been encoded before.
    pub fn answer(&mut self, id: ConnectionId, head: Response, document: Document) -> Outcome {
        if let Some(body) = document.finished_body() {
            return Outcome::Answered(Response { body, ..head });
        }
        if self.waiting == MAX_WAITING_LISTS {
            return Outcome::Answered(Response::refusal(503, "too many lists are waiting"));
        }
        self.waiting += 1;
        _ = self.jobs.send((id, head, document));
        Outcome::Promised
    }

    pub fn note_encoded(&mut self) {
        self.waiting -= 1;
    }
}
