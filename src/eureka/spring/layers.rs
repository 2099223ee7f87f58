//! Eureka's settings as text, from every source, looked up by Spring's rules.
//!
//! Spring lets a key be spelt in many ways (`a.bC`, `a.b-c`, `A_BC`), and takes its value from the
//! strongest source that has it. Each lookup marks the entries that it finds as read, so that the
//! rest can be reported as having no effect.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use super::placeholders;
use crate::config::values::{self, Parsed};
use crate::config::{is_eureka_key, printable};
use crate::error::{Error, Result};

/// The kinds of source, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    File,
    Variable,
    /// A `-D` in a variable such as `JAVA_TOOL_OPTIONS`.
    JvmOption,
    /// `SPRING_APPLICATION_JSON`.
    Json,
    /// In `RUN_ARGS`.
    Argument,
    /// A `-D` on Paddock's command line.
    Definition,
    Flag,
}

#[derive(Clone)]
pub struct Entry {
    /// The key as it was spelt.
    pub key: String,
    /// The value, with its placeholders still unresolved.
    pub value: String,
    pub origin: Origin,
    /// Within an origin, the later wins.
    order: usize,
    /// Where it was written, as an error should say it.
    source: String,
    pub is_read: Cell<bool>,
}

impl Entry {
    pub fn error(&self, problem: impl Display) -> Error {
        Error::Config(format!("{}: {problem}", self.source))
    }
}

#[derive(Clone, Default)]
pub struct Layers {
    /// Keys are in `canonical` form, and variables in upper case.
    entries: BTreeMap<String, Entry>,
    /// The entries that lost to another of the same name, each with that name.
    overridden: Vec<(String, Entry)>,
    next_order: usize,
    pub is_spring: bool,
    /// The address of this machine that the settings select, if they do.
    pub preferred_address: Option<IpAddr>,
    /// The names of the files that were read.
    pub files: Vec<String>,
    /// Whether the environment or a profile selected anything.
    pub has_overlay: bool,
}

impl Layers {
    pub fn set(&mut self, origin: Origin, key: &str, value: &str, source: String) {
        let name = match origin {
            Origin::Variable if !key.contains('.') => key.replace('-', "").to_ascii_uppercase(),
            _ => canonical(key),
        };
        let (key, value, order) = (key.into(), value.into(), self.next_order);
        let entry = Entry { key, value, origin, order, source, is_read: Cell::new(false) };
        self.next_order += 1;
        let loser = if self.entries.get(&name).is_none_or(|old| old.origin <= origin) {
            self.entries.insert(name.clone(), entry)
        } else {
            Some(entry)
        };
        self.overridden.extend(loser.map(|entry| (name, entry)));
    }

    /// The entry in force for `key`, which is given in Spring's kebab case.
    pub fn find(&self, key: &str) -> Option<&Entry> {
        strongest(spellings(key).iter().filter_map(|name| self.entries.get(name)))
    }

    /// The entry for `key` in each source that has one, strongest first. Every document is a
    /// source of its own.
    pub fn find_in_each_source(&self, key: &str) -> Vec<&Entry> {
        let names = spellings(key);
        let overridden = self.overridden.iter().filter(|(name, _)| names.contains(name));
        let in_force = names.iter().filter_map(|name| self.entries.get(name));
        let mut entries: Vec<_> = overridden.map(|(_, entry)| entry).chain(in_force).collect();
        entries.sort_by_key(|entry| Reverse((entry.origin, entry.order)));
        entries.dedup_by(|a, b| a.origin == b.origin && a.origin != Origin::File);
        entries
    }

    /// The entry in force for a setting that Netflix has another name for.
    pub fn find_either(&self, spring: &str, netflix: &str) -> Option<&Entry> {
        let netflix = self.entries.get(&canonical(netflix));
        let netflix = netflix.filter(|entry| self.accepts_netflix_name(entry));
        strongest(self.find(spring).into_iter().chain(netflix))
    }

    /// Beside a Spring file, Netflix's names count only on the command line. Spring ignores them,
    /// and Kubernetes, for one, has its own use for `EUREKA_PORT`.
    pub fn accepts_netflix_name(&self, entry: &Entry) -> bool {
        !self.is_spring || entry.origin >= Origin::Definition
    }

