//! Writes documents with the names, order and quoting of Eureka's own, which clients depend on.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use super::{Format, xml};
use crate::eureka::{Action, DataCenter, Instance, Port};

/// Writes JSON members or XML elements through one set of calls.
pub struct Writer<'a> {
    format: Format,
    out: &'a mut Vec<u8>,
}

/// A whole document.
pub fn document(format: Format, root: &str, members: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Writer::new(format, &mut out);
    writer.begin_document(root);
    members(&mut writer);
    writer.end_document(root);
    out
}

/// A JSON object that has no root member around it.
pub(super) fn json_object(members: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Writer::new(Format::Json, &mut out);
    writer.begin_item("");
    members(&mut writer);
    writer.end_item("");
    out
}

pub fn encode_instance(instance: &Instance, format: Format) -> Vec<u8> {
    document(format, "instance", |writer| writer.instance(instance, instance.lease.renewed_ms))
}

impl<'a> Writer<'a> {
    pub fn new(format: Format, out: &'a mut Vec<u8>) -> Self {
        Self { format, out }
    }

    /// Writes the text that is meant for this writer's format.
    fn raw(&mut self, json: &str, xml: &[&str]) {
        match self.format {
            Format::Json => self.out.extend_from_slice(json.as_bytes()),
            Format::Xml => xml.iter().for_each(|part| self.out.extend_from_slice(part.as_bytes())),
        }
    }

    /// Writes JSON's comma, unless an object, a list or the buffer has only just begun.
    fn separate(&mut self) {
        if !matches!(self.out.last(), None | Some(b'{' | b'[')) {
            self.raw(",", &[]);
        }
    }

    fn quoted(&mut self, text: &str) {
        match self.format {
            Format::Json => serde_json::to_writer(&mut *self.out, text).expect("a Vec takes all"),
            Format::Xml => xml::escape_text(text, self.out),
        }
    }

    /// Begins a member. In XML, `name` must be a valid name as it is.
    fn key(&mut self, name: &str) {
        self.separate();
        if self.format == Format::Json {
            self.quoted(name);
        }
        self.raw(":", &["<", name, ">"]);
    }

    pub fn text(&mut self, name: &str, value: &str) {
        self.key(name);
        self.quoted(value);
        self.raw("", &["</", name, ">"]);
    }

    pub fn number(&mut self, name: &str, value: impl Display) {
        self.key(name);
        _ = write!(self.out, "{value}");
        self.raw("", &["</", name, ">"]);
    }

    /// `class` is the Java type that Eureka's readers expect to be told, if any.
    pub fn object(&mut self, name: &str, class: Option<&str>, members: impl FnOnce(&mut Self)) {
        match (self.format, class) {
            (Format::Xml, Some(class)) => self.raw("", &["<", name, " class=\"", class, "\">"]),
            _ => self.key(name),
        }
        self.raw("{", &[]);
        if let (Format::Json, Some(class)) = (self.format, class) {
            self.text("@class", class);
        }
        members(self);
        self.raw("}", &["</", name, ">"]);
    }

    pub fn begin_document(&mut self, root: &str) {
        self.raw("{", &[]);
        self.key(root);
        self.raw("{", &[]);
    }

    pub fn end_document(&mut self, root: &str) {
        self.raw("}}", &["</", root, ">"]);
    }

    /// A list is an array in JSON, and in XML is only its items.
    pub fn begin_list(&mut self, name: &str) {
        if self.format == Format::Json {
            self.key(name);
        }
        self.raw("[", &[]);
    }

    pub fn end_list(&mut self) {
        self.raw("]", &[]);
    }

