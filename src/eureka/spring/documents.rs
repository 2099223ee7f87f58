//! Reads a file, a variable or a config tree into documents: flat lists of keys and values.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::layers::{Layers, Origin};
use super::yaml;
use crate::config::file::{self, LineError};
use crate::config::properties::{self, Property, printable};
use crate::error::{Error, FileContext, Result};

/// From the weakest to the strongest, as Spring ranks them.
pub const EXTENSIONS: [&str; 4] = ["yaml", "yml", "xml", "properties"];

/// The most files and directories in one config tree, which may link to itself.
const MAX_TREE_ENTRIES: usize = 1000;

/// The line of a property whose source has no lines.
const NO_LINE: usize = 0;

/// A file, one of its parts between `---` lines, or a source that is read like one.
pub struct Document {
    /// What messages call it.
    name: String,
    properties: Vec<Property>,
    /// Whether it is read only because of a profile.
    pub is_profile_specific: bool,
}

impl Document {
    /// Folds `key[0]`, `key[1]` into one list with commas, which Spring takes to be the same.
    fn new(name: String, written: Vec<Property>) -> Self {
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
        Self { name, properties, is_profile_specific: false }
    }

    /// A document without lines. Messages put a key straight after `name`, as in `-Dkey`.
    pub fn from_pairs<T: Into<String>>(name: String, pairs: impl Iterator<Item = (T, T)>) -> Self {
        let property =
            |(key, value): (T, T)| Property { line: NO_LINE, key: key.into(), value: value.into() };
        Self::new(name, pairs.map(property).collect())
    }

    pub fn add_to(&self, layers: &mut Layers, origin: Origin) {
        for property in &self.properties {
            layers.set(origin, &property.key, &property.value, self.source_of(property));
        }
    }

    /// Adds the settings that `layers` has no value for.
    pub fn add_missing_to(&self, layers: &mut Layers) {
        for property in self.properties.iter().rev() {
            if layers.find(&property.key).is_none() {
                layers.set(Origin::File, &property.key, &property.value, self.source_of(property));
            }
        }
    }

    fn source_of(&self, property: &Property) -> String {
        match property.line {
            NO_LINE => format!("{}{}", self.name, printable(&property.key)),
            line => format!("{}, line {line}: {}", self.name, printable(&property.key)),
        }
    }

    /// This document's settings alone.
    pub fn to_layers(&self) -> Layers {
        let mut layers = Layers::default();
        self.add_to(&mut layers, Origin::File);
        layers
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.properties.iter().map(|property| property.key.as_str())
    }

    pub fn keep_keys(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.properties.retain(|property| is_kept(&property.key));
    }
}

/// A copy of `layers` with `documents` added, of which the later wins.
pub fn merge<'a>(layers: &Layers, documents: impl IntoIterator<Item = &'a Document>) -> Layers {
    let mut merged = layers.clone();
    for document in documents {
        document.add_to(&mut merged, Origin::File);
    }
    merged
}

/// Whether there may be a file at `path`. A broken link counts, and so does a path in a directory
/// that is closed to this user. Reading either fails, which is better than leaving its settings
/// out.
pub fn may_exist(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The one of [`EXTENSIONS`] that `path` has, in any letter case.
pub fn extension_of(path: &Path) -> Option<&'static str> {
    let found = path.extension()?;
    EXTENSIONS.into_iter().find(|extension| found.eq_ignore_ascii_case(extension))
}

/// Reads a file in the format that its name gives.
pub fn from_file(path: &Path) -> Result<Vec<Document>> {
    from_file_as(path, extension_of(path))
}

/// Reads a file in the format that `extension` stands for.
pub fn from_file_as(path: &Path, extension: Option<&str>) -> Result<Vec<Document>> {
    let name = path.display().to_string();
    let parser = match extension {
        Some("properties") => split_properties,
        Some("yaml" | "yml") => yaml::parse,
        _ => {
            return Err(Error::Config(format!(
                "{name}: Paddock reads only .properties, .yml and .yaml; write it as one of those"
            )));
        }
    };
    let document = |properties| Document::new(name.clone(), properties);
    Ok(file::parse(path, parser)?.into_iter().map(document).collect())
}

/// Reads the value of a variable that holds a whole file.
pub fn from_variable(name: &str, text: &str, extension: &str) -> Result<Vec<Document>> {
    let name = format!("the variable {}", printable(name));
    let parts = if extension == "properties" { split_properties(text) } else { yaml::parse(text) };
    let parts = parts
        .map_err(|(line, problem)| Error::Config(format!("{name}, line {line}: {problem}")))?;
    Ok(parts.into_iter().map(|properties| Document::new(name.clone(), properties)).collect())
}

/// Reads a config tree, as Kubernetes and Docker mount secrets: each file's path is a key, and its
/// content the value.
pub fn from_tree(root: &Path) -> Result<Document> {
    let mut pairs = Vec::new();
    let mut pending = vec![(root.to_owned(), String::new())];
    let mut entries = 0;
    while let Some((directory, prefix)) = pending.pop() {
        for path in visible_entries(&directory)? {
            entries += 1;
            if entries > MAX_TREE_ENTRIES {
                let root = root.display();
                return Err(Error::Config(format!("{root} has over {MAX_TREE_ENTRIES} entries")));
            }
            let key = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
            if path.is_dir() {
                pending.push((path, key + "."));
            } else if path.is_file() {
                let text = file::parse(&path, |text| Ok(text.to_owned()))?;
                pairs.push((key, text.trim_end_matches(['\r', '\n']).to_owned()));
            }
        }
    }
    Ok(Document::from_pairs(format!("{}: ", root.display()), pairs.into_iter()))
}

/// The paths in `directory`, in the order of their names, and without Kubernetes's `..data` and the
/// like.
pub fn visible_entries(directory: &Path) -> Result<Vec<PathBuf>> {
    // The empty path is the working directory.
    let names = fs::read_dir(directory.join(".")).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>()
    });
    let mut names = names.during("read", || directory.to_owned())?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b".."));
    names.sort();
    Ok(names.iter().map(|name| directory.join(name)).collect())
}

/// Spring divides a properties file at the comment `#---`.
fn split_properties(text: &str) -> Result<Vec<Vec<Property>>, LineError> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']));
    let dividers = lines.filter(|(_, line)| matches!(line.trim_end(), "#---" | "!---"));
    let dividers: Vec<usize> = dividers.map(|(number, _)| number).collect();
    let part = |property: &Property| dividers.partition_point(|&line| line < property.line);
    Ok(properties::parse(&text)?.chunk_by(|a, b| part(a) == part(b)).map(Vec::from).collect())
}
