//! Why a connection was given up.

use std::time::Duration;
use std::{fmt, io};

use crate::protocol::{ErrorCode, Malformed, Stat};

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Lost(io::ErrorKind),
    Silent(Duration),
    FrameLength(i32),
    Unasked,
    Malformed,
    SessionRefused,
    Xid { got: i32, expected: i32 },
    Error(i32),
    DataLength { got: usize, expected: usize },
    Data,
    Path,
    Stat(Box<Stat>),
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost(io::ErrorKind::UnexpectedEof) => write!(f, "the server hung up"),
            Self::Lost(why) => write!(f, "lost the connection: {why}"),
            Self::Silent(wait) => write!(f, "no reply in {}", humantime::format_duration(*wait)),
            Self::FrameLength(length) => write!(f, "the reply claims a length of {length} bytes"),
            Self::Unasked => write!(f, "a reply came that no request asked for"),
            Self::Malformed => write!(f, "the reply is malformed"),
            Self::SessionRefused => write!(f, "the server refused a new session"),
            Self::Xid { got, expected } => write!(f, "the reply has xid {got}, not {expected}"),
            Self::Error(number) => match ErrorCode::from_int(*number) {
                Some(code) => write!(f, "the reply is error {number} ({code:?})"),
                None => write!(f, "the reply is error {number}"),
            },
            Self::DataLength { got, expected } => {
                write!(f, "the reply has {got} bytes of data, not {expected}")
            }
            Self::Data => write!(f, "the reply's data is not what was written"),
            Self::Path => write!(f, "the reply names another path"),
            Self::Stat(stat) => write!(f, "the reply's stat cannot be right: {stat:?}"),
        }
    }
}
