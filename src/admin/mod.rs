//! Views of the server's status for operators.

mod four_letter_words;

use std::time::Duration;

pub use four_letter_words::Word;

use crate::protocol::Zxid;

/// Tools choose features by the ZooKeeper release at the front.
pub const VERSION: &str = concat!("3.9.6-paddock-", env!("CARGO_PKG_VERSION"));

/// The server at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// `None` for a member that is not serving.
    pub mode: Option<Mode>,
    pub traffic: Traffic,
    pub connections: usize,
    /// Requests taken up and not yet answered.
    pub outstanding: usize,
    pub zxid: Zxid,
    pub nodes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::ReadOnly => "read-only",
        }
    }
}

/// Counts since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub notified: u64,
    pub latency: Latency,
}

/// From when the worker receives a request to when it answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    count: u64,
    total_us: u64,
    min_us: u64,
    max_us: u64,
}

impl Latency {
    #[inline]
    pub fn record(&mut self, time: Duration) {
        let time_us = time.as_micros() as u64;
        self.min_us = if self.count == 0 { time_us } else { self.min_us.min(time_us) };
        self.max_us = self.max_us.max(time_us);
        self.total_us = self.total_us.saturating_add(time_us);
        self.count += 1;
    }
}
