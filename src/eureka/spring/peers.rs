//! The service URLs of the peers, from `--eureka-peer` or from the zones in a file.

use std::collections::BTreeMap;

use log::warn;

use super::layers::{Entry, Layers, bare, boolean, strongest};
use crate::config::eureka::ServiceUrl;
use crate::config::values::Parsed;
use crate::error::{Error, Result};

const DEFAULT_ZONE: &str = "defaultzone";
const MAX_URLS: usize = 256;

pub fn url(text: &str) -> Parsed<ServiceUrl> {
    text.parse().map_err(|error: Error| error.to_string())
}

pub fn from_flags(flags: &[String]) -> Result<Vec<ServiceUrl>> {
    let mut urls = Vec::new();
    let outcome = flags.iter().try_for_each(|list| add(list, &mut urls));
    outcome.map(|()| urls).map_err(|problem| Error::Config(format!("--eureka-peer: {problem}")))
}

/// The URLs of the region's zones. The default zone stands in for a zone that has none, and for a
/// region that lists no zones.
pub fn from_zones(layers: &Layers) -> Result<Vec<ServiceUrl>> {
    let zones = zones(layers);
    let find = |zone: &str| strongest(zones.get(&bare(zone))?.iter().copied());
    if let Some(entry) = find("").filter(|entry| !entry.value.is_empty()) {
        return Err(entry.error("expected a zone, such as defaultZone, before the URLs"));
    }
    let region = layers.text(layers.find_either("eureka.client.region", "eureka.region"))?;
    let region = region.as_deref().unwrap_or("us-east-1");
    let mut listed = layers.list(layers.find_either(
        &format!("eureka.client.availability-zones.{region}"),
        &format!("eureka.{region}.availabilityZones"),
    ))?;
    if listed.is_empty() {
        listed.push(DEFAULT_ZONE.into());
    }
    let mut urls = Vec::new();
    let is_set = |entry: &&Entry| layers.text(Some(entry)).map_or(true, |text| text.is_some());
    for zone in &listed {
        let Some(entry) = find(zone).filter(is_set).or_else(|| find(DEFAULT_ZONE)) else {
            continue;
        };
        match layers.parse(Some(entry), |list| add(list, &mut urls)) {
            // Spring starts too, and replicates to nobody.
            Err(error) if is_standalone(layers)? && !entry.value.contains(',') => {
                warn!("{error}; ignored, since this server neither registers nor fetches");
            }
            outcome => _ = outcome?,
        }
    }
    // `${server.port}` gives 0 when the port is yet to be picked. Such a URL is this server's own.
    urls.retain(|url| url.port() != 0);
    Ok(urls)
}

/// Whether the server neither registers with its service URLs nor fetches from them. Such a file
/// is for a single server, and any URL in it is most likely left over.
pub fn is_standalone(layers: &Layers) -> Result<bool> {
    let is_off = |spring, netflix| -> Result<bool> {
        Ok(layers.parse(layers.find_either(spring, netflix), boolean)? == Some(false))
    };
    Ok(is_off("eureka.client.fetch-registry", "eureka.shouldFetchRegistry")?
        && is_off("eureka.client.register-with-eureka", "eureka.registration.enabled")?)
}

/// The entries with each zone's URLs, under Spring's names and Netflix's.
fn zones(layers: &Layers) -> BTreeMap<String, Vec<&Entry>> {
    let mut zones = layers.under("eureka.client.service-url");
    for (zone, entries) in layers.under("eureka.serviceUrl") {
        // Netflix's name for the default zone.
        let zone = if zone == "default" { DEFAULT_ZONE.into() } else { zone };
        let accepted = entries.into_iter().filter(|entry| layers.accepts_netflix_name(entry));
        zones.entry(zone).or_default().extend(accepted);
    }
    zones
}

/// Adds the URLs between the commas of `list` that `urls` lacks.
fn add(list: &str, urls: &mut Vec<ServiceUrl>) -> Parsed<()> {
    for text in list.trim_end_matches(',').split(',') {
        let url = url(text)?;
        if !urls.contains(&url) {
            urls.push(url);
        }
        if urls.len() > MAX_URLS {
            return Err(format!("there are more than {MAX_URLS} service URLs"));
        }
    }
    Ok(())
}
