//! Every setting's name that Paddock knows, and what it does with each.

use super::ensemble_keys::{ENSEMBLE_KEYS, ENSEMBLE_REFUSALS, REFUSALS_WITHOUT_SECRET};
use super::entry::Entry;
use super::ignored::IGNORED;
use super::keys::{KEY_GROUPS, REFUSAL_GROUPS};
use super::server_lines;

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

/// The name that `key` is most likely a slip for.
pub fn suggestion(key: &str) -> Option<String> {
    let max_slips = (key.len() / 5).clamp(1, 3);
    let candidates = names().filter_map(|(name, _)| {
        let name = match name.ends_with('.') {
            true => format!("{name}{}", key.rsplit_once('.')?.1),
            false => name.to_owned(),
        };
        let is_near = key.len() <= 100 && key.len().abs_diff(name.len()) <= max_slips;
        is_near.then(|| (slips(key, &name), name))
    });
    let nearest = candidates.min_by_key(|(slips, _)| *slips);
    nearest.filter(|(slips, _)| *slips <= max_slips).map(|(_, name)| name)
}

/// How many letters must be added, dropped, changed or swapped with the next, whatever their case.
fn slips(typed: &str, name: &str) -> usize {
    let [a, b] = [typed, name].map(|text| text.to_ascii_lowercase().into_bytes());
    let mut table = vec![vec![0; b.len() + 1]; a.len() + 1];
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            table[i][j] = if i == 0 || j == 0 {
                i + j
            } else if a[i - 1] == b[j - 1] {
                table[i - 1][j - 1]
            } else if i > 1 && j > 1 && (a[i - 1], a[i - 2]) == (b[j - 2], b[j - 1]) {
                1 + table[i - 2][j - 2].min(table[i - 1][j]).min(table[i][j - 1])
            } else {
                1 + table[i - 1][j - 1].min(table[i - 1][j]).min(table[i][j - 1])
            };
        }
    }
    table[a.len()][b.len()]
}
