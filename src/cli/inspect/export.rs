//! `paddock inspect tree --export`: a new data directory that holds one snapshot.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use serde_json::json;

use super::Exit;
use super::output::Output;
use super::source::Source;
use super::text::{self, Escaped, plural};
use super::walk::{self, Walk};
use crate::database::{Loader, Node, Rules, ZkDatabase};
use crate::error::FileContext;
use crate::protocol::{Zxid, path};
use crate::storage::zookeeper::{DataDirectory, DataFile, FileKind, write_snapshot};

pub fn run(
    source: &Source,
    zxid: Option<Zxid>,
    top_path: &str,
    target: &Path,
    out: &mut Output,
) -> Result<(), Exit> {
    check_unused(target)?;
    let mut database = source.database(zxid, out)?;
    if top_path != path::ROOT {
        database = subtree(&database, top_path, source.options.rules)?;
    }
    database.empty_config();
    let (zxid, nodes) = (database.last_applied(), database.tree().node_count() as u64);
    let directory = DataDirectory::lock(target, None)?;
    out.progress.show("writing the snapshot");
    let bytes = write_snapshot(&directory, &database.image(), &AtomicBool::new(false))?;

    let file = directory.path_of(&DataFile::new(FileKind::Snapshot, zxid)).display().to_string();
    out.print(
        || {
            format!(
                "Wrote {file}: {} at zxid {zxid}, {}.",
                plural(nodes, "node"),
                text::size(bytes)
            )
        },
        || json!({ "type": "export", "file": file, "zxid": zxid.to_string(), "nodes": nodes }),
    );
    Ok(())
}

fn check_unused(target: &Path) -> Result<(), Exit> {
    if target.as_os_str().is_empty() {
        return Err(Exit::Usage("--export needs the name of a directory".into()));
    }
    let is_empty = match target.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        entries => entries.during("open", || target.to_owned())?.next().is_none(),
    };
    if !is_empty {
        let target = target.display();
        return Err(Exit::Failed(format!("{target} is not empty; --export needs a new directory")));
    }
    Ok(())
}

/// The subtree at its own path, with its ancestors. The sessions come too, since their expiry is
/// what removes its ephemerals.
fn subtree(database: &ZkDatabase, top_path: &str, rules: Rules) -> Result<ZkDatabase, Exit> {
    let top = walk::find(database, top_path)?;
    let mut loader = Loader::new(rules);
    for (&session, &timeout_ms) in database.sessions() {
        loader.add_session(session, timeout_ms);
    }
    let mut copy = |path: &str, node: &Node| {
        let acl = loader.share_acl(node.acl.list());
        let added = loader.add_node(path, node.data(), acl, node.stat);
        added.map_err(|_| Exit::Failed(format!("cannot export the node {}", Escaped(path))))
    };
    for ancestor in top_path.match_indices('/').map(|(end, _)| &top_path[..end]) {
        copy(ancestor, walk::find(database, ancestor)?)?;
    }
    let mut walk = Walk::new(database.tree(), top_path, top, usize::MAX);
    while let Some((path, node)) = walk.next() {
        copy(path, node)?;
    }
    Ok(loader.finish(database.last_applied()))
}
