//! Looks host names up. A lookup may block, so a server does it at its start or on a helper thread.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

/// The addresses of `host` at `port`. IPv4 comes first, as in Java.
pub fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

/// As [`resolve`], without a port. A name that is not known has no address.
pub fn look_up(host: &str) -> Vec<IpAddr> {
    resolve(host, 0).unwrap_or_default().iter().map(SocketAddr::ip).collect()
}
