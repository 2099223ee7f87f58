//! Spring's profiles: which are active, and which documents they select.

use super::files::Document;
use super::layers::{Layers, Origin};
use crate::config::values::Parsed;
use crate::error::Result;

pub const ACTIVE: &str = "spring.profiles.active";
const ON_PROFILE: &str = "spring.config.activate.on-profile";
/// What `ON_PROFILE` was called before Spring Boot 2.4.
const OLD_ON_PROFILE: &str = "spring.profiles";
const ON_PLATFORM: &str = "spring.config.activate.on-cloud-platform";

const MAX_PROFILES: usize = 64;
const MAX_DEPTH: usize = 16;

/// The active profiles, weakest first. Only documents that need no profile have a say.
pub fn active(documents: &[Document], layers: &Layers) -> Result<Vec<String>> {
    let mut base = layers.clone();
    for document in documents {
        if selects(document, &[], layers)?.is_none() {
            document.add_to(&mut base, Origin::File);
        }
    }
    let mut active = Vec::new();
    activate(&base, "spring.profiles.include", &mut active)?;
    activate(&base, ACTIVE, &mut active)?;
    if active.is_empty() {
        activate(&base, "spring.profiles.default", &mut active)?;
    }
    if active.is_empty() {
        active.push("default".into());
        activate(&base, "spring.profiles.group.default", &mut active)?;
    }
    Ok(active)
}

/// Adds the profiles that `key` lists, each followed by its group.
fn activate(layers: &Layers, key: &str, active: &mut Vec<String>) -> Result {
    let Some(entry) = layers.find(key) else { return Ok(()) };
    for profile in layers.list(Some(entry))? {
        if active.len() == MAX_PROFILES {
            return Err(entry.error(format!("more than {MAX_PROFILES} profiles are active")));
        }
        if !active.contains(&profile) {
            active.push(name(&profile).map_err(|problem| entry.error(problem))?);
            activate(layers, &format!("spring.profiles.group.{profile}"), active)?;
        }
    }
    Ok(())
}

/// A profile or an environment, which becomes part of a file's name.
pub fn name(text: &str) -> Parsed<String> {
    let is_plain = |character: char| character.is_alphanumeric() || "-_.+@".contains(character);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => Err("expected a name of letters, digits, dots and dashes".into()),
    }
}

/// Whether `document` applies, or `None` if it sets no condition.
pub fn selects(document: &Document, active: &[String], layers: &Layers) -> Result<Option<bool>> {
    let mut own = Layers::default();
    document.add_to(&mut own, Origin::File);
    let platform = layers.text(own.find(ON_PLATFORM))?;
    let is_kubernetes = layers.find("KUBERNETES_SERVICE_HOST").is_some();
    let here = if is_kubernetes { "kubernetes" } else { "none" };
    if platform.is_some_and(|platform| !platform.eq_ignore_ascii_case(here)) {
        return Ok(Some(false));
    }
    let condition = own.find(ON_PROFILE).or(own.find(OLD_ON_PROFILE));
    layers.parse(condition, |expression| holds(expression, active, 0))
}

/// Evaluates an expression such as `a, b & !(c | d)`.
fn holds(expression: &str, active: &[String], depth: usize) -> Parsed<bool> {
    if depth > MAX_DEPTH {
        return Err("the profile expression is nested too deeply".into());
    }
    let expression = expression.trim();
    let inner = |part| holds(part, active, depth + 1);
    for operator in [',', '|', '&'] {
        let mut open = 0;
        let parts = expression.split(|character| {
            open += i32::from(character == '(') - i32::from(character == ')');
            open == 0 && character == operator
        });
        let parts: Vec<_> = parts.collect();
        if parts.len() > 1 {
            let verdicts = parts.into_iter().map(inner).collect::<Parsed<Vec<_>>>()?;
            let (any, all) = (verdicts.contains(&true), !verdicts.contains(&false));
            return Ok(if operator == '&' { all } else { any });
        }
    }
    if let Some(negated) = expression.strip_prefix('!') {
        return Ok(!inner(negated)?);
    }
    match expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(enclosed) => inner(enclosed),
        None => Ok(active.contains(&name(expression)?)),
    }
}

/// Counts the keys about profiles as read.
pub fn acknowledge(layers: &Layers) {
    let groups = layers.under(&[OLD_ON_PROFILE, ON_PROFILE, ON_PLATFORM]);
    groups.values().flatten().for_each(|entry| entry.mark_read());
}