    /// The entries at and below `prefix`, grouped by the [`bare`] rest of their keys.
    pub fn under(&self, prefix: &str) -> BTreeMap<String, Vec<&Entry>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for prefix in spellings(prefix) {
            for (name, entry) in self.entries.range(prefix.clone()..) {
                let Some(rest) = name.strip_prefix(&prefix) else { break };
                if rest.is_empty() || rest.starts_with(['.', '_']) {
                    groups.entry(bare(rest)).or_default().push(entry);
                }
            }
        }
        groups
    }

    /// Parses an entry's value, resolved and trimmed. An empty one means "not set".
    pub fn parse<T>(
        &self,
        entry: Option<&Entry>,
        parser: impl FnOnce(&str) -> Parsed<T>,
    ) -> Result<Option<T>> {
        let Some(entry) = entry else { return Ok(None) };
        let value = placeholders::resolve(self, entry)?;
        let value = Some(value.trim()).filter(|value| !value.is_empty());
        value.map(parser).transpose().map_err(|problem| entry.error(problem))
    }

    /// Puts what [`Self::parse`] gives into `field`, which keeps its default if nothing is set.
    pub fn assign<T>(
        &self,
        entry: Option<&Entry>,
        parser: impl FnOnce(&str) -> Parsed<T>,
        field: &mut impl From<T>,
    ) -> Result {
        if let Some(value) = self.parse(entry, parser)? {
            *field = value.into();
        }
        Ok(())
    }

    /// [`Self::parse`] for the entry in force for `key`.
    pub fn get<T>(&self, key: &str, parser: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.parse(self.find(key), parser)
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.get(key, boolean)
    }

    /// The first of `keys` that is set to true.
    pub fn find_true(&self, keys: &[&str]) -> Result<Option<&Entry>> {
        for key in keys {
            if self.boolean(key)? == Some(true) {
                return Ok(self.find(key));
            }
        }
        Ok(None)
    }

    pub fn text(&self, entry: Option<&Entry>) -> Result<Option<String>> {
        self.parse(entry, text)
    }

    /// The items between an entry's commas.
    pub fn list(&self, entry: Option<&Entry>) -> Result<Vec<String>> {
        let text = self.text(entry)?.unwrap_or_default();
        Ok(values::items(&text).map(Into::into).collect())
    }

    /// Keeps `keys`, and all below them, out of [`Self::unread_keys`].
    pub fn mark_read(&self, keys: &[&str]) {
        for entry in keys.iter().flat_map(|key| self.under(key).into_values()).flatten() {
            entry.is_read.set(true);
        }
    }

    /// Every entry, whether or not it is in force.
    pub fn all(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().chain(self.overridden.iter().map(|(_, entry)| entry))
    }

    /// The keys that nothing has asked for. A lone word is left out, as it may be a stray secret.
    pub fn unread_keys(&self) -> Vec<&str> {
        let unread = self.entries.values().filter(|entry| match entry.origin {
            _ if entry.is_read.get() => false,
            Origin::File => printable(&entry.key).contains('.'),
            Origin::Definition => is_eureka_key(&entry.key),
            _ => false,
        });
        let mut keys: Vec<_> = unread.map(|entry| printable(&entry.key)).collect();
        keys.dedup();
        keys
    }
}

/// Picks among the entries for one setting, which all count as read.
pub fn strongest<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Option<&'a Entry> {
    let entries = entries.into_iter().inspect(|entry| entry.is_read.set(true));
    entries.max_by_key(|entry| (entry.origin, entry.order))
}

pub fn text(value: &str) -> Parsed<String> {
    Ok(value.into())
}

/// Spring's words for a boolean.
pub fn boolean(value: &str) -> Parsed<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// One form for `serviceUrl.zone`, `service-url.zone`, `service_url[zone]` and the like.
pub fn canonical(key: &str) -> String {
    let key = key.trim().replace(".[", ".").replace('[', ".").replace(['-', '_', ']'], "");
    key.trim_start_matches('.').to_ascii_lowercase()
}

/// `key` without any separator, since a variable's underscore may stand for a dot or a dash.
pub fn bare(key: &str) -> String {
    canonical(key).replace('.', "")
}

/// `a.b-c` is also the variables `A_BC` and `A_B_C`.
fn spellings(key: &str) -> [String; 3] {
    let variable = key.trim().replace('.', "_").to_ascii_uppercase();
    [canonical(key), variable.replace('-', ""), variable.replace('-', "_")]
}
