//! Netflix's `eureka-server.properties`: how it is told from a Spring file, and what is read with
//! it.

use std::path::Path;

use super::documents::{self, Document, extension_of, may_exist, stem};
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
    let documents = documents::from_file(path)?;
    let mut keys = documents.iter().flat_map(Document::keys).map(canonical);
    Ok(keys.any(|key| SPRING_MARKS.split(' ').any(|mark| key.starts_with(mark))))
}

/// Adds `eureka-client.properties` and then `path`, each followed by its overlay for the
/// environment, such as `eureka-server-prod.properties`.
pub fn read(path: &Path, layers: &mut Layers) -> Result {
    let environment = layers.get(keys::ENVIRONMENT, profiles::name)?;
    let environment = environment.as_deref().unwrap_or("test");
    let client = path.with_file_name("eureka-client.properties");
    let bases = [client.as_path()].into_iter().filter(|&client| client != path).chain([path]);
    // Eureka skips the overlay of a file that is missing.
    for base in bases.filter(|base| may_exist(base)) {
        let overlay = base.with_file_name(format!("{}-{environment}.properties", stem(base)));
        layers.has_overlay |= may_exist(&overlay);
        for file in [base, &overlay].into_iter().filter(|file| may_exist(file)) {
            for document in documents::from_file(file)? {
                document.add_to(layers, Origin::File);
            }
            layers.files.push(file.display().to_string());
        }
    }
    Ok(())
}
