//! The settings that each fill one field, under Spring's names and Netflix's.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::layers::{Layers, boolean};
use super::peers::url;
use crate::config::eureka::ServerConfig;
use crate::config::eureka::machine;
use crate::config::values::{Parsed, host, milliseconds, number, set_host};
use crate::error::Result;

pub const ENVIRONMENT: &str = "eureka.environment";

struct Key {
    spring: &'static str,
    netflix: Option<&'static str>,
    apply: fn(&mut ServerConfig, &str) -> Parsed<()>,
}

/// Makes a table of [`Key`]s. Each row has Spring's name, Netflix's if there is one, and a
/// statement that parses the value into its field.
macro_rules! keys {
    (|$config:ident, $value:ident| $($spring:literal $(| $netflix:literal)?, $apply:expr;)*) => {
        &[$(Key {
            spring: $spring,
            netflix: [$($netflix)?].first().copied(),
            apply: |$config, $value| {
                $apply;
                Ok(())
            },
        }),*]
    };
}

/// Of two keys for one field, the later wins.
const KEYS: &[Key] = keys! { |config, value|
    "server.port" | "eureka.port",
        config.address.set_port(number(value)?);
    "server.address",
        set_host(&mut config.address, value)?;
    "eureka.client.register-with-eureka" | "eureka.registration.enabled",
        config.registers_itself = Some(boolean(value)?);
    "eureka.server.my-url" | "eureka.myUrl",
        config.own_url = Some(url(value)?);
    "eureka.server.peer-eureka-nodes-update-interval-ms"
        | "eureka.peerEurekaNodesUpdateIntervalMs",
        config.peer_refresh_interval = milliseconds(value)?;
    "eureka.server.peer-node-connect-timeout-ms" | "eureka.peerNodeConnectTimeoutMs",
        config.peer_connect_timeout = milliseconds(value)?;
    "eureka.server.peer-node-read-timeout-ms" | "eureka.peerNodeReadTimeoutMs",
        config.peer_read_timeout = milliseconds(value)?;
    "eureka.server.max-time-for-replication" | "eureka.maxTimeForReplication",
        config.max_replication_delay = milliseconds(value)?;
    "eureka.server.max-elements-in-peer-replication-pool"
        | "eureka.maxElementsInPeerReplicationPool",
        config.max_queued_changes = number(value)?;
    "eureka.server.wait-time-in-ms-when-sync-empty" | "eureka.waitTimeInMsWhenSyncEmpty",
        config.wait_when_empty = Duration::from_millis(number(value)?);
    "eureka.server.enable-self-preservation" | "eureka.enableSelfPreservation",
        config.self_preservation = boolean(value)?;
    "eureka.server.renewal-percent-threshold" | "eureka.renewalPercentThreshold",
        config.renewal_threshold = fraction(value)?;
    "eureka.server.retention-time-in-m-s-in-delta-queue" | "eureka.retentionTimeInMSInDeltaQueue",
        config.delta_retention = milliseconds(value)?;
    "eureka.server.disable-delta" | "eureka.disableDelta",
        config.disable_delta = boolean(value)?;
    "eureka.server.sync-when-timestamp-differs" | "eureka.syncWhenTimestampDiffers",
        config.sync_when_timestamp_differs = boolean(value)?;
};

/// These are only shown, in the status.
const SHOWN_KEYS: &[Key] = keys! { |config, value|
    "eureka.environment",
        config.environment = value.into();
    "eureka.datacenter",
        config.data_center = value.into();
};

/// These describe the server when it lists itself.
const INSTANCE_KEYS: &[Key] = keys! { |config, value|
    "spring.application.name" | "eureka.name",
        config.app_name = value.into();
    "eureka.instance.appname",
        config.app_name = value.into();
    "eureka.instance.hostname",
        config.host_name = Some(value.into());
    "eureka.instance.ip-address",
        config.ip_address = Some(host(value)?);
    "eureka.instance.instance-id" | "eureka.instanceId",
        config.instance_id = Some(value.into());
};

pub fn apply(layers: &Layers, config: &mut ServerConfig) -> Result {
    apply_each(KEYS, true, layers, config)?;
    apply_each(SHOWN_KEYS, false, layers, config)?;
    let may_list_itself = config.registers_itself != Some(false);
    apply_each(INSTANCE_KEYS, may_list_itself, layers, config)?;
    config.ip_address = config.ip_address.or(layers.preferred_address);
    if layers.boolean("eureka.instance.prefer-ip-address")? == Some(true) {
        let bound = Some(config.address.ip()).filter(|ip| !ip.is_unspecified());
        let ip = config.ip_address.or(bound).or_else(machine::address);
        config.host_name = Some(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string());
    }
    Ok(())
}

/// A bad value, such as a placeholder that is not set, stops the start only if `is_needed`. Spring
/// too starts as long as it never reads the key.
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

fn fraction(value: &str) -> Parsed<f64> {
    let number = value.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| "expected a number from 0 to 1, such as 0.85".into())
}
