//! This machine's name and addresses, by which a Eureka server lists itself.

use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};

use crate::config::values;

/// One address of a network interface.
pub struct InterfaceAddress {
    pub ip: IpAddr,
    pub interface: String,
    /// The system's number for the interface.
    pub index: u32,
    pub is_up: bool,
}

/// Every address of this machine, with each interface's primary address first.
pub fn interface_addresses() -> Vec<InterfaceAddress> {
    let addresses = getifaddrs().into_iter().flatten().filter_map(|found| {
        let address = found.address?;
        let ipv4 = address.as_sockaddr_in().map(|address| address.ip().into());
        let ip = ipv4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))?;
        // An alias such as `eth0:1` belongs to `eth0`.
        let interface = found.interface_name.split(':').next()?;
        Some(InterfaceAddress {
            ip,
            interface: interface.into(),
            index: if_nametoindex(interface).ok()?,
            is_up: found.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING),
        })
    });
    addresses.collect()
}

pub fn name() -> Option<String> {
    gethostname::gethostname().into_string().ok()
}

/// The address that Spring Cloud would register. The machine's name is the last resort, since
/// `/etc/hosts` often maps it to a loopback address, which no other machine can call.
pub fn address() -> Option<IpAddr> {
    choose(&interface_addresses(), |_, _| true).or_else(|| values::host(&name()?).ok())
}

/// Of the IPv4 addresses that are up, are not loopback and pass `accepts`, the first on the
/// interface with the lowest index.
pub fn choose(
    addresses: &[InterfaceAddress],
    accepts: impl Fn(&str, Ipv4Addr) -> bool,
) -> Option<IpAddr> {
    let candidates = addresses.iter().filter(|address| match address.ip {
        IpAddr::V4(ip) => address.is_up && !ip.is_loopback() && accepts(&address.interface, ip),
        IpAddr::V6(_) => false,
    });
    candidates.min_by_key(|address| address.index).map(|address| address.ip)
}
