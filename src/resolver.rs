//! Looks a host's name up.

use std::net::{IpAddr, ToSocketAddrs};

/// May block. IPv4 comes first, as Java has it, and a name that is not known has no address.
pub fn look_up(host: &str) -> Vec<IpAddr> {
    let found = (host, 0).to_socket_addrs().into_iter().flatten();
    let mut addresses: Vec<_> = found.map(|address| address.ip()).collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}
