//! A member's commit stage: its node of the cluster, and the threads that do the node's jobs.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{iter, thread};

use log::{info, warn};

use super::calls::CallDriver;
use super::driver::{self, Message};
use super::helpers::{self, Helper, Reporter, SnapshotJobs};
use super::worker::Worker;
use crate::cluster::{
    Done, GREETING_BYTES, Job, Limits, Node, SettingsState, Setup, StoredState, Transfer,
};
use crate::config::{Config, ConfigFile, Ensemble};
use crate::error::{Error, Result};
use crate::membership::Membership;
use crate::mutex::lock;
use crate::net::{Commands, Encryption, Service};
use crate::resolver::look_up;
use crate::status::Histogram;
use crate::storage::raft::{Checkpoint, LogJob, MemberDirectory, RaftLog};
use crate::storage::{Secret, SnapshotSchedule};

/// The longest that a stop waits for writes to commit, for Eureka's to reach the other members, and
/// for another member to take the lead.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub struct Quorum {
    pub node: Node,
    pub sync_times: Arc<Mutex<Histogram>>,
    log: Helper<mpsc::Sender<Write>>,
    snapshots: Helper<SnapshotJobs<Checkpoint>>,
    transfers: Helper<mpsc::Sender<Transfer>>,
    lookups: Helper<mpsc::Sender<String>>,
    stop_by: Option<Instant>,
}

/// A job for the log's thread.
enum Write {
    Log(LogJob),
    Members(Membership),
}

impl Quorum {
    pub fn open(
        config: &Config,
        ensemble: &Ensemble,
        data_dir: &Path,
        services: &mut Vec<Service>,
        inbox: &Reporter,
    ) -> Result<(Worker, Self)> {
        let mut address =
            (own_address(ensemble)?, ensemble.members.members[&ensemble.id].port).into();
        let (mut listener, reporter) = (driver::listen(&mut address)?, inbox.clone());
        if let Some(usage) = config.tls.for_peers() {
            let encryption = listener.encrypt(Encryption::load(&usage)?);
            encryption.accepts_plain = config.tls.unifies_peer_port;
            encryption.dials_plain = !config.tls.encrypts_peers;
        }
        let report = Box::new(move |events| _ = reporter.send(Message::Peers(events)));

        let directory = Arc::new(MemberDirectory::lock(
            data_dir,
            config.data_log_dir.as_deref(),
            ensemble.id.0,
        )?);
        let limits = Limits::default();
        let (recovered, log) =
            directory.recover(config.storage_options(), limits.kept_log_bytes)?;
        let setup = Setup {
            ensemble: ensemble.clone(),
            service: services.len(),
            address: address.ip(),
            checks_certified_hosts: config.tls.peers.checks_client_hosts(),
            settings: match recovered.identity {
                Some(_) => SettingsState::Original,
                None => settings_state(config, ensemble)?,
            },
            schedule: config.schedule(SnapshotSchedule::after_snapshot(recovered.snapshot_bytes)),
            limits,
            seed: Secret::random()?.0,
        };
        let (stored, database, secret) = StoredState::split(recovered)?;
        let worker = driver::new_worker(config, database, secret)?;
        info!("member {} listening for its peers on {address}", ensemble.id);
        services.push(Service {
            listeners: vec![listener],
            max_frame_bytes: Some(GREETING_BYTES),
            report,
        });

        let (written, purged, retention) =
            (directory.clone(), directory.clone(), config.retention());
        let sync_times = Arc::<Mutex<Histogram>>::default();
        let member = Self {
            node: Node::new(setup, stored, &worker, Instant::now())?,
            log: start_logging(log, ensemble.clone(), sync_times.clone(), inbox)?,
            sync_times,
            snapshots: helpers::start_snapshotting(
                move |image, checkpoint, cancelled| {
                    written.write_snapshot(checkpoint, image, cancelled)
                },
                move |cancelled| retention.map_or(Ok(()), |it| purged.purge(it, cancelled)),
                inbox,
            )?,
            transfers: start_transferring(directory, config, inbox)?,
            lookups: start_looking_up(inbox)?,
            stop_by: None,
        };
        Ok((worker, member))
    }

