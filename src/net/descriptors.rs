//! Keeps file descriptors back from connections, for the server's files and its links to peers.
//!
//! The system always hands out the lowest free number, and the limit on open files is a limit on
//! that number. A port closes at once any connection whose number is among the highest, so those
//! stay free however many clients come. This needs no count of what is open, and so it holds across
//! all ports, and across the servers that share a process.
//!
//! | Numbers, from the highest | May be held by |
//! |---|---|
//! | the first band | files, and connections that the server dials |
//! | the second, on a member | those, and connections to the peer port |
//! | all others | those, and clients of any port |

use std::io;
use std::os::fd::AsRawFd;

/// For the files that are open at one time: the log and its successor, a snapshot that is written
/// and one that arrives, the list of files, Eureka's file, a key store, and listings of folders.
const FOR_FILES: u64 = 16;

/// For each peer: a link, a lookup of its name, and the snapshot and the log that it is sent.
const FOR_EACH_PEER: u64 = 4;

/// Peers may be added later, so this share of the limit is kept back in any case.
const SHARE: u64 = 16;

/// The share stops growing at what the largest ensemble needs.
const MAX_SHARE: u64 = FOR_FILES + 255 * FOR_EACH_PEER;

/// How many descriptors each kind of port must leave alone.
#[derive(Debug, PartialEq, Eq)]
pub struct DescriptorReserve {
    pub from_peers: u64,
    pub from_clients: u64,
}

impl DescriptorReserve {
    /// `peers` counts the other members and Eureka's peers.
    pub fn new(peers: usize, has_peer_port: bool) -> Self {
        Self::within(limit(), peers as u64, has_peer_port)
    }

    fn within(limit: u64, peers: u64, has_peer_port: bool) -> Self {
        let own = (FOR_FILES + peers * FOR_EACH_PEER).max((limit / SHARE).min(MAX_SHARE));
        let for_peer_port = if has_peer_port { own / 2 } else { 0 };
        Self { from_peers: own, from_clients: own + for_peer_port }
    }
}

/// Fails if `connection` has one of the `reserved` highest descriptors.
pub fn check(connection: &impl AsRawFd, reserved: u64) -> io::Result<()> {
    // The limit is read each time, since an operator may raise it while the server runs.
    let limit = limit();
    if (connection.as_raw_fd() as u64) < limit.saturating_sub(reserved) {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "Too many open files: the limit is {limit}, and {reserved} are kept for files and peers"
    )))
}

fn limit() -> u64 {
    rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_follows_the_peers_and_the_limit() {
        for (limit, peers, from_peers, from_clients) in [
            (48, 0, 16, 16),
            (128, 2, 24, 36),
            (1024, 2, 64, 96),
            (1024, 20, 96, 144),
            (u64::MAX, 2, 1036, 1554),
        ] {
            let reserve = DescriptorReserve::within(limit, peers, peers > 0);
            assert_eq!(reserve, DescriptorReserve { from_peers, from_clients });
        }
    }
}
