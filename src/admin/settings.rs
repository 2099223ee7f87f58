//! The settings that `conf` shows. They are picked by name, so that no secret can slip in.

use std::path::{self, PathBuf};

use crate::config::Config;

pub struct ShownSettings {
    pub client_port: i32,
    pub secure_client_port: i32,
    pub data_dir: String,
    pub data_log_dir: String,
    pub tick_ms: u64,
    pub max_client_connections: usize,
    pub min_session_timeout_ms: u64,
    pub max_session_timeout_ms: u64,
    pub server_id: u32,
}

impl ShownSettings {
    pub fn of(config: &Config) -> Self {
        let files_in = |directory: Option<&PathBuf>| {
            let files = directory.and_then(|it| path::absolute(it.join("version-2")).ok());
            files.map_or("(in memory)".into(), |files| files.display().to_string())
        };
        let (min_timeout, max_timeout) = config.session_timeouts();
        let plain_port = config.tls.has_plain_port().then_some(config.address.port());
        Self {
            client_port: plain_port.map_or(-1, i32::from),
            secure_client_port: config.tls.port.map_or(-1, i32::from),
            data_dir: files_in(config.data_dir.as_ref()),
            data_log_dir: files_in(config.data_log_dir.as_ref().or(config.data_dir.as_ref())),
            tick_ms: config.tick.as_millis() as u64,
            max_client_connections: config.max_connections_per_address.unwrap_or(0),
            min_session_timeout_ms: min_timeout.as_millis() as u64,
            max_session_timeout_ms: max_timeout.as_millis() as u64,
            server_id: config.ensemble.as_ref().map_or(0, |ensemble| ensemble.id.0),
        }
    }
}
