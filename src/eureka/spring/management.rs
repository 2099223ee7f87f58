//! The port and the path of Spring's actuator, which serves the health check.

use super::layers::Layers;
use crate::config::eureka::ServerConfig;
use crate::config::values::{Parsed, is_plain_url_path, number, set_host};
use crate::error::Result;

pub fn apply(layers: &Layers, config: &mut ServerConfig) -> Result {
    if let Some(path) = layers.get("management.endpoints.web.base-path", path)? {
        config.management_path = path;
    }
    let port = layers.get("management.server.port", |value| match value {
        "-1" => Ok(None),
        _ => number::<u16>(value).map(Some),
    })?;
    // With -1, or the main port's number, Spring opens no second port.
    let is_second = |&port: &u16| port == 0 || port != config.address.port();
    let Some(port) = port.flatten().filter(is_second) else { return Ok(()) };
    // Spring would listen on every interface. Paddock goes no wider than the main port.
    let mut address = config.address;
    address.set_port(port);
    layers.get("management.server.address", |value| set_host(&mut address, value))?;
    config.management_address = Some(address);
    config.management_is_plain = layers.boolean("management.server.ssl.enabled")? == Some(false);
    let base = layers.find("management.server.base-path");
    let base = base.or_else(|| layers.find("management.server.servlet.context-path"));
    if let Some(base) = layers.parse(base, path)? {
        config.management_path.insert_str(0, &base);
    }
    Ok(())
}

/// A path with a slash at its start and none at its end, so that the root is empty.
fn path(value: &str) -> Parsed<String> {
    match value.trim_matches('/') {
        "" => Ok(String::new()),
        path if is_plain_url_path(path) => Ok(format!("/{path}")),
        _ => Err("expected a path such as /actuator".into()),
    }
}
