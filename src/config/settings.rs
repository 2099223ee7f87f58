//! Settings as they were written, gathered from a file and from flags.

use std::net::Ipv6Addr;
use std::path::Path;

use log::{info, warn};

use super::keys::{KEYS, REFUSALS, SUPER_DIGEST, WAIVERS, WITHOUT_EFFECT};
use super::properties::{self, Property, printable};
use super::{Config, file, values};
use crate::error::{Error, Result};

struct Entry {
    key: String,
    value: String,
    /// Where it was written, as an error should say it.
    source: String,
}

impl Entry {
    fn is(&self, name: &str) -> bool {
        self.key.eq_ignore_ascii_case(name)
    }

    fn begins(&self, prefix: &str) -> bool {
        self.key.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    }

    fn error(&self, problem: impl AsRef<str>) -> Error {
        let value =
            if self.is(SUPER_DIGEST) { String::new() } else { format!(" {:?}", self.value) };
        Error::Config(format!("{}{value}: {}", self.source, problem.as_ref()))
    }
}

/// Of two entries for one key, the later wins.
#[derive(Default)]
pub struct Settings {
    entries: Vec<Entry>,
    /// The `zoo.cfg`, if there is one. It brings ZooKeeper's defaults with it.
    file: Option<String>,
    /// Overrules `dataDir`.
    pub in_memory: bool,
}

impl Settings {
    pub fn from_zoo_cfg(path: &Path) -> Result<Self> {
        let mut settings = Self { file: Some(path.display().to_string()), ..Self::default() };
        settings.read(path)?;
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, value: &str, source: String) {
        self.take(key.trim());
        self.entries.push(Entry { key: key.trim().into(), value: value.trim().into(), source });
    }

    /// Takes `key=value` as the JVM's `-D` does, with or without the `zookeeper.` prefix.
    pub fn define(&mut self, definition: &str) {
        let (key, value) = definition.split_once('=').unwrap_or((definition, ""));
        let source = format!("-D{}", printable(key));
        self.set(key.strip_prefix("zookeeper.").unwrap_or(key), value, source);
    }

    /// Drops all but these keys, and with them any reason to refuse the others.
    #[cfg(feature = "inspect")]
    pub fn keep_only(&mut self, keys: &[&str]) {
        self.entries.retain(|entry| keys.iter().any(|key| entry.is(key)));
        self.set("clientPort", "0", String::new());
    }

    pub fn into_config(mut self) -> Result<Config> {
        if let Some(entry) = self.take("dynamicConfigFile") {
            self.read(&values::path(&entry.value).map_err(|problem| entry.error(problem))?)?;
            // The dynamic file's own version.
            self.take("version");
        }
        self.adopt_server_line()?;
        let mut config = self.defaults()?;
        let mut without_effect = Vec::new();
        for entry in &self.entries {
            let refusal = REFUSALS.iter().find(|refusal| match refusal.name.ends_with('.') {
                true => entry.begins(refusal.name),
                false => entry.is(refusal.name),
            });
            if let Some(key) = KEYS.iter().find(|key| entry.is(key.name)) {
                if WAIVERS.contains(&key.name) && entry.key != key.name {
                    return Err(
                        entry.error(format!("ZooKeeper ignores it unless spelt {}", key.name))
                    );
                }
                (key.apply)(&mut config, &entry.value).map_err(|problem| entry.error(problem))?;
            } else if let Some(refusal) = refusal {
                if !refusal.unless.is_some_and(|value| entry.value.eq_ignore_ascii_case(value)) {
                    return Err(
                        entry.error(format!("Paddock does not support {}", refusal.lacking))
                    );
                }
            } else if WITHOUT_EFFECT.split(' ').any(|prefix| entry.begins(prefix)) {
                without_effect.push(printable(&entry.key));
            } else if entry.begins("zookeeper.") {
                warn!("{}: ignored, as by ZooKeeper; leave `zookeeper.` out", entry.source);
            } else {
                warn!("{}: ignored, since there is no such setting", entry.source);
            }
        }
        if self.in_memory {
            (config.data_dir, config.data_log_dir) = (None, None);
        }
        config.validate()?;
        if !without_effect.is_empty() {
            info!("these settings have no effect on Paddock: {}", without_effect.join(", "));
        }
        Ok(config)
    }

    fn read(&mut self, path: &Path) -> Result {
        let name = path.display();
        for Property { line, key, value } in file::parse(path, properties::parse)? {
            self.set(&key, &value, format!("{name}, line {line}: {}", printable(&key)));
        }
        Ok(())
    }

    fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.is(key))
    }

    fn take(&mut self, key: &str) -> Option<Entry> {
        self.entries.extract_if(.., |entry| entry.is(key)).next()
    }

    /// One `server.N=host:port:port;[address:]port` line means a single server, and may be all
    /// that gives its client port.
    fn adopt_server_line(&mut self) -> Result {
        let lines: Vec<_> = self.entries.extract_if(.., |entry| entry.begins("server.")).collect();
        if let Some(second) = lines.get(1) {
            return Err(second.error("Paddock does not support ensembles"));
        }
        let Some(line) = lines.first() else { return Ok(()) };
        let Some((_, client)) = line.value.split_once(';') else { return Ok(()) };
        let (address, port) = client.rsplit_once(':').unwrap_or(("", client));
        for (key, value) in [("clientPortAddress", address), ("clientPort", port)] {
            if !value.is_empty() && !self.has(key) {
                self.set(key, value, line.source.clone());
            }
        }
        Ok(())
    }

    fn defaults(&self) -> Result<Config> {
        let mut config = Config::with_data_dir("paddock-data");
        config.address.set_port(2181);
        if let Some(file) = &self.file {
            let required = [("clientPort", true), ("dataDir", !self.in_memory)];
            if let Some((key, _)) = required.iter().find(|(key, needed)| *needed && !self.has(key))
            {
                return Err(Error::Config(format!("{file}: {key} is not set")));
            }
            config.address.set_ip(Ipv6Addr::UNSPECIFIED.into());
            config.max_connections_per_address = Some(60);
        }
        Ok(config)
    }
}
