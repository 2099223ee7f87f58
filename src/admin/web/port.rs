//! The connections of a port that serves admin routes alone.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Counter;
use crate::error::Result;
use crate::http::{Connections, Handler, Outcome, Request, Response};
use crate::net::{ConnectionId, Events, Listener, PollHandle, Service};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

enum Message {
    Net(Events),
    Answer(ConnectionId, Response),
    Stop,
}

/// Dropping it stops the driver.
pub struct PortRunning(mpsc::Sender<Message>);

impl Drop for PortRunning {
    fn drop(&mut self) {
        _ = self.0.send(Message::Stop);
    }
}

pub struct PortDriver {
    sender: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
}

impl PortDriver {
    pub fn new() -> (Self, PortRunning) {
        let (sender, inbox) = mpsc::channel();
        (Self { sender: sender.clone(), inbox }, PortRunning(sender))
    }

    pub fn service(&self, listener: Listener) -> Service {
        let sender = self.sender.clone();
        let report = Box::new(move |events| _ = sender.send(Message::Net(events)));
        Service { listeners: vec![listener], max_frame_bytes: None, report }
    }

    pub fn run(self, poll: &PollHandle, mut counter: Counter) -> Result {
        let (mut connections, mut next_sweep) = (Connections::with_share(8), Instant::now());
        loop {
            let first = match next_sweep.saturating_duration_since(Instant::now()) {
                _ if connections.is_empty() => self.inbox.recv().ok(),
                _ if connections.has_work() => None,
                wait => self.inbox.recv_timeout(wait).ok(),
            };
            let now = Instant::now();
            for message in first.into_iter().chain(self.inbox.try_iter()) {
                match message {
                    Message::Net(events) => {
                        events.into_iter().for_each(|(id, e)| connections.handle_event(id, e, now));
                    }
                    Message::Answer(id, response) => connections.answer(id, response, now),
                    Message::Stop => return Ok(()),
                }
            }
            let mut commands = connections.take_turn(&mut counter, now);
            for (id, request) in connections.take_deferred() {
                let sender = self.sender.clone();
                counter.submit(request, move |it| _ = sender.send(Message::Answer(id, it)));
            }
            if now >= next_sweep {
                next_sweep = now + SWEEP_INTERVAL;
                commands.extend(connections.sweep(now));
            }
            if !commands.is_empty() {
                poll.send(commands);
            }
        }
    }
}

impl Handler for Counter {
    fn admit(&self, request: &Request) -> Result<usize, Response> {
        Counter::admit(self, request)
    }

    fn respond(&mut self, _: ConnectionId, _: &Request) -> Outcome {
        Outcome::Deferred
    }
}
