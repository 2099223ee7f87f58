//! The `server.N` lines and `myid`: who the members are, and which one this server is.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use log::warn;

use super::entry::Entry;
use super::{Ensemble, file};
use crate::error::{Error, Result};
use crate::membership::{MemberId, Membership};

pub const PREFIX: &str = "server.";

/// The `server.N` entries. Of two lines for one id, the later wins.
pub struct ServerLines(pub Vec<Entry>);

impl ServerLines {
    /// The ensemble that the lines describe. This server is `id`, or else the one in `myid`.
    pub fn ensemble(&self, id: Option<MemberId>, data_dir: &Path) -> Result<Ensemble> {
        let mut members = BTreeMap::new();
        for line in &self.0 {
            members.insert(id_of(line)?, line.parse(str::parse)?);
        }
        let myid = data_dir.join("myid");
        let id = match (id, read_id(&myid)) {
            (Some(id), Ok(Some(other))) if id != other => {
                warn!("running as member {id}, although {} says {other}", myid.display());
                id
            }
            (Some(id), _) => id,
            (None, found) => found?.ok_or_else(|| {
                let myid = myid.display();
                Error::Config(format!("a member needs its id, from --id or in the file {myid}"))
            })?,
        };
        Ok(Ensemble::new(id, Membership { members, version: 0 }))
    }

    /// This server's line, which may be all that gives its client port.
    pub fn own(&self, ensemble: Option<&Ensemble>) -> Option<&Entry> {
        let is_own = |line: &Entry, own: &Ensemble| id_of(line).is_ok_and(|id| id == own.id);
        self.0.iter().rfind(|line| ensemble.is_none_or(|ensemble| is_own(line, ensemble)))
    }
}

/// The settings that a line's `;[address:]port` stands for.
pub fn client_settings(line: &Entry) -> impl Iterator<Item = Entry> {
    let (_, client) = line.value.split_once(';').unwrap_or_default();
    let (address, port) = client.rsplit_once(':').unwrap_or(("", client));
    let settings = [("clientPortAddress", address), ("clientPort", port)].into_iter();
    settings.filter(|(_, value)| !value.trim().is_empty()).map(|(key, value)| Entry {
        is_from_file: line.is_from_file,
        ..Entry::new(key, value, line.source.clone())
    })
}

fn id_of(line: &Entry) -> Result<MemberId> {
    line.parse(|_| line.key.get(PREFIX.len()..).unwrap_or_default().parse())
}

/// Reads a `myid` file, if there is one. As in ZooKeeper, the lines after the id do not count.
fn read_id(path: &Path) -> Result<Option<MemberId>> {
    let found = file::parse(path, |text| {
        let mut lines = (1..).zip(text.split(['\n', '\r']));
        let (number, line) = lines.find(|(_, line)| !line.trim().is_empty()).unwrap_or((1, ""));
        let id = if line.contains('\0') { Err(file::NOT_UTF8.into()) } else { line.parse() };
        id.map_err(|problem| (number, problem))
    });
    match found {
        Err(Error::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
