//! What a member sends its leader about its clients. The leader submits to itself in the same way.

use super::connection::Connection;
use crate::database::Identities;
use crate::net::ConnectionId;
use crate::protocol::{Decode, Encode, Malformed, Put, Reader, SessionId, Zxid, record};

record! {
    /// Names one connection throughout the ensemble.
    Ticket {
        /// Random for each run of each member.
        issuer: i64,
        slot: u32,
        generation: u32,
    }
}

impl Ticket {
    pub fn new(issuer: i64, ConnectionId { slot, generation }: ConnectionId) -> Self {
        Self { issuer, slot, generation }
    }

    /// `None` if another issued it.
    pub fn connection(self, issuer: i64) -> Option<ConnectionId> {
        let Self { slot, generation, .. } = self;
        (self.issuer == issuer).then_some(ConnectionId { slot, generation })
    }
}

record! {
    /// A connection's wish to hold a session. The leader puts it in the log, and from there on that
    /// connection alone holds the session, if it is open. A claim to no session is a refusal.
    Claim {
        session: SessionId,
        ticket: Ticket,
        timeout_ms: i32,
    }
}

impl Claim {
    pub fn of(connection: &Connection, issuer: i64) -> Self {
        let (ticket, timeout) = (Ticket::new(issuer, connection.id), connection.timeout);
        Self { session: connection.session, ticket, timeout_ms: timeout.as_millis() as i32 }
    }
}

/// `I` is lent for encoding and owned after decoding.
pub enum Submission<'a, I = Identities> {
    /// These two come with the last zxid that the client has seen.
    Open(Claim, Zxid),
    Resume(Claim, Zxid),
    /// Who the writes that follow come from.
    Author(Claim, I),
    /// A request as the client sent it.
    Write(&'a [u8]),
    /// The session has been heard from.
    Alive(Claim),
}

impl Encode for Submission<'_, &Identities> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Open(claim, seen) => out.put((0, claim, seen)),
            Self::Resume(claim, seen) => out.put((1, claim, seen)),
            Self::Author(claim, identities) => out.put((2, claim, identities)),
            Self::Write(frame) => out.put((3, frame)),
            Self::Alive(claim) => out.put((4, claim)),
        };
    }
}

impl<'a> Decode<'a> for Submission<'a> {
    #[inline]
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.get::<i32>()? {
            0 => Self::Open(reader.get()?, reader.get()?),
            1 => Self::Resume(reader.get()?, reader.get()?),
            2 => Self::Author(reader.get()?, reader.get()?),
            3 => Self::Write(reader.get()?),
            4 => Self::Alive(reader.get()?),
            _ => return Err(Malformed),
        })
    }
}
