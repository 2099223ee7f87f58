//! Whole drivers, with their threads, joined by calls in memory.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::eureka::registry::Source;
use crate::eureka::server::peer::{Contact, PeerId};
use crate::eureka::server::{Handle, Node, Setup, start};
use crate::eureka::wire::Phase;
use crate::eureka::write::Write;
use crate::eureka::{Instance, ServerConfig};
use crate::membership::MemberId;
use crate::membership::calls::{Callee, Caller};
use crate::net::PollLoop;
use crate::thread::tests::next_failure;
use crate::thread::{Signal, Supervisor, Thread};

const PATIENCE: Duration = Duration::from_secs(60);

/// A member that is there without a callee serves no Eureka.
#[derive(Default)]
struct Network(Mutex<HashMap<MemberId, Option<Handle>>>);

impl Caller for Network {
    fn call(&self, to: MemberId, request: Vec<u8>, patience: Duration) -> io::Result<Vec<u8>> {
        let (reply, answer) = mpsc::channel();
        let members = self.0.lock().unwrap();
        let callee = members.get(&to).ok_or(ErrorKind::NotConnected)?;
        let callee = callee.as_ref().ok_or(ErrorKind::Unsupported)?;
        callee.answer(MemberId(0), request, Box::new(move |bytes| _ = reply.send(bytes)));
        drop(members);
        answer.recv_timeout(patience).map_err(io::Error::other)
    }

    fn set_callee(&self, _: Box<dyn Callee>) {}
}

struct Member {
    handle: Handle,
    signals: mpsc::Receiver<Signal>,
    thread: Thread,
}

impl Member {
    fn start(network: &Arc<Network>, id: u32) -> Self {
        let member = Self::with_caller(network.clone(), id);
        network.0.lock().unwrap().insert(MemberId(id), Some(member.handle.clone()));
        member
    }

    /// One of members 1 to 3.
    fn with_caller(caller: Arc<dyn Caller>, id: u32) -> Self {
        let config = ServerConfig { wait_when_empty: 10 * PATIENCE, ..ServerConfig::default() };
        let ((handle, inbox), (supervisor, signals)) = (Handle::new(), Supervisor::new());
        handle.set_members(Some((1..=3).filter(|other| *other != id).map(MemberId).collect()));
        let caller = Some(caller);
        let setup = Setup { inbox, listeners: vec![], data_dir: None, caller, other_routes: None };
        let thread = start(config, setup, &mut PollLoop::new().unwrap(), &supervisor).unwrap();
        Self { handle, signals, thread }
    }

    fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Node) -> T + Send + 'static) -> T {
        let (reply, answer) = mpsc::channel();
        self.handle.send(move |node| _ = reply.send(work(node)));
        answer.recv().unwrap()
    }

    fn register(&self, ids: std::ops::Range<usize>, source: Source) {
        self.with(move |node| {
            for instance in ids.map(|id| Instance::new("shop", id.to_string(), "1")) {
                node.write(Write::register(instance), source);
            }
        });
    }

    /// Gives the size of its first list that is at least `least` long.
    fn await_list(&self, least: usize) -> usize {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let size = self.with(|node| node.is_open().then(|| node.registry.len()));
            if let Some(size) = size.filter(|size| *size >= least) {
                return size;
            }
            assert!(Instant::now() < deadline, "the list stays at {size:?}");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn new_members_open_and_share_what_clients_and_outside_peers_write() {
    let network = Arc::default();
    let members = [1, 2, 3].map(|id| Member::start(&network, id));
    assert!(members.iter().all(|member| member.await_list(0) == 0));
    members[0].register(0..1, Source::Local);
    members[1].register(1..2, Source::Peer);
    assert!(members.iter().all(|member| member.await_list(2) == 2));
}

#[test]
fn a_member_without_eureka_is_not_waited_for_and_a_late_one_opens_whole() {
    let network = Arc::<Network>::default();
    network.0.lock().unwrap().extend([(MemberId(2), None), (MemberId(3), None)]);
    let first = Member::start(&network, 1);
    first.await_list(0);
    assert_eq!(first.with(|node| node.actual_peers().count()), 0);
    // More than a page.
    first.register(0..1_500, Source::Local);
    let second = Member::start(&network, 2);
    assert_eq!(second.await_list(0), 1_500);
    first.register(1_500..1_501, Source::Local);
    second.await_list(1_501);
}

#[test]
fn a_majority_does_not_open_while_another_member_is_being_copied() {
    /// Member 3 is out of reach at first, and then holds its first page back until told.
    struct Slow {
        network: Arc<Network>,
        calls: AtomicUsize,
        asked: mpsc::Sender<()>,
        released: Mutex<mpsc::Receiver<()>>,
    }
    impl Caller for Slow {
        fn call(&self, to: MemberId, request: Vec<u8>, patience: Duration) -> io::Result<Vec<u8>> {
            match (to == MemberId(3)).then(|| self.calls.fetch_add(1, Ordering::Relaxed)) {
                Some(0) => return Err(ErrorKind::NotConnected.into()),
                Some(2) => _ = (self.asked.send(()), self.released.lock().unwrap().recv()),
                _ => {}
            }
            self.network.call(to, request, patience)
        }

        fn set_callee(&self, _: Box<dyn Callee>) {}
    }
    let network = Arc::<Network>::default();
    network.0.lock().unwrap().extend([(MemberId(1), None), (MemberId(2), None)]);
    let holder = Member::start(&network, 3);
    holder.register(0..1, Source::Local);
    holder.await_list(1);
    let ((asked, is_asked), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let slow = Slow { network, calls: 0.into(), asked, released: released.into() };
    let member = Member::with_caller(Arc::new(slow), 1);
    is_asked.recv().unwrap();
    let is_open_later = member.with(|node| {
        node.now.instant += Duration::from_secs(5);
        let settled = Contact::Paddock { server: 2, phase: Phase::Settled, has_clients: false };
        node.set_contact(&PeerId::Member(MemberId(2)), settled);
        node.is_open()
    });
    assert!(!is_open_later);
    drop(release);
    assert_eq!(member.await_list(0), 1);
}

#[test]
fn a_panic_on_a_peers_thread_is_reported() {
    struct Broken;
    impl Caller for Broken {
        fn call(&self, _: MemberId, _: Vec<u8>, _: Duration) -> io::Result<Vec<u8>> {
            panic!("on purpose");
        }

        fn set_callee(&self, _: Box<dyn Callee>) {}
    }
    let member = Member::with_caller(Arc::new(Broken), 1);
    assert_eq!(next_failure(&member.signals), "paddock-peer panicked");
}

#[test]
fn a_stop_gives_its_last_writes_to_a_member_that_has_only_just_come_back() {
    /// Member 2 is out of reach until `is_up`.
    struct Flaky {
        network: Arc<Network>,
        is_up: AtomicBool,
        failed: mpsc::Sender<()>,
    }
    impl Caller for Flaky {
        fn call(&self, to: MemberId, request: Vec<u8>, patience: Duration) -> io::Result<Vec<u8>> {
            if to == MemberId(2) && !self.is_up.load(Ordering::SeqCst) {
                _ = self.failed.send(());
                return Err(ErrorKind::NotConnected.into());
            }
            self.network.call(to, request, patience)
        }

        fn set_callee(&self, _: Box<dyn Callee>) {}
    }
    let network = Arc::<Network>::default();
    let other = Member::start(&network, 2);
    let (failed, failures) = mpsc::channel();
    let flaky = Arc::new(Flaky { network, is_up: false.into(), failed });
    let member = Member::with_caller(flaky.clone(), 1);
    // The pauses between tries have grown by then.
    failures.iter().nth(2);
    flaky.is_up.store(true, Ordering::SeqCst);
    member.register(0..1, Source::Local);
    member.thread.join();
    assert!(member.signals.try_recv().is_err());
    assert_eq!(other.with(|node| node.registry.len()), 1);
}
