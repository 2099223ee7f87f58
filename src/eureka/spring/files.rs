//! Whether the named file is Netflix's or Spring's, and which of Netflix's are read with it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::documents::{self, Document, extension_of};
use super::layers::{Layers, Origin, canonical};
use super::{keys, profiles};
use crate::error::Result;

/// Beginnings of keys that mark a properties file as Spring's, whatever it is called.
const SPRING_MARKS: &str = "eureka.client.fetchregistry eureka.client.registerwitheureka \
    eureka.client.serviceurl. eureka.instance. eureka.server. spring.application. spring.cloud. \
    spring.config. spring.profiles";

pub fn is_spring(path: &Path) -> Result<bool> {
    let has_spring_name = ["application", "bootstrap"].iter().any(|it| stem(path).starts_with(it));
    if has_spring_name || matches!(extension_of(path), Some("yaml" | "yml")) {
        return Ok(true);
    }
    let documents = documents::from_file(path, extension_of(path))?;
    let mut keys = documents.iter().flat_map(Document::keys).map(canonical);
    Ok(keys.any(|key| SPRING_MARKS.split(' ').any(|mark| key.starts_with(mark))))
}

pub fn read_netflix(path: &Path, layers: &mut Layers) -> Result {
    let environment = layers.parse(layers.find(keys::ENVIRONMENT), profiles::name)?;
    let environment = environment.as_deref().unwrap_or("test");
    let client = path.with_file_name("eureka-client.properties");
    let bases = [client.as_path()].into_iter().filter(|&client| client != path).chain([path]);
    // Eureka skips the overlay of a file that is missing.
    for base in bases.filter(|base| is_there(base)) {
        let overlay = base.with_file_name(format!("{}-{environment}.properties", stem(base)));
        layers.has_overlay |= is_there(&overlay);
        for file in [PathBuf::from(base), overlay].iter().filter(|file| is_there(file)) {
            for document in documents::from_file(file, extension_of(file))? {
                document.add_to(layers, Origin::File);
            }
            layers.files.push(file.display().to_string());
        }
    }
    Ok(())
}

/// A broken link counts, and so does a path in a directory that is closed to this user. Reading
/// either one fails, which is better than leaving its settings out.
pub fn is_there(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
