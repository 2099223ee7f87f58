//! The part of `paddock inspect verify` that checks Eureka's saved registry.

use std::path::Path;

use serde_json::json;

use super::json;
use super::output::Output;
use super::text::plural;
use super::verify::row;
use crate::error::Result;
use crate::eureka::check_saved_registry;
use crate::storage::files::{VERSION_FOLDER, belongs_to_member};

const FILE: &str = "eureka/registry";

/// Whether the directory holds a registry and no ZooKeeper data, as after `--no-zookeeper`.
pub fn is_alone_in(data_dir: &Path) -> bool {
    data_dir.join(FILE).exists()
        && data_dir.join(VERSION_FOLDER).symlink_metadata().is_err()
        && !belongs_to_member(data_dir)
}

/// Returns false if the server would start without what the file held, and fails as it would.
pub fn verify(data_dir: &Path, out: &mut Output) -> Result<bool> {
    let Some(found) = check_saved_registry(data_dir)? else { return Ok(true) };
    let (status, text, fields) = match &found {
        Ok(count) => ("ok", plural(*count as u64, "instance"), json!({ "instances": count })),
        Err(problem) => {
            ("damaged", problem.escape_debug().to_string(), json!({ "problem": problem }))
        }
    };
    let head = json!({ "type": "registry", "file": FILE, "status": status });
    out.print(|| row(FILE, status, &text), || json::merge(head, fields));
    Ok(found.is_ok())
}
