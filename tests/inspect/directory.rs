//! Data directories to inspect, and the outcome of doing so.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::client::Client;
use crate::support::files::paths_below;
use crate::support::jute::Record;
use crate::support::process::{Paddock, Process, paddock};
use crate::support::request::{Request, mode, opcode};

pub struct Directory(TempDir);

impl Directory {
    /// The directory that `writes` leave. Zxid 1 opens the session, so the first write has zxid 2.
    pub fn after(writes: impl FnOnce(&mut Client)) -> Self {
        let directory = Self(tempdir().unwrap());
        directory.serve(writes);
        directory
    }

    /// Three logs, from zxids 1, 5 and 9. Each opens a session and creates three of /n1 to /n9.
    pub fn with_three_logs() -> Self {
        let directory = Self(tempdir().unwrap());
        for first in [1, 4, 7] {
            directory.serve(|client| {
                for n in first..first + 3 {
                    client.run(Request::create(&format!("/n{n}"), format!("value-{n}").as_bytes()));
                }
            });
        }
        directory
    }

    /// Runs a server for as long as `work` takes. The session stays open.
    pub fn serve(&self, work: impl FnOnce(&mut Client)) {
        let mut server = Paddock::on_disk(self.path(), "--no-http -DextendedTypesEnabled=true");
        work(&mut server.client());
        assert!(server.stop_with("TERM").success());
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join("version-2").join(name)
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.file(name)).unwrap();
        change(&mut bytes);
        fs::write(self.file(name), bytes).unwrap();
    }

    /// Flips a bit where the file holds `text`.
    pub fn corrupt(&self, name: &str, text: &str) {
        self.edit(name, |bytes| {
            let start = bytes.windows(text.len()).position(|window| window == text.as_bytes());
            bytes[start.unwrap()] ^= 1;
        });
    }

    /// Where the transaction begins in its log.
    pub fn offset_of(&self, zxid: u64) -> usize {
        let found = self.inspect(&format!("log --from {zxid} --to {zxid} --json")).json();
        found[0]["offset"].as_u64().unwrap() as usize
    }

    /// Every file with its contents, and every folder.
    pub fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = paths_below(self.path()).into_iter();
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    pub fn inspect(&self, args: &str) -> Outcome {
        inspect_in(self.path(), &format!("{args} --data-dir ."))
    }
}

pub fn inspect_in(working_directory: &Path, args: &str) -> Outcome {
    let mut process =
        Process::spawn(paddock(&format!("inspect {args}")).current_dir(working_directory));
    let code = process.wait().code().unwrap();
    Outcome { code, stdout: process.stdout(), stderr: process.stderr() }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!((self.code, self.stderr.as_str()), (0, ""), "{self:?}");
        self
    }

    #[track_caller]
    pub fn failed(self, why: &str) -> Self {
        assert!(self.code == 1 && self.stderr.contains(why), "{self:?}");
        self
    }

    pub fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A string field of each JSON line that has it, joined by spaces.
    pub fn column(&self, field: &str) -> String {
        let lines = self.json();
        lines.iter().filter_map(|line| line[field].as_str()).collect::<Vec<_>>().join(" ")
    }
}

pub fn create_with_null_data(path: &str) -> Request {
    let body = Record::new().string(path).int(-1).int(1).int(31).string("world").string("anyone");
    Request::new(opcode::CREATE, body.int(mode::PERSISTENT))
}

/// Anyone may read, and the digest `id` may do anything.
pub fn set_acl(path: &str, id: &str) -> Request {
    let acl = Record::new().int(2).int(1).string("world").string("anyone");
    let acl = acl.int(31).string("digest").string(id);
    Request::new(opcode::SET_ACL, Record::new().string(path).raw(&acl.0).int(-1))
}
