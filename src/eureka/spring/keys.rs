//! The settings that each fill one field, under Spring's names and Netflix's.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::layers::Layers;
use super::peers::url;
use crate::config::eureka::ServerConfig;
use crate::config::eureka::machine;
use crate::config::values::{Parsed, host, milliseconds, number, set_host, text};
use crate::error::Result;

pub const ENVIRONMENT: &str = "eureka.environment";

struct Key {
    spring: &'static str,
    netflix: Option<&'static str>,
    apply: fn(&mut ServerConfig, &str) -> Parsed<()>,
}

/// Of two keys for one field, the later wins.
const KEYS: &[Key] = &[
    Key {
        spring: "server.port",
        netflix: Some("eureka.port"),
        apply: |config, value| number(value).map(|port| config.address.set_port(port)),
    },
    Key {
        spring: "server.address",
        netflix: None,
        apply: |config, value| set_host(&mut config.address, value),
    },
    Key {
        spring: "eureka.client.register-with-eureka",
        netflix: Some("eureka.registration.enabled"),
        apply: |config, value| switch(value).map(|on| config.registers_itself = Some(on)),
    },
    Key {
        spring: "eureka.server.my-url",
        netflix: Some("eureka.myUrl"),
        apply: |config, value| url(value).map(|url| config.own_url = Some(url)),
    },
    Key {
        spring: "eureka.server.peer-eureka-nodes-update-interval-ms",
        netflix: Some("eureka.peerEurekaNodesUpdateIntervalMs"),
        apply: |config, value| milliseconds(value).map(|t| config.peer_refresh_interval = t),
    },
    Key {
        spring: "eureka.server.peer-node-connect-timeout-ms",
        netflix: Some("eureka.peerNodeConnectTimeoutMs"),
        apply: |config, value| milliseconds(value).map(|t| config.peer_connect_timeout = t),
    },
    Key {
        spring: "eureka.server.peer-node-read-timeout-ms",
        netflix: Some("eureka.peerNodeReadTimeoutMs"),
        apply: |config, value| milliseconds(value).map(|t| config.peer_read_timeout = t),
    },
    Key {
        spring: "eureka.server.max-time-for-replication",
        netflix: Some("eureka.maxTimeForReplication"),
        apply: |config, value| milliseconds(value).map(|t| config.max_replication_delay = t),
    },
    Key {
        spring: "eureka.server.max-elements-in-peer-replication-pool",
        netflix: Some("eureka.maxElementsInPeerReplicationPool"),
        apply: |config, value| number(value).map(|max| config.max_queued_changes = max),
    },
    Key {
        spring: "eureka.server.wait-time-in-ms-when-sync-empty",
        netflix: Some("eureka.waitTimeInMsWhenSyncEmpty"),
        apply: |config, value| {
            number(value).map(|ms| config.wait_when_empty = Duration::from_millis(ms))
        },
    },
    Key {
        spring: "eureka.server.enable-self-preservation",
        netflix: Some("eureka.enableSelfPreservation"),
        apply: |config, value| switch(value).map(|on| config.self_preservation = on),
    },
    Key {
        spring: "eureka.server.renewal-percent-threshold",
        netflix: Some("eureka.renewalPercentThreshold"),
        apply: |config, value| share(value).map(|share| config.renewal_threshold = share),
    },
    Key {
        spring: "eureka.server.retention-time-in-m-s-in-delta-queue",
        netflix: Some("eureka.retentionTimeInMSInDeltaQueue"),
        apply: |config, value| milliseconds(value).map(|time| config.delta_retention = time),
    },
    Key {
        spring: "eureka.server.disable-delta",
        netflix: Some("eureka.disableDelta"),
        apply: |config, value| switch(value).map(|on| config.disable_delta = on),
    },
    Key {
        spring: "eureka.server.sync-when-timestamp-differs",
        netflix: Some("eureka.syncWhenTimestampDiffers"),
        apply: |config, value| switch(value).map(|on| config.sync_when_timestamp_differs = on),
    },
];

/// These are only shown, in the status.
const SHOWN_KEYS: &[Key] = &[
    Key {
        spring: ENVIRONMENT,
        netflix: None,
        apply: |config, value| text(value).map(|name| config.environment = name),
    },
    Key {
        spring: "eureka.datacenter",
        netflix: None,
        apply: |config, value| text(value).map(|name| config.data_center = name),
    },
];

/// These describe the server when it lists itself.
const INSTANCE_KEYS: &[Key] = &[
    Key {
        spring: "spring.application.name",
        netflix: Some("eureka.name"),
        apply: |config, value| text(value).map(|name| config.app_name = name),
    },
    Key {
        spring: "eureka.instance.appname",
        netflix: None,
        apply: |config, value| text(value).map(|name| config.app_name = name),
    },
    Key {
        spring: "eureka.instance.hostname",
        netflix: None,
        apply: |config, value| text(value).map(|name| config.host_name = Some(name)),
    },
    Key {
        spring: "eureka.instance.ip-address",
        netflix: None,
        apply: |config, value| host(value).map(|ip| config.ip_address = Some(ip)),
    },
    Key {
        spring: "eureka.instance.instance-id",
        netflix: Some("eureka.instanceId"),
        apply: |config, value| text(value).map(|id| config.instance_id = Some(id)),
    },
];

pub fn apply(layers: &Layers, config: &mut ServerConfig) -> Result {
    apply_each(KEYS, true, layers, config)?;
    apply_each(SHOWN_KEYS, false, layers, config)?;
    let may_list_itself = config.registers_itself != Some(false);
    apply_each(INSTANCE_KEYS, may_list_itself, layers, config)?;
    config.ip_address = config.ip_address.or(layers.preferred_address);
    let entry = layers.find("eureka.instance.prefer-ip-address");
    if layers.parse(entry, switch)? == Some(true) {
        let bound = Some(config.address.ip()).filter(|ip| !ip.is_unspecified());
        let ip = config.ip_address.or(bound).or_else(machine::address);
        config.host_name = Some(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string());
    }
    Ok(())
}

/// Spring starts with a placeholder that is not set, so one stops the start only if its key is
/// needed.
fn apply_each(keys: &[Key], is_needed: bool, layers: &Layers, config: &mut ServerConfig) -> Result {
    for key in keys {
        let entry = match key.netflix {
            Some(netflix) => layers.find_either(key.spring, netflix),
            None => layers.find(key.spring),
        };
        let outcome = layers.parse(entry, |value| (key.apply)(config, value));
        if is_needed {
            outcome?;
        }
    }
    Ok(())
}

/// Spring's words for a boolean.
pub fn switch(value: &str) -> Parsed<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

fn share(value: &str) -> Parsed<f64> {
    let share = value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "expected a number from 0 to 1, such as 0.85".into())
}
