//! Where Spring's actuator is served.

use super::keys::switch;
use super::layers::Layers;
use crate::config::eureka::ServerConfig;
use crate::config::values::{Parsed, number, set_host};
use crate::error::Result;

pub fn apply(layers: &Layers, config: &mut ServerConfig) -> Result {
    let find = |name: &str| layers.find(&format!("management.{name}"));
    if let Some(path) = layers.parse(find("endpoints.web.base-path"), path)? {
        config.management_path = path;
    }
    // With the main port's number, or -1, Spring opens no second port.
    let port = layers.parse(find("server.port"), |value| match value {
        "-1" => Ok(None),
        _ => number::<u16>(value).map(Some),
    })?;
    let Some(port) = port.flatten().filter(|&port| port == 0 || port != config.address.port())
    else {
        return Ok(());
    };
    // Spring would listen on every interface, even if the main port is on loopback.
    let mut address = config.address;
    address.set_port(port);
    layers.parse(find("server.address"), |value| set_host(&mut address, value))?;
    config.management_address = Some(address);
    config.management_is_plain = layers.parse(find("server.ssl.enabled"), switch)? == Some(false);
    let base = find("server.base-path").or_else(|| find("server.servlet.context-path"));
    if let Some(base) = layers.parse(base, path)? {
        config.management_path.insert_str(0, &base);
    }
    Ok(())
}

/// With a slash at its start and none at its end, so that the root is empty.
fn path(value: &str) -> Parsed<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    match value.trim_matches('/') {
        "" => Ok(String::new()),
        path if path.bytes().all(is_plain) => Ok(format!("/{path}")),
        _ => Err("expected a path such as /actuator".into()),
    }
}
