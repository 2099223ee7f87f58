//! Encodes lists on a thread of its own, so that a large one holds up no heartbeat.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use super::service::Message;
use crate::error::Result;
use crate::eureka::wire::Document;
use crate::http::Response;
use crate::net::ConnectionId;
use crate::thread::{Helper, Jobs, Supervisor};

/// A connection waits for at most one list, but a lost connection leaves its list in the queue.
const MAX_WAITING_LISTS: usize = 50_000;

/// Bounds the memory that waiting lists hold, in references of about 16 bytes each.
const MAX_WAITING_WEIGHT: usize = 4_000_000;

pub struct Encoder {
    /// The weight of each list that is waiting, oldest first.
    weights: VecDeque<usize>,
    total_weight: usize,
    thread: Helper<(ConnectionId, Response, Document)>,
}

impl Encoder {
    pub fn start(reporter: &mpsc::Sender<Message>, supervisor: &Supervisor) -> Result<Self> {
        let sender = reporter.clone();
        let encode = move |Jobs { queue, is_closed }: Jobs<(_, _, Document)>| {
            let jobs = queue.iter().take_while(|_| !is_closed.load(Ordering::Relaxed));
            for (id, head, document) in jobs {
                _ = sender.send(Message::Encoded(id, Response { body: document.body(), ..head }));
            }
            Ok(())
        };
        let thread = supervisor.spawn_helper("paddock-encode", encode)?;
        Ok(Self { weights: VecDeque::new(), total_weight: 0, thread })
    }

    /// Answers with `list` as the body of `head`: at once if it has been encoded before, and
    /// otherwise with a [`Message::Encoded`].
    pub fn answer(&mut self, id: ConnectionId, head: Response, list: Document) -> Option<Response> {
        if let Some(body) = list.finished_body() {
            return Some(Response { body, ..head });
        }
        if self.weights.len() == MAX_WAITING_LISTS || self.total_weight > MAX_WAITING_WEIGHT {
            return Some(Response::refusal(503, "too many lists are waiting"));
        }
        let weight = list.take_weight();
        self.weights.push_back(weight);
        self.total_weight += weight;
        self.thread.send((id, head, list));
        None
    }

    pub fn note_encoded(&mut self) {
        self.total_weight -= self.weights.pop_front().expect("the list was waiting");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eureka::wire::{Encoding, Format};

    #[test]
    fn lists_are_refused_while_too_much_is_waiting() {
        let (reporter, encoded) = mpsc::channel();
        let mut encoder = Encoder::start(&reporter, &Supervisor::new().0).unwrap();
        let is_taken = |encoder: &mut Encoder| {
            let encoding = Encoding { format: Format::Json, gzip: false };
            let document = Document::application("A".into(), Vec::new(), encoding);
            encoder.answer(ConnectionId::NONE, Response::empty(200), document).is_none()
        };
        assert!(is_taken(&mut encoder));
        encoder.weights[0] = MAX_WAITING_WEIGHT + 1;
        encoder.total_weight = MAX_WAITING_WEIGHT + 1;
        assert!(!is_taken(&mut encoder));
        assert!(matches!(encoded.recv(), Ok(Message::Encoded(..))));
        encoder.note_encoded();
        assert!(is_taken(&mut encoder));
    }
}
