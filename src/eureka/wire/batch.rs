//! The batches in which servers pass changes to their peers. They are JSON.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::decode::{instance, number, text};
use super::sync::encode_object;
use super::{Decoded, Writer, json};
use crate::eureka::{Instance, Status};

/// Eureka sends up to 250.
const MAX_ITEMS: usize = 10_000;
/// Enough for the largest registration, escaped.
const MAX_ITEM_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChangeKind {
    Register,
    Heartbeat,
    Cancel,
    StatusUpdate,
    DeleteStatusOverride,
}

impl ChangeKind {
    const NAMES: [(Self, &str); 5] = [
        (Self::Register, "Register"),
        (Self::Heartbeat, "Heartbeat"),
        (Self::Cancel, "Cancel"),
        (Self::StatusUpdate, "StatusUpdate"),
        (Self::DeleteStatusOverride, "DeleteStatusOverride"),
    ];
}

/// A write to the registry, from a client or from a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: ChangeKind,
    /// In upper case.
    pub app: String,
    pub id: String,
    pub last_dirty_ms: Option<i64>,
    /// What an override is set to, or what the status becomes when one is removed.
    pub status: Option<Status>,
    pub overridden_status: Option<Status>,
    /// For a registration.
    pub instance: Option<Arc<Instance>>,
}

impl Change {
    pub fn new(kind: ChangeKind, app: &str, id: &str) -> Self {
        let (app, id) = (app.to_uppercase(), id.to_owned());
        Self {
            kind,
            app,
            id,
            last_dirty_ms: None,
            status: None,
            overridden_status: None,
            instance: None,
        }
    }

    /// With what a peer needs to know of `instance` as it is now.
    pub fn about(kind: ChangeKind, instance: &Arc<Instance>) -> Self {
        Self {
            last_dirty_ms: Some(instance.last_dirty_ms),
            status: Some(instance.status),
            overridden_status: Some(instance.overridden_status),
            instance: (kind == ChangeKind::Register).then(|| instance.clone()),
            ..Self::new(kind, &instance.app, instance.id())
        }
    }
}

/// The answer to a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub status: u16,
    /// With 409, the newer record that the receiver holds.
    pub instance: Option<Arc<Instance>>,
}

impl From<u16> for Verdict {
    fn from(status: u16) -> Self {
        Self { status, instance: None }
    }
}

fn encode_list<T>(name: &str, items: &[T], members: impl Fn(&mut Writer, &T)) -> Vec<u8> {
    encode_object(|writer| writer.list(name, items, members))
}

fn write_instance(writer: &mut Writer, name: &str, instance: &Option<Arc<Instance>>) {
    if let Some(instance) = instance {
        writer.object(name, None, |members| members.instance(instance, instance.lease.renewed_ms));
    }
}

fn read_instance(tree: &Value, now_ms: i64) -> Decoded<Option<Arc<Instance>>> {
    (!tree.is_null()).then(|| instance(tree, now_ms).map(Arc::new)).transpose()
}

fn read_list(bytes: &[u8], name: &str) -> Decoded<impl Iterator<Item = Decoded<Value>>> {
    read_items(json::members(json::root(bytes)?)?.remove(name), name)
}

/// Only one item at a time is a tree, which can be eighty times the size of its text.
pub(super) fn read_items<'a>(
    list: Option<&'a RawValue>,
    name: &str,
) -> Decoded<impl Iterator<Item = Decoded<Value>> + use<'a>> {
    let list = list.filter(|list| list.get().starts_with('['));
    let items = json::items(Some(list.ok_or(format!("there is no list `{name}`"))?))?;
    if items.len() > MAX_ITEMS {
        return Err(format!("`{name}` has more than {MAX_ITEMS} items"));
    }
    Ok(items.into_iter().map(|item| match item.get() {
        text if text.len() > MAX_ITEM_BYTES => {
            Err(format!("an item exceeds {MAX_ITEM_BYTES} bytes"))
        }
        text => json::parse(text),
    }))
}

pub fn encode_batch(changes: &[Change]) -> Vec<u8> {
    encode_list("replicationList", changes, |writer, change| {
        writer.text("appName", &change.app);
        writer.text("id", &change.id);
        change.last_dirty_ms.iter().for_each(|time| writer.number("lastDirtyTimestamp", time));
        change.overridden_status.iter().for_each(|s| writer.text("overriddenStatus", s.name()));
        change.status.iter().for_each(|status| writer.text("status", status.name()));
        write_instance(writer, "instanceInfo", &change.instance);
        writer.text("action", ChangeKind::NAMES[change.kind as usize].1);
    })
}

/// Each change is good or bad by itself.
pub fn decode_batch(bytes: &[u8], now_ms: i64) -> Decoded<Vec<Decoded<Change>>> {
    let change = |tree: &Value| {
        let required = |name| text(&tree[name]).ok_or_else(|| format!("`{name}` is missing"));
        let action = required("action")?;
        let known = ChangeKind::NAMES.into_iter().find(|(_, name)| *name == action);
        let (kind, _) = known.ok_or("the action is unknown")?;
        let status = |name| text(&tree[name]).and_then(|text| Status::from_name(&text));
        let change = Change {
            last_dirty_ms: number(tree, "lastDirtyTimestamp")?,
            status: status("status"),
            overridden_status: status("overriddenStatus"),
            ..Change::new(kind, &required("appName")?, &required("id")?)
        };
        match kind {
            ChangeKind::Register => {
                let instance = read_instance(&tree["instanceInfo"], now_ms)?;
                let instance = instance.filter(|instance| instance.app == change.app);
                Ok(Change::about(
                    kind,
                    &instance.ok_or("`instanceInfo` is missing, or of another app")?,
                ))
            }
            ChangeKind::StatusUpdate if change.status.is_none() => {
                Err("`status` is missing".into())
            }
            _ => Ok(change),
        }
    };
    Ok(read_list(bytes, "replicationList")?.map(|tree| change(&tree?)).collect())
}

pub fn encode_verdicts(verdicts: &[Verdict]) -> Vec<u8> {
    encode_list("responseList", verdicts, |writer, verdict| {
        writer.number("statusCode", verdict.status);
        write_instance(writer, "responseEntity", &verdict.instance);
    })
}

pub fn decode_verdicts(bytes: &[u8]) -> Decoded<Vec<Verdict>> {
    let verdict = |tree: &Value| {
        let status = number(tree, "statusCode")?.ok_or("`statusCode` is missing")?;
        Ok(Verdict { status, instance: read_instance(&tree["responseEntity"], 0)? })
    };
    read_list(bytes, "responseList")?.map(|tree| verdict(&tree?)).collect()
}
