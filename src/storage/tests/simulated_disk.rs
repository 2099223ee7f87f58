//! A file system in memory that can fail at any step and then lose power.
//!
//! It promises as little as a real one may. Of what was not synced, any sectors, either length and
//! any directory changes survive. A sync that fails forgets what it should have written, as Linux
//! does, while reads go on showing it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use crate::error::Result;
use crate::storage::DataDirectory;
use crate::storage::folder::{DiskFile, Folder};

const SECTOR: usize = 512;
const ROOT: &str = "data";
const FILES: &str = "data/version-2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This step and all later ones fail: the process is dead.
    Crash,
    /// Only this step fails.
    Error,
}

/// Bytes, and then zeros up to the length.
#[derive(Clone, Default)]
struct Sparse {
    bytes: Vec<u8>,
    length: usize,
}

impl Sparse {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(bytes);
        self.length = self.length.max(end);
    }

    fn set_length(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.length = length;
    }
}

#[derive(Clone, Default)]
struct Inode {
    cached: Sparse,
    durable: Sparse,
    dirty_sectors: BTreeSet<usize>,
}

impl Inode {
    fn write_back(&mut self, mut survives: impl FnMut() -> bool) {
        let old_length = self.durable.length;
        for sector in std::mem::take(&mut self.dirty_sectors).into_iter().filter(|_| survives()) {
            let bytes = self.cached.bytes.chunks(SECTOR).nth(sector).unwrap_or_default();
            self.durable.write(sector * SECTOR, bytes);
        }
        self.durable.set_length(if survives() { self.cached.length } else { old_length });
    }
}

type Name = (&'static str, String);

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<Name, usize>,
    durable_names: BTreeMap<Name, usize>,
    /// Each is atomic: a rename sets one name and clears another.
    unsynced_changes: Vec<Vec<(Name, Option<usize>)>>,
    steps: usize,
    fault: Option<(usize, Fault)>,
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        match self.fault {
            Some((step, Fault::Crash)) if self.steps >= step => Err(io::Error::other("crashed")),
            Some((step, Fault::Error)) if self.steps == step => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn change_names(&mut self, change: Vec<(Name, Option<usize>)>) -> io::Result<()> {
        self.step()?;
        apply(&mut self.names, &change);
        self.unsynced_changes.push(change);
        Ok(())
    }

    fn inode_of(&self, name: &Name) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }
}

fn apply(names: &mut BTreeMap<Name, usize>, change: &[(Name, Option<usize>)]) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn directory(&self) -> Result<DataDirectory> {
        let folder = |path| Arc::new(SimulatedFolder { disk: self.clone(), path });
        let files = folder(FILES);
        DataDirectory::new(folder(ROOT), files.clone(), files)
    }

    /// Another disk with the same contents.
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }

    /// How many changes and syncs there have been.
    pub fn steps(&self) -> usize {
        self.state().steps
    }

    /// Counts from 1, which is the next step.
    pub fn fail_at(&self, step: usize, fault: Fault) {
        let mut state = self.state();
        state.fault = Some((state.steps + step, fault));
    }

    pub fn stop_failing(&self) {
        self.state().fault = None;
    }

    pub fn lose_power(&self, rng: &mut Rng) {
        let state = &mut *self.state();
        let odds = [0, 50, 90, 100][rng.usize(..4)];
        let mut survives = || rng.u8(..100) < odds;
        for inode in &mut state.inodes {
            inode.write_back(&mut survives);
            inode.cached = inode.durable.clone();
        }
        for change in state.unsynced_changes.drain(..).filter(|_| survives()) {
            apply(&mut state.durable_names, &change);
        }
        state.names = state.durable_names.clone();
    }

    /// The logs and snapshots, and whatever else lies beside them.
    pub fn names(&self) -> Vec<String> {
        SimulatedFolder { disk: self.clone(), path: FILES }.list().unwrap()
    }

    /// A file's contents, without the unwritten space at its end.
    pub fn read(&self, name: &str) -> Vec<u8> {
        let state = self.state();
        state.inodes[state.names[&(FILES, name.into())]].cached.bytes.clone()
    }

    /// Replaces or creates a file behind the server's back.
    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        let state = &mut *self.state();
        let cached = Sparse { length: bytes.len(), bytes };
        state.inodes.push(Inode { durable: cached.clone(), cached, ..Inode::default() });
        for names in [&mut state.names, &mut state.durable_names] {
            names.insert((FILES, name.to_owned()), state.inodes.len() - 1);
        }
    }

    pub fn remove(&self, files: &[&str]) {
        let state = &mut *self.state();
        for names in [&mut state.names, &mut state.durable_names] {
            names.retain(|(_, name), _| !files.contains(&name.as_str()));
        }
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        edit(&mut bytes);
        self.put(name, bytes);
    }

    /// Leaves the files as if ZooKeeper had written them.
    pub fn disown_files(&self) {
        self.state().names.retain(|(folder, _), _| *folder != ROOT);
    }
}

