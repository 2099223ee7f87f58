//! The poll thread: listeners, dialling, connections, TLS, buffers and framing. It knows no protocol
//! beyond the length prefix.
//!
//! It reports [`Event`]s and obeys [`Command`]s, a batch of each per turn. Both directions have
//! flow control: a connection is not read while too much of its input is not yet consumed, and the other
//! side learns how much output has left, so that it can stop producing more.

mod buffer_pool;
mod dial;
mod encryption;
mod framed_stream;
mod listener;
mod mailbox;
mod poll_loop;

use std::net::SocketAddr;

use crate::tls::Names;

pub use buffer_pool::BufferPool;
pub use dial::Dial;
pub use encryption::Encryption;
pub use framed_stream::{FramedStream, Received, split_frame};
pub use listener::{Listener, Service};
pub use mailbox::{Mailbox, MailboxSender, mailbox};
pub use poll_loop::{LINGER, PollHandle, PollLoop};

/// A connection is not read while this much of its input is unconsumed. One frame may exceed it.
const INPUT_WINDOW_BYTES: usize = 256 << 10;

/// Output is reported as flushed in steps of at least this, which spares most turns a message.
pub const FLUSH_REPORT_BYTES: usize = 64 << 10;

/// The start of a frame is reported from this length on.
const PARTIAL_FRAME_REPORT_BYTES: usize = 16 << 10;

/// Names one connection for good: its slot is reused, its generation is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub slot: u32,
    pub generation: u32,
}

impl ConnectionId {
    /// No connection has it.
    pub const NONE: Self = Self { slot: u32::MAX, generation: 0 };
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// `listener` is an index into the service's [`listeners`](Service::listeners).
    Accepted { peer: SocketAddr, listener: usize },
    /// The [`Dial`] with this tag has begun. It takes output at once, and is lost if it fails.
    Dialled(u64),
    /// The client has proved a trusted certificate. This comes before its first frames.
    Certified(Box<Names>),
    /// One or more whole frames, each with its length prefix. Without framing, whatever has come.
    Frames(Vec<u8>),
    /// The input ends here.
    InputEnded(InputEnd),
    /// This much of a long frame has come. Zero once it is whole.
    PartialFrame(usize),
    /// This many more bytes have left.
    Flushed(usize),
    /// The connection is gone. It takes no more commands.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputEnd {
    /// The peer has closed its side, and may still be reading.
    Eof,
    /// These bytes stand where a length should, and are negative or over the limit.
    BadLength([u8; 4]),
}

#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
pub enum Command {
    /// Makes a connection, and so is addressed to [`ConnectionId::NONE`].
    Dial(Box<Dial>),
    /// Changes the longest frame, once the peer has shown that it can be trusted with the memory.
    AllowFrames { max_bytes: usize },
    /// Sends `bytes`, and makes room for `consumed_bytes` more of input.
    Send { bytes: Vec<u8>, consumed_bytes: usize },
    /// Closes once the output has left, or has had time to.
    Close,
    /// Closes now.
    Abort,
}

pub type Events = Vec<(ConnectionId, Event)>;
pub type Commands = Vec<(ConnectionId, Command)>;