    /// A whole list of objects, in JSON.
    pub fn list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        members: impl Fn(&mut Writer, T),
    ) {
        self.begin_list(name);
        for item in items {
            self.begin_item("");
            members(self, item);
            self.end_item("");
        }
        self.end_list();
    }

    /// Writes JSON's comma between items that lie in different buffers.
    pub fn separator(&mut self) {
        self.raw(",", &[]);
    }

    pub fn begin_item(&mut self, name: &str) {
        self.separate();
        self.raw("{", &["<", name, ">"]);
    }

    pub fn end_item(&mut self, name: &str) {
        self.raw("}", &["</", name, ">"]);
    }

    /// The members of an instance. `renewed_ms` stands in for the time in its lease.
    pub fn instance(&mut self, instance: &Instance, renewed_ms: i64) {
        self.optional("instanceId", instance.instance_id.as_deref());
        self.text("hostName", &instance.host_name);
        self.text("app", &instance.app);
        self.text("ipAddr", &instance.ip_address);
        self.optional("sid", instance.sid.as_deref());
        self.text("status", instance.status.name());
        let overridden =
            if self.format == Format::Json { "overriddenStatus" } else { "overriddenstatus" };
        self.text(overridden, instance.overridden_status.name());
        self.port("port", instance.port);
        self.port("securePort", instance.secure_port);
        self.number("countryId", instance.country_id);
        self.data_center(&instance.data_center);
        self.object("leaseInfo", None, |lease| {
            lease.number("renewalIntervalInSecs", instance.lease.renewal_interval_secs);
            lease.number("durationInSecs", instance.lease.duration_secs);
            lease.number("registrationTimestamp", instance.lease.registered_ms);
            lease.number("lastRenewalTimestamp", renewed_ms);
            lease.number("evictionTimestamp", instance.lease.evicted_ms);
            lease.number("serviceUpTimestamp", instance.lease.up_since_ms);
        });
        let class = instance.metadata.is_empty().then_some("java.util.Collections$EmptyMap");
        self.object("metadata", class, |metadata| metadata.entries(&instance.metadata));
        self.optional("appGroupName", instance.app_group_name.as_deref());
        self.optional("homePageUrl", instance.home_page_url.as_deref());
        self.optional("statusPageUrl", instance.status_page_url.as_deref());
        self.optional("healthCheckUrl", instance.health_check_url.as_deref());
        self.optional("secureHealthCheckUrl", instance.secure_health_check_url.as_deref());
        self.optional("vipAddress", instance.vip_address.as_deref());
        self.optional("secureVipAddress", instance.secure_vip_address.as_deref());
        self.text("isCoordinatingDiscoveryServer", &instance.is_coordinating_server.to_string());
        self.text("lastUpdatedTimestamp", &instance.last_updated_ms.to_string());
        self.text("lastDirtyTimestamp", &instance.last_dirty_ms.to_string());
        self.optional("actionType", instance.action.map(Action::name));
        self.optional("asgName", instance.asg_name.as_deref());
    }

    pub fn optional(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.text(name, value);
        }
    }

    fn port(&mut self, name: &str, Port { number, enabled }: Port) {
        self.separate();
        _ = match self.format {
            Format::Json => write!(self.out, r#""{name}":{{"$":{number},"@enabled":"{enabled}"}}"#),
            Format::Xml => write!(self.out, r#"<{name} enabled="{enabled}">{number}</{name}>"#),
        };
    }

    fn data_center(&mut self, data_center: &DataCenter) {
        const DEFAULT_CLASS: &str = "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo";
        let (class, name) = match data_center {
            DataCenter::MyOwn => (DEFAULT_CLASS, "MyOwn"),
            DataCenter::Netflix => (DEFAULT_CLASS, "Netflix"),
            DataCenter::Amazon(_) => ("com.netflix.appinfo.AmazonInfo", "Amazon"),
        };
        self.object("dataCenterInfo", Some(class), |info| {
            info.text("name", name);
            if let DataCenter::Amazon(metadata) = data_center {
                info.object("metadata", None, |members| members.entries(metadata));
            }
        });
    }

    fn entries(&mut self, entries: &BTreeMap<String, String>) {
        for (key, value) in entries {
            match self.format {
                Format::Json => self.text(key, value),
                Format::Xml => self.text(&xml::escape_name(key), value),
            }
        }
    }
}
