//! Listing, reading and copying directories, such as those in `tests/fixtures`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::{TempDir, tempdir};

/// Every file and directory below `directory`, parents first.
pub fn paths_below(directory: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let below = if path.is_dir() { paths_below(&path) } else { Vec::new() };
        paths.push(path);
        paths.extend(below);
    }
    paths
}

/// The bytes of every file below `directory`.
pub fn contents_of(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = paths_below(directory).into_iter().filter(|path| path.is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

pub fn copy_of_fixture(name: &str) -> TempDir {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let copy = tempdir().unwrap();
    for (path, bytes) in contents_of(&fixture) {
        let target = copy.path().join(path.strip_prefix(&fixture).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, bytes).unwrap();
    }
    copy
}

/// The zxids in the names of a data directory's logs or snapshots, oldest first.
pub fn zxids_of(kind: &str, directory: &Path) -> Vec<u64> {
    let entries = fs::read_dir(directory.join("version-2")).unwrap();
    let mut zxids: Vec<_> = entries
        .filter_map(|entry| {
            let name = entry.unwrap().file_name().into_string().unwrap();
            Some(u64::from_str_radix(name.strip_prefix(kind)?.strip_prefix('.')?, 16).unwrap())
        })
        .collect();
    zxids.sort();
    zxids
}
