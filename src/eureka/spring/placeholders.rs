//! Resolves Spring's placeholders, `${key}` and `${key:default}`, within bounds on work and size.

use std::{env, ptr};

use super::layers::{Entry, Layers, Origin, canonical};
use crate::config::eureka::machine;
use crate::config::values::Parsed;
use crate::config::{is_secret, printable};
use crate::error::Result;

const MAX_DEPTH: usize = 32;
/// The most placeholders in one value, with all that it refers to.
const MAX_PLACEHOLDERS: usize = 1000;
const MAX_BYTES: usize = 64 << 10;

pub fn resolve(layers: &Layers, entry: &Entry) -> Result<String> {
    let mut resolver = Resolver { layers, open: Vec::new(), placeholders: 0 };
    resolver.entry(entry, 0).map_err(|problem| entry.error(problem))
}

/// Whether `value` is a token that Maven fills in, such as `@project.version@`.
pub fn is_maven_token(value: &str) -> bool {
    let name = value.strip_prefix('@').and_then(|rest| rest.strip_suffix('@'));
    name.is_some_and(|name| !name.is_empty() && printable(name) == name)
}

struct Resolver<'a> {
    layers: &'a Layers,
    /// The entries being resolved, outermost first.
    open: Vec<&'a Entry>,
    placeholders: usize,
}

impl<'a> Resolver<'a> {
    fn entry(&mut self, entry: &'a Entry, depth: usize) -> Parsed<String> {
        if entry.origin == Origin::Flag {
            return Ok(entry.value.clone());
        }
        // A password may look like a Maven token by chance, but hardly with a dot in it too.
        let may_be_password = is_secret(&entry.key) && !entry.value.contains('.');
        if entry.origin == Origin::File && is_maven_token(&entry.value) && !may_be_password {
            return Err("Maven fills this in; use the file in target/classes, or -D".into());
        }
        let is_cycle = self.open.iter().any(|&open| ptr::eq(open, entry));
        self.open.push(entry);
        if is_cycle {
            let keys: Vec<_> = self.open.iter().map(|entry| printable(&entry.key)).collect();
            return Err(format!("its placeholders form a cycle: {}", keys.join(" -> ")));
        }
        let value = self.text(&entry.value, depth);
        self.open.pop();
        value
    }

    fn text(&mut self, mut rest: &str, depth: usize) -> Parsed<String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            // Spring takes an unclosed placeholder as plain text.
            let Some((inside, after)) = split_outside_braces(after, '}') else { break };
            text += &match before.strip_suffix('\\') {
                Some(before) => format!("{before}${{{inside}}}"),
                None => format!("{before}{}", self.placeholder(inside, depth + 1)?),
            };
            rest = after;
            if text.len() > MAX_BYTES {
                break;
            }
        }
        text += rest;
        if text.len() > MAX_BYTES { Err("the value exceeds 64 KiB".into()) } else { Ok(text) }
    }

    fn placeholder(&mut self, inside: &str, depth: usize) -> Parsed<String> {
        self.placeholders += 1;
        if depth > MAX_DEPTH || self.placeholders > MAX_PLACEHOLDERS {
            return Err("its placeholders are too many or nested too deeply".into());
        }
        let (name, default) = split_outside_braces(inside, ':').unzip();
        let name = name.unwrap_or(inside);
        let key = self.text(name, depth)?;
        if let Some(entry) = self.layers.find(&key) {
            return self.entry(entry, depth);
        }
        // On Cloud Foundry, the placeholder's default would silently replace a service's password.
        if key.starts_with("vcap.services.") && self.layers.find("VCAP_SERVICES").is_some() {
            return Err("Paddock does not read VCAP_SERVICES; use a variable of its own".into());
        }
        match (built_in(&key, self.layers), default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => self.text(default, depth),
            (None, None) if self.is_within_password(name) => {
                Err(r"a placeholder in the password is not set; write a plain ${ as \${".into())
            }
            (None, None) => Err(format!("${{{}}} is not set", name.escape_debug())),
        }
    }

    /// Whether what looks like a placeholder's name may be a piece of a password.
    fn is_within_password(&self, name: &str) -> bool {
        self.open.iter().any(|entry| canonical(&entry.key).ends_with("password"))
            && self.open.last().is_some_and(|entry| entry.value != format!("${{{name}}}"))
    }
}

fn split_outside_braces(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut depth = 0_usize;
    text.split_once(|character| {
        let is_separator = depth == 0 && character == separator;
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        is_separator
    })
}

/// The keys that Spring and the JVM set by themselves, and that ids and paths are often made of.
fn built_in(key: &str, layers: &Layers) -> Option<String> {
    let random = || getrandom::u64().ok();
    let hexadecimal = || Some(format!("{:016x}{:016x}", random()?, random()?));
    match canonical(key).as_str() {
        "spring.cloud.client.hostname" => machine::name(),
        "spring.cloud.client.ipaddress" => {
            Some(layers.preferred_address.or_else(machine::address)?.to_string())
        }
        "user.home" => layers.find("HOME").map(|entry| entry.value.clone()),
        "user.dir" => Some(env::current_dir().ok()?.display().to_string()),
        "random.int" => Some((random()? as i32).to_string()),
        "random.long" => Some((random()? as i64).to_string()),
        "random.value" => hexadecimal(),
        "random.uuid" => hexadecimal().map(|mut digits| {
            for at in [20, 16, 12, 8] {
                digits.insert(at, '-');
            }
            digits
        }),
        _ => None,
    }
}
