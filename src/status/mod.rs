//! Modes and counters: the plain values in which every part of the server reports on itself.

mod ensemble;
mod timing;

pub use ensemble::{EnsembleStatus, PeerStatus};
pub use timing::{Histogram, Latency};

/// The role in which a server serves ZooKeeper's clients.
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
