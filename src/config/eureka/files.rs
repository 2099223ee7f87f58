//! Which files are read, and in what order.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layers::{Layers, Origin, canonical};
use super::{Sources, keys, profiles, yaml};
use crate::config::file::{self, Mistake};
use crate::config::properties::{self, Property, printable};
use crate::error::{Error, Result};

/// From the weakest to the strongest, as Spring ranks them.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

/// Beginnings of keys that mark a properties file as Spring's, whatever it is called.
const SPRING_MARKS: &str = "eureka.client.fetchregistry eureka.client.registerwitheureka \
    eureka.client.serviceurl. eureka.instance. eureka.server. spring.application. spring.config. \
    spring.profiles";

const INLINE_JSON: &str = "SPRING_APPLICATION_JSON";

/// A file, or one of its parts between `---` lines.
pub struct Document {
    file: String,
    properties: Vec<Property>,
}

impl Document {
    /// Folds `key[0]`, `key[1]` into one list with commas, which Spring takes to be the same.
    fn new(file: String, written: Vec<Property>) -> Self {
        let (mut properties, mut lists) = (Vec::<Property>::new(), HashMap::<String, usize>::new());
        for property in written {
            let item = property.key.strip_suffix(']').and_then(|key| key.rsplit_once('['));
            match item.filter(|(_, index)| index.parse::<u32>().is_ok()) {
                Some((key, _)) if lists.contains_key(key) => {
                    properties[lists[key]].value.extend([",", &property.value]);
                }
                Some((key, _)) => {
                    lists.insert(key.into(), properties.len());
                    properties.push(Property { key: key.into(), ..property });
                }
                None => properties.push(property),
            }
        }
        Self { file, properties }
    }

    pub fn add_to(&self, layers: &mut Layers, origin: Origin) {
        for Property { line, key, value } in &self.properties {
            let source = format!("{}, line {line}: {}", self.file, printable(key));
            layers.set(origin, key, value, source);
        }
    }

    fn looks_like_spring(&self) -> bool {
        let mut keys = self.properties.iter().map(|property| canonical(&property.key));
        keys.any(|key| SPRING_MARKS.split(' ').any(|mark| key.starts_with(mark)))
    }
}

pub fn read(sources: &Sources, layers: &mut Layers) -> Result {
    if let Some(path) = &sources.file {
        let documents = parse(path)?;
        layers.is_spring = !is_properties(path)
            || stem(path).starts_with("application")
            || documents.iter().any(Document::looks_like_spring);
    }
    if let Some(environment) = &sources.environment {
        let key = if layers.is_spring { profiles::ACTIVE } else { keys::ENVIRONMENT };
        layers.set(Origin::Flag, key, environment, "--eureka-environment".into());
    }
    match &sources.file {
        Some(path) if layers.is_spring => {
            add_variables(&sources.variables, layers)?;
            read_spring(path, layers)
        }
        Some(path) => read_netflix(path, layers),
        None => Ok(()),
    }
}

fn read_netflix(path: &Path, layers: &mut Layers) -> Result {
    let environment = layers.parse(layers.find(keys::ENVIRONMENT), profiles::name)?;
    let environment = environment.as_deref().unwrap_or("test");
    let client = path.with_file_name("eureka-client.properties");
    for base in [client.as_path()].into_iter().filter(|&client| client != path).chain([path]) {
        // Eureka skips the overlay of a file that is missing.
        if is_there(base) {
            let overlay = beside(base, &format!("-{environment}"), "properties");
            layers.has_overlay |= is_there(&overlay);
            for document in parse_present([base.into(), overlay], layers)? {
                document.add_to(layers, Origin::File);
            }
        }
    }
    Ok(())
}

fn read_spring(path: &Path, layers: &mut Layers) -> Result {
    let bases = EXTENSIONS.map(|extension| match has_extension(path, extension) {
        true => path.into(),
        false => beside(path, "", extension),
    });
    let mut documents = parse_present(bases, layers)?;
    let active = profiles::active(&documents, layers)?;
    for profile in &active {
        let paths = EXTENSIONS.map(|extension| beside(path, &format!("-{profile}"), extension));
        let overlays = parse_present(paths, layers)?;
        layers.has_overlay |= !overlays.is_empty();
        documents.extend(overlays);
    }
    for document in documents {
        let verdict = profiles::selects(&document, &active, layers)?;
        layers.has_overlay |= verdict == Some(true);
        if verdict != Some(false) {
            document.add_to(layers, Origin::File);
        }
    }
    profiles::acknowledge(layers);
    Ok(())
}

fn add_variables(variables: &[(String, String)], layers: &mut Layers) -> Result {
    for (name, value) in variables {
        layers.set(Origin::Variable, name, value, format!("the variable {}", printable(name)));
    }
    if let Some((_, json)) = variables.iter().find(|(name, _)| name == INLINE_JSON) {
        let documents = yaml::parse(json)
            .map_err(|(_, problem)| Error::Config(format!("{INLINE_JSON}: {problem}")))?;
        Document::new(INLINE_JSON.into(), documents.concat()).add_to(layers, Origin::Variable);
    }
    Ok(())
}

fn parse_present<const N: usize>(
    paths: [PathBuf; N],
    layers: &mut Layers,
) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths.iter().filter(|path| is_there(path)) {
        documents.extend(parse(path)?);
        layers.files.push(path.display().to_string());
    }
    Ok(documents)
}

fn parse(path: &Path) -> Result<Vec<Document>> {
    let name = path.display().to_string();
    if !EXTENSIONS.iter().any(|extension| has_extension(path, extension)) {
        return Err(Error::Config(format!("{name}: expected a .properties, .yml or .yaml file")));
    }
    let parts =
        file::parse(path, if is_properties(path) { split_properties } else { yaml::parse })?;
    Ok(parts.into_iter().map(|properties| Document::new(name.clone(), properties)).collect())
}

/// Spring divides a properties file at the comment `#---`.
fn split_properties(text: &str) -> Result<Vec<Vec<Property>>, Mistake> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let dividers = lines.filter(|(_, line)| matches!(line.trim_end(), "#---" | "!---"));
    let dividers: Vec<usize> = dividers.map(|(number, _)| number).collect();
    let part = |property: &Property| dividers.partition_point(|&line| line < property.line);
    Ok(properties::parse(&text)?.chunk_by(|a, b| part(a) == part(b)).map(Vec::from).collect())
}

/// A broken link counts, so that reading it fails rather than leaving its settings out.
fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn beside(path: &Path, suffix: &str, extension: &str) -> PathBuf {
    path.with_file_name(format!("{}{suffix}.{extension}", stem(path)))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_properties(path: &Path) -> bool {
    has_extension(path, "properties")
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}
