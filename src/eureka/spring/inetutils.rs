//! Spring Cloud's `spring.cloud.inetutils.*` keys, which choose the address that a server with
//! several network interfaces lists itself by.

use std::net::IpAddr;

use regex_lite::Regex;

use super::layers::{Layers, boolean};
use crate::config::eureka::machine::{self, InterfaceAddress};
use crate::config::values::{Parsed, items};
use crate::error::Result;

/// The one of the machine's `addresses` that the keys select, if any of them is set.
pub fn choose(layers: &Layers, addresses: fn() -> Vec<InterfaceAddress>) -> Result<Option<IpAddr>> {
    let find = |name| layers.find(&format!("spring.cloud.inetutils.{name}"));
    let ignored = layers.parse(find("ignored-interfaces"), patterns)?;
    let networks = layers.parse(find("preferred-networks"), patterns)?;
    let is_private_only = layers.parse(find("use-only-site-local-interfaces"), boolean)?;
    if ignored.is_none() && networks.is_none() && is_private_only.is_none() {
        return Ok(None);
    }
    let (ignored, networks) = (ignored.unwrap_or_default(), networks.unwrap_or_default());
    Ok(machine::choose(&addresses(), |interface, ip| {
        let address = ip.to_string();
        let holds_address =
            |(text, regex): &(String, Regex)| address.starts_with(text) || regex.is_match(&address);
        let is_preferred = if is_private_only == Some(true) {
            ip.is_private()
        } else {
            networks.is_empty() || networks.iter().any(holds_address)
        };
        is_preferred && !ignored.iter().any(|(_, regex)| regex.is_match(interface))
    }))
}

/// Each item of `list` as it was written, and as a regular expression for a whole name or address.
fn patterns(list: &str) -> Parsed<Vec<(String, Regex)>> {
    let pattern = |text: &str| match Regex::new(&format!("^(?:{text})$")) {
        Ok(regex) => Ok((text.into(), regex)),
        Err(_) => Err("expected regular expressions, such as veth.*".into()),
    };
    items(list).map(pattern).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eureka::spring::layers::Origin;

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
        assert_eq!(machine::choose(&addresses(), |_, _| true), Some([203, 0, 113, 7].into()));
        assert_eq!(machine::choose(&addresses()[..1], |_, _| true), None);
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
            assert_eq!(choose(&layers, addresses).unwrap().unwrap().to_string(), chosen, "{value}");
        }
    }

    #[test]
    fn the_loopback_address_is_among_the_machines() {
        let addresses = machine::interface_addresses();
        assert!(addresses.iter().any(|address| address.ip == IpAddr::from([127, 0, 0, 1])));
    }
}
