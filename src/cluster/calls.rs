//! Carries [calls between members](crate::membership::calls) on the peer links.
//!
//! A request, and then its answer, travels one piece at a time, and the receiver asks for each next
//! piece. So a call of any size keeps Raft's messages waiting behind one piece at most.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::time::{Duration, Instant};

use super::message::{CallStep, Message};
use crate::membership::MemberId;

const PIECE_BYTES: usize = 128 << 10;

/// The limit on a request, and on an answer.
const MAX_BODY_BYTES: usize = 1 << 30;

/// Far more than a member makes at once. A further call is refused.
const MAX_CALLS_PER_MEMBER: usize = 16;

/// A caller that gives up does not say so, so its call is forgotten after this long without
/// progress.
const CALLEE_TIMEOUT: Duration = Duration::from_secs(120);

/// Names a call, among those that this member makes or among those that it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    /// The member at the other end.
    pub peer: MemberId,
    /// Chosen by the caller.
    number: u64,
}

#[derive(Debug)]
pub enum CallEvent {
    /// A whole request has come, for [`Calls::answer`] or [`Calls::decline`].
    Asked(CallId, Vec<u8>),
    /// A call that this member made is over.
    Ended(CallId, io::Result<Vec<u8>>),
}

pub struct Calls {
    /// The calls that this member makes.
    made: BTreeMap<CallId, Exchange>,
    /// The calls that this member answers.
    taken: BTreeMap<CallId, Exchange>,
    next_number: u64,
    messages: Vec<(MemberId, Message)>,
    events: Vec<CallEvent>,
    now: Instant,
}

/// One end of a call.
struct Exchange {
    /// What this end sends, and how much of it has gone.
    outgoing: Vec<u8>,
    sent_bytes: usize,
    incoming: Vec<u8>,
    timeout: Duration,
    last_progress: Instant,
}

impl Exchange {
    fn new(outgoing: Vec<u8>, timeout: Duration, now: Instant) -> Self {
        Self { outgoing, sent_bytes: 0, incoming: Vec::new(), timeout, last_progress: now }
    }

    fn next_piece(&mut self) -> CallStep {
        let end = self.outgoing.len().min(self.sent_bytes + PIECE_BYTES);
        let bytes = self.outgoing[self.sent_bytes..end].to_vec();
        self.sent_bytes = end;
        CallStep::Piece { bytes, is_last: end == self.outgoing.len() }
    }

    /// Returns whether the piece is within the limit.
    fn receive(&mut self, piece: &[u8]) -> bool {
        let fits = self.incoming.len() + piece.len() <= MAX_BODY_BYTES;
        if fits {
            self.incoming.extend_from_slice(piece);
        }
        fits
    }

    fn deadline(&self) -> Instant {
        self.last_progress + self.timeout
    }
}

impl Calls {
    /// `first_number` is random, so that a late answer to an earlier run matches no call.
    pub fn new(first_number: u64, now: Instant) -> Self {
        Self {
            made: BTreeMap::new(),
            taken: BTreeMap::new(),
            next_number: first_number,
            messages: Vec::new(),
            events: Vec::new(),
            now,
        }
    }

    /// Gives up the calls that have made no progress for too long.
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
        self.taken.retain(|_, exchange| now < exchange.deadline());
        for (id, _) in self.made.extract_if(.., |_, exchange| exchange.deadline() <= now) {
            self.events.push(CallEvent::Ended(id, Err(ErrorKind::TimedOut.into())));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.made.values().map(Exchange::deadline).min()
    }

    pub fn call(&mut self, peer: MemberId, request: Vec<u8>, timeout: Duration) -> CallId {
        let id = CallId { peer, number: self.next_number };
        self.next_number = self.next_number.wrapping_add(1);
        let mut exchange = Exchange::new(request, timeout, self.now);
        self.send_as_caller(id, exchange.next_piece());
        self.made.insert(id, exchange);
        id
    }

    /// Does nothing if the link has broken since the request came.
    pub fn answer(&mut self, id: CallId, answer: Vec<u8>) {
        if let Some(exchange) = self.taken.get_mut(&id) {
            exchange.outgoing = answer;
            self.handle_caller_step(id.peer, id.number, CallStep::More);
        }
    }