    pub fn handle(&mut self, message: Message, worker: &mut Worker) -> Result {
        match message {
            Message::Peers(events) => {
                events.into_iter().for_each(|(id, event)| self.node.handle_event(id, event))
            }
            Message::Done(done) => self.node.handle_done(done)?,
            Message::SnapshotEnded { bytes } => self.node.handle_done(Done::Snapshot { bytes })?,
            Message::Stop => {
                worker.stop_taking_requests();
                self.node.retire();
                self.stop_by.get_or_insert_with(|| Instant::now() + STOP_PATIENCE);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn take_turn(&mut self, worker: &mut Worker, calls: &mut CallDriver) -> Result<Commands> {
        self.node.begin_turn(worker)?;
        calls.take_turn(&mut self.node);
        let for_clients = worker.take_turn();
        let (mut commands, jobs) = self.node.end_turn(worker)?;
        // A helper that has ended takes no jobs, and has already told the server to stop.
        for job in jobs {
            match job {
                Job::Log(job) => _ = self.log.input.send(Write::Log(job)),
                Job::RecordMembers(members) => _ = self.log.input.send(Write::Members(members)),
                Job::Snapshot(checkpoint) => {
                    let (started, image) = (Instant::now(), worker.database().image());
                    _ = self.snapshots.input.images.send((image, checkpoint, started.elapsed()));
                }
                Job::Transfer(transfer) => _ = self.transfers.input.send(transfer),
                Job::LookUp(host) => _ = self.lookups.input.send(host),
            }
        }
        commands.extend(for_clients);
        Ok(commands)
    }

    pub fn is_needed(&self, worker: &Worker) -> bool {
        (self.node.is_transferring_leadership() || worker.owes_replies()) && self.may_delay_stop()
    }

    pub fn may_delay_stop(&self) -> bool {
        self.stop_by.is_some_and(|deadline| Instant::now() < deadline)
    }

    pub fn finish(self) -> Result {
        let others = self.snapshots.finish().and(self.transfers.finish());
        self.log.finish().and(others).and(self.lookups.finish())
    }
}

fn own_address(ensemble: &Ensemble) -> Result<IpAddr> {
    let host = &ensemble.members.members[&ensemble.id].host;
    if ensemble.listen_on_all_addresses {
        return Ok(Ipv6Addr::UNSPECIFIED.into());
    }
    let unknown = || Error::Config(format!("this member's own name, {host}, has no address"));
    look_up(host).first().copied().ok_or_else(unknown)
}

fn settings_state(config: &Config, ensemble: &Ensemble) -> Result<SettingsState> {
    // A pipe, for one, cannot be read again.
    let file = ConfigFile::of(ensemble).unwrap_or(None);
    if let Some(file) = &file
        && file.has_been_rewritten()?
    {
        return Ok(SettingsState::Rewritten);
    }
    let can_be_rewritten = || {
        let outcome = file.as_ref().map(|file| file.check_it_can_be_rewritten());
        if let Some(Err(error)) = &outcome {
            warn!("{error}; after a reconfig, list the present members in it yourself");
        }
        matches!(outcome, Some(Ok(())))
    };
    if config.reconfig_enabled && !can_be_rewritten() {
        return Ok(SettingsState::MayBeStale);
    }
    Ok(SettingsState::Original)
}

/// The log has the members too, so a failure here is no reason to stop.
fn record_members(ensemble: &Ensemble, members: &Membership) {
    let record = || match ConfigFile::of(ensemble)? {
        Some(file) => file.record(&ensemble.settings_for(members)),
        None => Ok(()),
    };
    if let Err(error) = record() {
        warn!("{error}; list the present members in this one's settings, in case it is wiped");
    }
}

/// Whatever gathers during one sync shares the next.
fn start_logging(
    mut log: RaftLog,
    ensemble: Ensemble,
    sync_times: Arc<Mutex<Histogram>>,
    inbox: &Reporter,
) -> Result<Helper<mpsc::Sender<Write>>> {
    let (sender, writes) = mpsc::channel();
    Helper::spawn("paddock-log", sender, inbox, move |inbox| {
        while let Ok(first) = writes.recv() {
            let mut jobs = Vec::new();
            for write in iter::once(first).chain(writes.try_iter()) {
                match write {
                    Write::Log(job) => jobs.push(job),
                    Write::Members(members) => record_members(&ensemble, &members),
                }
            }
            if jobs.is_empty() {
                continue;
            }
            let (count, started) = (jobs.len(), Instant::now());
            log = log.write(jobs)?;
            lock(&sync_times).record_duration(started.elapsed());
            _ = inbox.send(Message::Done(Done::Written(count)));
        }
        log.close()
    })
}

fn start_transferring(
    directory: Arc<MemberDirectory>,
    config: &Config,
    inbox: &Reporter,
) -> Result<Helper<mpsc::Sender<Transfer>>> {
    let ((sender, transfers), rules) = (mpsc::channel::<Transfer>(), config.rules());
    Helper::spawn("paddock-transfer", sender, inbox, move |inbox| {
        transfers
            .iter()
            .for_each(|transfer| _ = inbox.send(Message::Done(transfer.run(&directory, rules))));
        Ok(())
    })
}

/// A thread for each, so that a name that hangs holds up no other.
fn start_looking_up(inbox: &Reporter) -> Result<Helper<mpsc::Sender<String>>> {
    let (sender, hosts) = mpsc::channel::<String>();
    Helper::spawn("paddock-names", sender, inbox, move |inbox| {
        let report =
            |host, addresses| _ = inbox.send(Message::Done(Done::LookedUp { host, addresses }));
        thread::scope(|scope| {
            for host in hosts {
                let name = host.clone();
                let work = move || {
                    let _guard = StopOnPanic(inbox);
                    report(name.clone(), look_up(&name));
                };
                if thread::Builder::new().spawn_scoped(scope, work).is_err() {
                    report(host, Vec::new());
                }
            }
        });
        Ok(())
    })
}

/// A scope hears of its threads' panics only when it ends, which takes a stop.
struct StopOnPanic<'a>(&'a Reporter);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            _ = self.0.send(Message::Stop);
        }
    }
}
