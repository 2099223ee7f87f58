//! Why a connection was given up.

use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

#[derive(Debug)]
pub enum Fault {
    Unreachable(io::Error),
    Lost(ErrorKind),
    TimedOut(Duration),
    SessionRefused,
    /// The reply failed the protocol's checks, for the reason given.
    WrongReply(String),
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Self::WrongReply(reason.into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => error.fmt(f),
            Self::Lost(ErrorKind::UnexpectedEof) => write!(f, "the server hung up"),
            Self::Lost(why) => write!(f, "lost the connection: {why}"),
            Self::TimedOut(wait) => write!(f, "no reply in {}", humantime::format_duration(*wait)),
            Self::SessionRefused => write!(f, "the server refused a new session"),
            Self::WrongReply(reason) => f.write_str(reason),
        }
    }
}
