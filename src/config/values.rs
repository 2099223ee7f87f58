//! Parsers for the values of settings. Each error says what was expected.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use crate::resolver::resolve;

/// The error says what is wrong with the value. The caller adds where it was written.
pub type Parsed<T> = Result<T, String>;

/// Decimal, or hexadecimal as `jute.maxbuffer` is often written.
pub fn number<T: TryFrom<i64>>(value: &str) -> Parsed<T> {
    let number = match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16),
        None => value.parse(),
    };
    let advice = if value.contains('#') { "; a comment needs a line of its own" } else { "" };
    let number = number.map_err(|_| format!("expected a whole number{advice}"))?;
    T::try_from(number).map_err(|_| "the number is out of range".into())
}

pub fn positive(value: &str) -> Parsed<u64> {
    limit(value)?.ok_or_else(|| "expected a number above zero".into())
}

/// A limit, where zero or less means that there is none.
pub fn limit<T: TryFrom<i64>>(value: &str) -> Parsed<Option<T>> {
    (number::<i64>(value)? > 0).then(|| number(value)).transpose()
}

pub fn milliseconds(value: &str) -> Parsed<Duration> {
    positive(value).map(Duration::from_millis)
}

/// ZooKeeper writes "the default" as -1.
pub fn optional_milliseconds(value: &str) -> Parsed<Option<Duration>> {
    Ok(limit(value)?.map(Duration::from_millis))
}

pub fn boolean(value: &str) -> Parsed<bool> {
    value.to_ascii_lowercase().parse().map_err(|_| "expected true or false".into())
}

/// Whether `value` gives up a protection. ZooKeeper takes only the exact word `risky` to mean
/// that, so a near miss would mean one thing to it and another to its reader.
pub fn waiver(value: &str, risky: &str, safe: [&str; 2]) -> Parsed<bool> {
    if value == risky || safe.iter().any(|word| value.eq_ignore_ascii_case(word)) {
        return Ok(value == risky);
    }
    Err(format!("expected yes or no; ZooKeeper reads all but `{risky}` as `{}`", safe[0]))
}

pub fn path(value: &str) -> Parsed<PathBuf> {
    if value.is_empty() || value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("expected a path, in UTF-8".into());
    }
    Ok(value.into())
}

/// A path, or a `file:` URL.
pub fn file_location(value: &str) -> Parsed<PathBuf> {
    path(value.strip_prefix("file://").or(value.strip_prefix("file:")).unwrap_or(value))
}

/// An IP address, or a name that is resolved now.
pub fn host(value: &str) -> Parsed<IpAddr> {
    let mut address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
    set_host(&mut address, value).map(|()| address.ip())
}

/// Moves `address` to a host, and keeps its port. A link-local IPv6 address keeps its interface
/// too, as in `fe80::1%eth0`. Java allows one after any IPv6 address, where it means nothing.
pub fn set_host(address: &mut SocketAddr, value: &str) -> Parsed<()> {
    let value = value.trim_matches(['[', ']']);
    let unscoped = value.split_once('%').and_then(|(ip, _)| ip.parse::<Ipv6Addr>().ok());
    let port = address.port();
    let found = match unscoped {
        Some(ip) if !ip.is_unicast_link_local() => Some((ip, port).into()),
        _ => resolve(value, port).unwrap_or_default().first().copied(),
    };
    *address = found.ok_or("expected an address or a known name")?;
    Ok(())
}

/// Whether `path` can stand in a URL without escapes.
pub fn is_plain_url_path(path: &str) -> bool {
    path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte))
}

pub fn digest_id(value: &str) -> Parsed<String> {
    match value.split_once(':') {
        Some((_, hash)) if hash.len() == 28 => Ok(value.into()),
        _ => Err("expected user:base64(sha1(user:password))".into()),
    }
}

/// The items between commas, trimmed, and without the empty ones.
pub fn items(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The items between commas or spaces.
pub fn list(value: &str) -> Parsed<Vec<String>> {
    Ok(items(value).flat_map(str::split_whitespace).map(Into::into).collect())
}

/// A [`list`] in lower case.
pub fn words(value: &str) -> Parsed<Vec<String>> {
    list(&value.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_local_address_keeps_its_interface() {
        for (value, moved) in [("[fe80::1%1]", "[fe80::1%1]:7"), ("::1%lo", "[::1]:7")] {
            let mut address = SocketAddr::from((Ipv4Addr::LOCALHOST, 7));
            set_host(&mut address, value).unwrap();
            assert_eq!(address.to_string(), moved);
        }
    }
}
