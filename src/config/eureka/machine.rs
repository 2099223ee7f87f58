//! This machine's name, and the address by which a server lists itself.

use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use regex_lite::Regex;

use super::keys::switch;
use super::layers::Layers;
use crate::config::values;
use crate::error::Result;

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

/// The address that `spring.cloud.inetutils.*` selects, if any of those keys is set.
pub(super) fn preferred_address(layers: &Layers) -> Result<Option<IpAddr>> {
    Ok(Preferences::read(layers)?.and_then(|it| it.choose(&interface_addresses())))
}

struct Preferences {
    ignored_interfaces: Vec<Pattern>,
    networks: Vec<Pattern>,
    is_private_only: bool,
}

/// A regular expression for a whole name or address.
struct Pattern {
    text: String,
    regex: Regex,
}

impl Preferences {
    fn read(layers: &Layers) -> Result<Option<Self>> {
        let find = |name| layers.find(&format!("spring.cloud.inetutils.{name}"));
        let pattern = |text: &str| match Regex::new(&format!("^(?:{text})$")) {
            Ok(regex) => Ok(Pattern { text: text.into(), regex }),
            Err(_) => Err("expected regular expressions, such as veth.*".to_owned()),
        };
        let patterns = |list: &str| values::items(list).map(pattern).collect();
        let ignored = layers.parse(find("ignored-interfaces"), patterns)?;
        let networks = layers.parse(find("preferred-networks"), patterns)?;
        let is_private_only = layers.parse(find("use-only-site-local-interfaces"), switch)?;
        let is_set = ignored.is_some() || networks.is_some() || is_private_only.is_some();
        Ok(is_set.then(|| Self {
            ignored_interfaces: ignored.unwrap_or_default(),
            networks: networks.unwrap_or_default(),
            is_private_only: is_private_only == Some(true),
        }))
    }

    fn choose(&self, addresses: &[InterfaceAddress]) -> Option<IpAddr> {
        choose(addresses, |interface, ip| {
            let address = ip.to_string();
            let holds = |it: &Pattern| it.regex.is_match(&address) || address.starts_with(&it.text);
            let is_preferred = if self.is_private_only {
                ip.is_private()
            } else {
                self.networks.is_empty() || self.networks.iter().any(holds)
            };
            is_preferred && !self.ignored_interfaces.iter().any(|it| it.regex.is_match(interface))
        })
    }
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
    use crate::config::eureka::layers::Origin;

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
    fn springs_preferences_narrow_the_choice() {
        for (key, value, chosen) in [
            ("ignored-interfaces", "docker0, eth", "203.0.113.7"),
            ("ignored-interfaces", "eth.*", "172.17.0.1"),
            ("preferred-networks", "10.0, 192.168", "192.168.1.7"),
            ("preferred-networks", r"172\.1[6-9]\..*", "172.17.0.1"),
            ("use-only-site-local-interfaces", "true", "192.168.1.7"),
        ] {
            let mut layers = Layers::default();
            layers.set(Origin::File, &format!("spring.cloud.inetutils.{key}"), value, key.into());
            let preferences = Preferences::read(&layers).unwrap().unwrap();
            assert_eq!(preferences.choose(&addresses()).unwrap().to_string(), chosen, "{value}");
        }
    }

    #[test]
    fn the_loopback_address_is_among_the_machines() {
        assert!(interface_addresses().iter().any(|address| address.ip == Ipv4Addr::LOCALHOST));
    }
}