    /// Tells the caller that this member answers no calls.
    pub fn decline(&mut self, id: CallId) {
        self.end_as_callee(id, CallStep::Unsupported);
    }

    /// Takes a step of a call that `peer` makes.
    pub fn handle_caller_step(&mut self, peer: MemberId, number: u64, step: CallStep) {
        let id = CallId { peer, number };
        if matches!(step, CallStep::Piece { .. }) && !self.taken.contains_key(&id) {
            if self.taken.keys().filter(|id| id.peer == peer).count() >= MAX_CALLS_PER_MEMBER {
                return self.end_as_callee(id, CallStep::Refused);
            }
            self.taken.insert(id, Exchange::new(Vec::new(), CALLEE_TIMEOUT, self.now));
        }
        let Some(exchange) = self.taken.get_mut(&id) else { return };
        exchange.last_progress = self.now;
        match step {
            CallStep::Piece { bytes, is_last } => {
                if !exchange.receive(&bytes) {
                    self.end_as_callee(id, CallStep::Refused);
                } else if is_last {
                    self.events.push(CallEvent::Asked(id, mem::take(&mut exchange.incoming)));
                } else {
                    self.send_as_callee(id, CallStep::More);
                }
            }
            CallStep::More => match exchange.next_piece() {
                last @ CallStep::Piece { is_last: true, .. } => self.end_as_callee(id, last),
                piece => self.send_as_callee(id, piece),
            },
            CallStep::Refused | CallStep::Unsupported => _ = self.taken.remove(&id),
        }
    }

    /// Takes a step of a call that `peer` answers.
    pub fn handle_callee_step(&mut self, peer: MemberId, number: u64, step: CallStep) {
        let id = CallId { peer, number };
        let Some(exchange) = self.made.get_mut(&id) else {
            // The call was given up, and the callee need not keep the rest of its answer.
            if matches!(step, CallStep::Piece { is_last: false, .. } | CallStep::More) {
                self.send_as_caller(id, CallStep::Refused);
            }
            return;
        };
        exchange.last_progress = self.now;
        let outcome = match step {
            CallStep::More => {
                let piece = exchange.next_piece();
                return self.send_as_caller(id, piece);
            }
            CallStep::Piece { bytes, is_last } => {
                if !exchange.receive(&bytes) {
                    Err(io::Error::other("the answer is over 1 GiB"))
                } else if is_last {
                    Ok(mem::take(&mut exchange.incoming))
                } else {
                    return self.send_as_caller(id, CallStep::More);
                }
            }
            CallStep::Refused => Err(io::Error::other("the request is too long, or one too many")),
            CallStep::Unsupported => Err(ErrorKind::Unsupported.into()),
        };
        self.made.remove(&id);
        self.events.push(CallEvent::Ended(id, outcome));
    }

    /// Ends the calls with `peer`, since there is no link to it or a piece may have been lost.
    pub fn abandon(&mut self, peer: MemberId) {
        self.taken.retain(|id, _| id.peer != peer);
        self.messages.retain(|(to, _)| *to != peer);
        for (id, _) in self.made.extract_if(.., |id, _| id.peer == peer) {
            let error = io::Error::new(ErrorKind::NotConnected, "there is no link to it");
            self.events.push(CallEvent::Ended(id, Err(error)));
        }
    }

    pub fn take_messages(&mut self) -> Vec<(MemberId, Message)> {
        mem::take(&mut self.messages)
    }

    pub fn take_events(&mut self) -> Vec<CallEvent> {
        mem::take(&mut self.events)
    }

    fn send_as_caller(&mut self, CallId { peer, number }: CallId, step: CallStep) {
        self.messages.push((peer, Message::FromCaller { number, step }));
    }

    fn send_as_callee(&mut self, CallId { peer, number }: CallId, step: CallStep) {
        self.messages.push((peer, Message::FromCallee { number, step }));
    }

