//! The cluster's service URLs.

use std::collections::BTreeMap;

use super::layers::{Entry, Layers, canonical, strongest};
use crate::config::values::Parsed;
use crate::error::{Error, Result};
use crate::eureka::ServiceUrl;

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

/// The URLs of the region's zones, or of every zone if the region lists none.
pub fn from_zones(layers: &Layers) -> Result<Vec<ServiceUrl>> {
    let zones = zones(layers);
    let region = layers.text(layers.find_either("eureka.client.region", "eureka.region"))?;
    let region = region.as_deref().unwrap_or("us-east-1");
    let listed = layers.list(layers.find_either(
        &format!("eureka.client.availability-zones.{region}"),
        &format!("eureka.{region}.availabilityZones"),
    ))?;
    let find =
        |zone: &String| zones.get(&canonical(zone).replace('.', "")).or(zones.get(DEFAULT_ZONE));
    let chosen: Vec<_> = match listed.is_empty() {
        true => zones.values().collect(),
        false => listed.iter().filter_map(find).collect(),
    };
    let mut urls = Vec::new();
    for entries in chosen {
        layers.parse(strongest(entries.iter().copied()), |list| add(list, &mut urls))?;
    }
    // `${server.port}` gives 0 when the port is yet to be picked. Such a URL is this server's own.
    urls.retain(|url| url.port() != 0);
    Ok(urls)
}

fn zones(layers: &Layers) -> BTreeMap<String, Vec<&Entry>> {
    let mut zones = layers.under(&["eureka.client.service-url", "eureka.serviceUrl"]);
    // Netflix's name for the default zone.
    if let Some(entries) = zones.remove("default") {
        zones.entry(DEFAULT_ZONE.into()).or_default().extend(entries);
    }
    zones
}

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
