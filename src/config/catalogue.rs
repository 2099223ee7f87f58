//! Every setting's name that Paddock knows, and what it does with each.

use super::ensemble_keys::{ENSEMBLE_KEYS, ENSEMBLE_REFUSALS, REFUSALS_WITHOUT_SECRET};
use super::entry::Entry;
use super::ignored::IGNORED;
use super::keys::{KEY_GROUPS, REFUSAL_GROUPS};
use super::{server_lines, spelling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// Stops the start, unless its value asks for nothing.
    Refused,
    Ignored,
}

/// A name that ends in a dot stands for all that begin with it. The first to fit a key counts.
pub fn names() -> impl Iterator<Item = (&'static str, Treatment)> {
    let honoured = KEY_GROUPS.iter().copied().flatten().map(|key| key.name);
    let honoured = honoured.chain(ENSEMBLE_KEYS.iter().map(|key| key.name));
    let honoured = honoured.chain([server_lines::PREFIX, "dynamicConfigFile", "peerType"]);
    let refused = REFUSAL_GROUPS.iter().chain([&ENSEMBLE_REFUSALS, &REFUSALS_WITHOUT_SECRET]);
    let refused = refused.copied().flatten().map(|refusal| refusal.name);
    let ignored = IGNORED.iter().flat_map(|names| names.split(' '));
    (honoured.map(|name| (name, Treatment::Honoured)))
        .chain(refused.map(|name| (name, Treatment::Refused)))
        .chain(ignored.map(|name| (name, Treatment::Ignored)))
}

pub fn treatment(key: &str) -> Option<Treatment> {
    let entry = Entry::new(key, "", String::new());
    names().find(|(name, _)| entry.fits(name)).map(|(_, treatment)| treatment)
}

/// The setting that the unknown `key` is most likely a typo for.
pub fn suggestion(key: &str) -> Option<String> {
    let candidates = names().filter_map(|(name, _)| {
        // A prefix such as `server.` is completed with the key's own last part.
        let ending = if name.ends_with('.') { key.rsplit_once('.')?.1 } else { "" };
        Some(format!("{name}{ending}"))
    });
    spelling::nearest(key, candidates)
}