    fn end_as_callee(&mut self, id: CallId, step: CallStep) {
        self.taken.remove(&id);
        self.send_as_callee(id, step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Put, Reader};

    const CALLER: MemberId = MemberId(1);
    const CALLEE: MemberId = MemberId(2);
    const TIMEOUT: Duration = Duration::from_secs(5);

    fn pair() -> (Calls, Calls) {
        (Calls::new(u64::MAX, Instant::now()), Calls::new(0, Instant::now()))
    }

    /// Passes messages, in their encoding, until neither end has more to say.
    fn exchange(caller: &mut Calls, callee: &mut Calls) {
        loop {
            let mut messages = caller.take_messages();
            messages.extend(callee.take_messages());
            if messages.is_empty() {
                return;
            }
            for (_, message) in messages {
                let mut bytes = Vec::new();
                assert!(bytes.put(message).len() < PIECE_BYTES + 100);
                match Reader::new(&bytes).get().unwrap() {
                    Message::FromCaller { number, step } => {
                        callee.handle_caller_step(CALLER, number, step)
                    }
                    Message::FromCallee { number, step } => {
                        caller.handle_callee_step(CALLEE, number, step)
                    }
                    _ => panic!("not a step of a call"),
                }
            }
        }
    }

    fn outcomes(caller: &mut Calls) -> Vec<(CallId, Result<Vec<u8>, ErrorKind>)> {
        let outcome = |event| match event {
            CallEvent::Ended(id, outcome) => (id, outcome.map_err(|error| error.kind())),
            CallEvent::Asked(..) => panic!("nobody calls it"),
        };
        caller.take_events().into_iter().map(outcome).collect()
    }

    fn requests(callee: &mut Calls) -> Vec<(CallId, Vec<u8>)> {
        let request = |event| match event {
            CallEvent::Asked(id, request) => (id, request),
            CallEvent::Ended(..) => panic!("it calls nobody"),
        };
        callee.take_events().into_iter().map(request).collect()
    }

    #[test]
    fn calls_of_any_size_share_a_link_and_leave_nothing_behind() {
        let (mut caller, mut callee) = pair();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut expected = Vec::new();
        for length in [0, 1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES] {
            let mut request = vec![0; length];
            rng.fill(&mut request);
            expected.push((caller.call(CALLEE, request.clone(), TIMEOUT), Ok(request.repeat(2))));
        }
        exchange(&mut caller, &mut callee);
        for (id, request) in requests(&mut callee) {
            callee.answer(id, request.repeat(2));
        }
        exchange(&mut caller, &mut callee);
        assert!(outcomes(&mut caller) == expected);
        assert!(caller.made.is_empty() && callee.taken.is_empty());
    }

    #[test]
    fn a_call_ends_when_it_is_declined_or_its_link_breaks() {
        let (mut caller, mut callee) = pair();
        let [declined, broken] = [(); 2].map(|()| caller.call(CALLEE, Vec::new(), TIMEOUT));
        exchange(&mut caller, &mut callee);
        let asked = requests(&mut callee);
        callee.decline(asked[0].0);
        exchange(&mut caller, &mut callee);
        caller.abandon(CALLEE);
        callee.abandon(CALLER);
        callee.answer(asked[1].0, Vec::new());
        assert!(callee.take_messages().is_empty());
        let expected =
            [(declined, Err(ErrorKind::Unsupported)), (broken, Err(ErrorKind::NotConnected))];
        assert_eq!(outcomes(&mut caller), expected);
    }

    #[test]
    fn a_late_answer_is_dropped_at_both_ends() {
        let (mut caller, mut callee) = pair();
        let id = caller.call(CALLEE, Vec::new(), TIMEOUT);
        exchange(&mut caller, &mut callee);
        caller.set_time(caller.deadline().unwrap());
        assert_eq!(outcomes(&mut caller), [(id, Err(ErrorKind::TimedOut))]);
        let asked = requests(&mut callee);
        callee.answer(asked[0].0, vec![0; 3 * PIECE_BYTES]);
        exchange(&mut caller, &mut callee);
        assert!(outcomes(&mut caller).is_empty() && callee.taken.is_empty());
    }

    #[test]
    fn one_call_too_many_is_refused() {
        let (mut caller, mut callee) = pair();
        let ids = [(); MAX_CALLS_PER_MEMBER + 1].map(|()| caller.call(CALLEE, Vec::new(), TIMEOUT));
        exchange(&mut caller, &mut callee);
        assert_eq!(requests(&mut callee).len(), MAX_CALLS_PER_MEMBER);
        assert_eq!(outcomes(&mut caller), [(ids[MAX_CALLS_PER_MEMBER], Err(ErrorKind::Other))]);
    }
}
