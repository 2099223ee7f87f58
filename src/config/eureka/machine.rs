//! This machine's name, and the address by which a server lists itself.

use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};

use crate::config::values;

/// One address of a network interface.
pub struct InterfaceAddress {
    pub ip: IpAddr,
    interface: String,
    index: u32,
    is_up: bool,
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

pub fn machine_name() -> Option<String> {
    gethostname::gethostname().into_string().ok()
}

/// The address that Spring Cloud would register. The machine's name is the last resort, since
/// `/etc/hosts` often maps it to a loopback address, which no other machine can call.
pub fn machine_address() -> Option<IpAddr> {
    choose(&interface_addresses(), |_, _| true).or_else(|| values::host(&machine_name()?).ok())
}

/// Of the IPv4 addresses that are up, are not loopback and pass `accepts`, the first on the
/// interface with the lowest index.
fn choose(
    addresses: &[InterfaceAddress],
    accepts: impl Fn(&str, Ipv4Addr) -> bool,
) -> Option<IpAddr> {
    let candidates = addresses.iter().filter(|address| match address.ip {
        IpAddr::V4(ip) => address.is_up && !ip.is_loopback() && accepts(&address.interface, ip),
        IpAddr::V6(_) => false,
    });
    candidates.min_by_key(|address| address.index).map(|address| address.ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses() -> Vec<InterfaceAddress> {
        let rows = [
            ("lo", 1, true, "127.0.1.1"),
            ("docker0", 5, true, "172.17.0.1"),
            ("eth0", 2, false, "10.0.0.1"),
            ("eth1", 3, true, "fd00::1"),
            ("eth1", 3, true, "203.0.113.7"),
            ("eth1", 3, true, "192.168.1.7"),
        ];
        let address = |(interface, index, is_up, ip): (&str, _, _, &str)| InterfaceAddress {
            ip: ip.parse().unwrap(),
            interface: interface.into(),
            index,
            is_up,
        };
        rows.map(address).into()
    }

    #[test]
    fn the_first_interface_that_others_can_call_gives_the_address() {
        assert_eq!(choose(&addresses(), |_, _| true), Some([203, 0, 113, 7].into()));
        assert_eq!(choose(&addresses()[..1], |_, _| true), None);
    }

    #[test]
    fn the_loopback_address_is_among_the_machines() {
        assert!(interface_addresses().iter().any(|address| address.ip == Ipv4Addr::LOCALHOST));
    }
}
