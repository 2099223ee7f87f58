//! Whom a certificate names.

use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// As Java's `X500Principal.getName()` writes it.
    pub subject: String,
    /// The alternative names. As in Java, a certificate without any goes by its common name.
    pub hosts: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl Names {
    /// `host` is a name or an address. A wildcard stands for one whole label of a name.
    pub fn includes(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.addresses.contains(&address.to_canonical());
        }
        let host = host.trim_end_matches('.');
        let domain = host.split_once('.').map_or("", |(_, domain)| domain);
        self.hosts.iter().any(|name| match name.strip_prefix("*.") {
            Some(parent) => parent.contains('.') && parent.eq_ignore_ascii_case(domain),
            None => name.eq_ignore_ascii_case(host),
        })
    }

    /// The message for a certificate that does not name `host`.
    pub fn mismatch(&self, host: &str) -> String {
        let addresses = self.addresses.iter().map(IpAddr::to_string);
        let names: Vec<_> = self.hosts.iter().cloned().chain(addresses).collect();
        format!("its certificate is for {names:?}, not for {host}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_and_never_for_an_address() {
        let hosts = ["*.zk.test", "Plain.test", "*.org", "*.0.0.2"].map(String::from).into();
        let names = Names { hosts, addresses: vec![[10, 0, 0, 1].into()], ..Names::default() };
        for host in ["a.zk.test", "A.ZK.test.", "plain.TEST", "10.0.0.1", "::ffff:10.0.0.1"] {
            assert!(names.includes(host), "{host}");
        }
        for host in ["zk.test", "a.b.zk.test", "a.plain.test", "a.org", "10.0.0.2", ""] {
            assert!(!names.includes(host), "{host}");
        }
    }
}
