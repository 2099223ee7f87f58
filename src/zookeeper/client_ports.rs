//! The ports for ZooKeeper's clients: plain, secure, or both.

use crate::config::Config;

/// Whether the service's listener with this index is the secure port, which comes last.
pub fn is_secure(config: &Config, listener: usize) -> bool {
    listener > 0 || !config.tls.has_plain_port()
}