struct SimulatedFolder {
    disk: SimulatedDisk,
    path: &'static str,
}

impl SimulatedFolder {
    fn name(&self, name: &str) -> Name {
        (self.path, name.to_owned())
    }
}

impl Folder for SimulatedFolder {
    fn path(&self) -> &Path {
        Path::new(self.path)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let state = self.disk.state();
        let here = state.names.keys().filter(|(folder, _)| *folder == self.path);
        Ok(here.map(|(_, name)| name.clone()).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let inode = self.disk.state().inode_of(&self.name(name))?;
        Ok(Box::new(SimulatedFile { disk: self.disk.clone(), inode, position: 0 }))
    }

    fn open_to_write(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open(name)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.disk.state();
        assert!(state.inode_of(&self.name(name)).is_err(), "{name} exists");
        state.inodes.push(Inode::default());
        let inode = state.inodes.len() - 1;
        state.change_names(vec![(self.name(name), Some(inode))])?;
        Ok(Box::new(SimulatedFile { disk: self.disk.clone(), inode, position: 0 }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.disk.state();
        let inode = state.inode_of(&self.name(from))?;
        state.change_names(vec![(self.name(from), None), (self.name(to), Some(inode))])
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.disk.state();
        state.inode_of(&self.name(name))?;
        state.change_names(vec![(self.name(name), None)])
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        state.step()?;
        for change in state.unsynced_changes.extract_if(.., |change| change[0].0.0 == self.path) {
            apply(&mut state.durable_names, &change);
        }
        Ok(())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
    position: usize,
}

impl Read for SimulatedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.disk.state();
        let Sparse { bytes, length } = &state.inodes[self.inode].cached;
        let count = buffer.len().min(length.saturating_sub(self.position));
        let written = bytes.get(self.position..).unwrap_or_default().read(&mut buffer[..count])?;
        buffer[written..count].fill(0);
        self.position += count;
        Ok(count)
    }
}

impl Seek for SimulatedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(offset) = to else { return Err(ErrorKind::Unsupported.into()) };
        self.position = offset as usize;
        Ok(offset)
    }
}

impl DiskFile for SimulatedFile {
    /// The step that fails still writes half.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.state();
        let outcome = state.step();
        let is_failing_step = state.fault.is_some_and(|(step, _)| step == state.steps);
        let length = match outcome {
            Ok(()) => bytes.len(),
            Err(_) if is_failing_step => bytes.len() / 2,
            Err(_) => return outcome,
        };
        let (inode, offset) = (&mut state.inodes[self.inode], offset as usize);
        inode.cached.write(offset, &bytes[..length]);
        inode.dirty_sectors.extend(offset / SECTOR..(offset + length).div_ceil(SECTOR));
        outcome
    }

    fn set_length(&mut self, length: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.step()?;
        state.inodes[self.inode].cached.set_length(length as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.disk.state();
        let outcome = state.step();
        let inode = &mut state.inodes[self.inode];
        match &outcome {
            Ok(()) => inode.write_back(|| true),
            Err(error) if error.kind() == ErrorKind::StorageFull => inode.dirty_sectors.clear(),
            Err(_) => {}
        }
        outcome
    }
}
