//! The saved registry: a line that gives the format, and then one instance on each line, as JSON.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use log::{info, warn};

use super::{Joined, Message};
use crate::error::{Error, FileContext, Result};
use crate::eureka::Instance;
use crate::eureka::registry::Registry;
use crate::eureka::wire::{self, Format};
use crate::storage::{Folder, RealFolder};

const FOLDER: &str = "eureka";
const FILE: &str = "registry";
const FIRST_LINE: &str = "paddock-eureka 1";

/// A save is followed by a pause this many times as long, so saving takes little of the disk.
const PAUSE_FACTOR: u32 = 10;
const MIN_PAUSE: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const INSTANCES_PER_WRITE: usize = 256;

pub enum Loaded {
    Nothing,
    /// Clients register again, so this is no reason to stop.
    Damaged,
    Whole(Vec<Instance>),
}

#[derive(Clone)]
pub struct Store(Arc<dyn Folder>);

impl Store {
    pub fn lock(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FOLDER);
        let folder = RealFolder::open_or_create(&path).during("open", || path.clone())?;
        match folder.try_lock().during("lock", || path.clone())? {
            true => Ok(Self(Arc::new(folder))),
            false => Err(Error::Locked(path)),
        }
    }

    fn path(&self) -> PathBuf {
        self.0.path().join(FILE)
    }

    pub fn load(&self) -> Result<Loaded> {
        let file = match self.0.open(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Loaded::Nothing),
            file => file.during("open", || self.path())?,
        };
        let mut lines = BufReader::new(file).split(b'\n');
        let first = lines.next().transpose().during("read", || self.path())?.unwrap_or_default();
        let first = first.trim_ascii();
        if first != FIRST_LINE.as_bytes() && first.starts_with(b"paddock-eureka ") {
            let (problem, remedy) =
                ("a newer Paddock wrote it".into(), "Run that one, or delete it.".into());
            return Err(Error::Damaged { path: self.path(), offset: 0, problem, remedy });
        }
        let decode = |line: io::Result<Vec<u8>>| {
            wire::decode_instance(&line.map_err(|error| error.to_string())?, Format::Json, 0)
        };
        let instances: wire::Decoded<Vec<_>> = match first == FIRST_LINE.as_bytes() {
            true => lines.map(decode).collect(),
            false => Err(format!("it does not begin with `{FIRST_LINE}`")),
        };
        let shown = self.path().display().to_string();
        let instances =
            instances.inspect(|all| info!("loaded {} instances from {shown}", all.len()));
        let instances = instances.inspect_err(|why| warn!("ignoring {shown}: {why}"));
        Ok(instances.map_or(Loaded::Damaged, Loaded::Whole))
    }

    fn save(&self, instances: &[Arc<Instance>]) -> Result {
        let lines = instances.chunks(INSTANCES_PER_WRITE).map(|instances| {
            let line = |instance: &Arc<Instance>| {
                wire::encode_instance(instance, Format::Json).into_iter().chain(*b"\n")
            };
            instances.iter().flat_map(line).collect()
        });
        let parts = iter::once(format!("{FIRST_LINE}\n").into_bytes()).chain(lines);
        self.0.replace(FILE, parts).during("write", || self.path())
    }
}

/// Saves in the background, soon after each change.
pub struct Saver {
    store: Store,
    /// `None` if the file is behind, whatever the version.
    saved_version: Option<i64>,
    /// When the save under way began.
    saving_since: Option<Instant>,
    next_at: Instant,
    jobs: mpsc::Sender<Vec<Arc<Instance>>>,
    thread: Joined,
}

impl Saver {
    pub fn start(
        store: Store,
        registry: &Registry,
        reporter: &mpsc::Sender<Message>,
    ) -> Result<Self> {
        let ((jobs, queue), own, reporter) =
            (mpsc::channel::<Vec<_>>(), store.clone(), reporter.clone());
        let thread = Joined::spawn("paddock-save", move || {
            let mut has_failed = false;
            for instances in queue {
                let outcome = own.save(&instances);
                match (&outcome, has_failed) {
                    (Err(error), false) => warn!("{error}; trying again until it works"),
                    (Ok(()), true) => info!("the registry is saved again"),
                    _ => {}
                }
                has_failed = outcome.is_err();
                _ = reporter.send(Message::SaveEnded { has_failed });
            }
        })?;
        // What was loaded or registered before the start counts as a change.
        let saved_version = (registry.len() == 0).then(|| registry.version());
        Ok(Self { store, saved_version, saving_since: None, next_at: Instant::now(), jobs, thread })
    }

    pub fn save_if_due(&mut self, registry: &Registry, now: Instant) {
        if self.saved_version != Some(registry.version())
            && self.saving_since.is_none()
            && now >= self.next_at
        {
            (self.saved_version, self.saving_since) = (Some(registry.version()), Some(now));
            _ = self.jobs.send(registry.instances().cloned().collect());
        }
    }

    pub fn note_ended(&mut self, has_failed: bool, now: Instant) {
        let took = now - self.saving_since.take().unwrap_or(now);
        let pause = if has_failed { RETRY_PAUSE } else { MIN_PAUSE };
        self.next_at = now + pause.max(took * PAUSE_FACTOR);
        self.saved_version.take_if(|_| has_failed);
    }

    pub fn finish(self, registry: &Registry) -> Result {
        drop((self.jobs, self.thread));
        self.store.save(&registry.instances().cloned().collect::<Vec<_>>())
    }
}
