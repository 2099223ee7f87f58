//! What the page polls for: health, members, and the counters behind its charts.

use serde_json::{Value, json};

use super::Answer;
use crate::admin::{Backend, Caller, EnsembleStatus, Status};

#[cfg_attr(not(feature = "eureka"), allow(unused_variables))]
pub fn answer(caller: &Caller, backend: &Backend) -> Answer {
    let status = backend.config.zookeeper.then(|| backend.status()).transpose()?;
    #[cfg(feature = "eureka")]
    let eureka = super::registry::summary(caller, backend)?;
    #[cfg(not(feature = "eureka"))]
    let eureka = Value::Null;
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "zookeeper": status.as_ref().map(zookeeper),
        "eureka": eureka,
    }))
}

fn zookeeper(status: &Status) -> Value {
    json!({
        "mode": status.mode.map(|mode| mode.name()),
        "uptimeMs": status.uptime.as_millis() as u64,
        "zxid": status.zxid.to_string(),
        "nodes": status.nodes,
        "dataBytes": status.data_bytes,
        "sessions": status.sessions,
        "connections": status.connections,
        "watches": status.watches,
        "requests": status.request_times.count(),
        "requestTimeUs": status.request_times.total_us,
        "ensemble": status.ensemble.as_ref().map(ensemble),
    })
}

/// Only a leader knows how far the others have come.
fn ensemble(status: &EnsembleStatus) -> Value {
    let members = status.membership.members.iter().map(|(&id, member)| {
        let peer = status.peers.iter().find(|peer| peer.id == id);
        let role = match member.is_observer {
            _ if status.leader == Some(id) => "leader",
            true => "observer",
            false if status.leader.is_some() => "follower",
            false => "voter",
        };
        let matched = peer.and_then(|peer| peer.matched_index);
        json!({
            "id": id.0,
            "host": member.host,
            "port": member.port,
            "role": role,
            "isLinked": peer.is_some_and(|peer| peer.is_linked),
            "isSynced": peer.filter(|_| matched.is_some()).map(|peer| peer.is_synced),
            "entriesBehind": matched.map(|index| status.last_index.saturating_sub(index)),
        })
    });
    json!({"id": status.id.0, "term": status.term, "members": Value::from_iter(members)})
}
