//! The settings in the environment: plain variables, the JVM's options, and Spring's JSON.

use std::collections::BTreeMap;

use serde_json::Value;

use super::documents::Document;
use super::layers::{Layers, Origin};
use super::protections::{may_decide_protection, protects};
use crate::config::jvm::options::{self, Program};
use crate::error::Result;

const INLINE_JSON: &str = "spring.application.json";

/// Holds the arguments that Spring Boot's launch script passes, each `--key=value`.
const ARGUMENTS: &str = "RUN_ARGS";

/// Stops the start on a protection that has a variable's name but is no variable, as in an
/// imported `.env`. Spring Boot ignores it there, but a launcher may have exported that file.
pub fn refuse_misplaced(layers: &Layers) -> Result {
    for entry in layers.all().filter(|entry| entry.origin != Origin::Variable) {
        // As a property, `export NAME=value` has the key `export`.
        let exported = entry.value.split_once('=').filter(|_| entry.key == "export");
        let (name, value) = exported.unwrap_or((&entry.key, &entry.value));
        let is_variable_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_variable_name || !may_decide_protection(name) || value.trim().is_empty() {
            continue;
        }
        let is_replaced = layers.find(name).is_some_and(|other| other.origin > entry.origin);
        let placeholder = format!("${{{name}");
        let is_used = exported.is_none() && layers.all().any(|it| it.value.contains(&placeholder));
        if !is_replaced && !is_used {
            return Err(entry.error(format!(
                "{name} may protect the port, and counts only as an environment variable; make it \
                 one, or write it as a key with dots; -D{name}= starts without it"
            )));
        }
    }
    Ok(())
}

/// Adds the environment to `layers`.
///
/// Beside a Spring file every variable counts. Otherwise only protections do, so that a variable
/// that is meant for another program never moves the port. Netflix's files also see their own keys
/// among the JVM's options.
pub fn add(variables: &[(String, String)], has_file: bool, layers: &mut Layers) -> Result {
    let mut documents = vec![(Origin::Variable, plain_variables(variables))];
    for options in options::read(variables, Program::Eureka)? {
        let name = format!("{}: -D", options.variable);
        let definitions = options.words.iter().filter_map(|word| options::definition(word));
        documents.push((Origin::JvmOption, Document::from_pairs(name, definitions)));
    }
    if let Some(text) = options::value_of(variables, ARGUMENTS) {
        let words = text.split_ascii_whitespace();
        let pairs = words.filter_map(|word| word.strip_prefix("--")?.split_once('='));
        documents.push((Origin::Argument, Document::from_pairs(format!("{ARGUMENTS}: --"), pairs)));
    }
    // The JSON may itself be in any of those, whether or not they count.
    let mut everything = layers.clone();
    for (origin, document) in &documents {
        document.add_to(&mut everything, *origin);
    }
    documents.extend(inline_json(&everything)?.map(|document| (Origin::Json, document)));
    layers.mark_read(&[INLINE_JSON]);

    for (origin, mut document) in documents {
        let sees_netflix_keys = has_file && origin == Origin::JvmOption;
        let is_netflix_key = |key: &str| key.starts_with("eureka.") || key.starts_with("archaius.");
        if !layers.is_spring {
            document.keep_keys(|key| protects(key) || sees_netflix_keys && is_netflix_key(key));
        }
        document.add_to(layers, origin);
    }
    Ok(())
}

/// The variables as a document. `SPRING_A_0` and `SPRING_A_1_` are also the items of the list
/// `SPRING_A`.
fn plain_variables(variables: &[(String, String)]) -> Document {
    let mut items = BTreeMap::new();
    for (name, value) in variables {
        if let Some((list, index)) = name.trim_end_matches('_').rsplit_once('_')
            && let Ok(index) = index.parse::<u32>()
            && list.to_ascii_uppercase().starts_with("SPRING_")
        {
            items.insert((list, index), (format!("{list}[{index}]"), value.clone()));
        }
    }
    Document::from_pairs("the variable ".into(), items.into_values().chain(variables.to_vec()))
}

fn inline_json(layers: &Layers) -> Result<Option<Document>> {
    let entry = layers.find(INLINE_JSON).filter(|entry| !entry.value.trim().is_empty());
    let Some(entry) = entry else { return Ok(None) };
    // The parser's own message may quote a secret.
    let json = serde_json::from_str(&entry.value).ok().filter(Value::is_object);
    let json = json.ok_or_else(|| entry.error("expected a JSON object"))?;
    let mut pairs = Vec::new();
    flatten("", &json, &mut pairs);
    let pairs = pairs.iter().map(|(key, value)| (key.trim_start_matches('.'), value.as_str()));
    Ok(Some(Document::from_pairs(format!("{INLINE_JSON}: "), pairs)))
}

/// Adds the keys and values in `json` to `pairs`. As in Spring, `null` leaves a weaker
/// source's value in force.
fn flatten(key: &str, json: &Value, pairs: &mut Vec<(String, String)>) {
    match json {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                flatten(&format!("{key}.{name}"), field, pairs);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                flatten(&format!("{key}[{index}]"), item, pairs);
            }
        }
        Value::String(text) => pairs.push((key.into(), text.clone())),
        Value::Bool(_) | Value::Number(_) => pairs.push((key.into(), json.to_string())),
    }
}
