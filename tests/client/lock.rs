//! The lock recipe.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use paddock::Server;
use paddock::client::op::RemoveWatches;
use paddock::client::recipes::{Lock, Standing};
use paddock::client::{Client, ErrorCode, WatchKind, Watcher};

use crate::fixture::{
    Chroot, Direction, Proxy, SHORT_TIMEOUT, assert_fails, builder, code, connect, paddock_config,
};
use crate::support::wire::ask;
use crate::support::{PATIENCE, assert_contains, wait_until};

fn queue(client: &Client) -> Vec<String> {
    client.get_children("/lock").unwrap()
}

/// Creates the lock's parent as a persistent node, so that it can be listed even when empty.
fn chroot_and_observer() -> (Chroot, Client) {
    let chroot = Chroot::new();
    let observer = chroot.connect();
    observer.create("/lock", "").unwrap();
    (chroot, observer)
}

#[test]
fn under_random_cuts_the_lock_is_exclusive_and_its_tokens_rise() {
    const THREADS: usize = 4;
    const ROUNDS: usize = 25;
    let (chroot, observer) = chroot_and_observer();
    let (proxies, clients): (Vec<_>, Vec<_>) =
        (0..THREADS).map(|_| chroot.connect_through_proxy()).unzip();
    let (tokens, (sender, turns)) = (Mutex::new(Vec::new()), mpsc::channel());
    thread::scope(|scope| {
        for (client, sender) in clients.iter().zip(vec![sender; THREADS]) {
            let (lock, tokens, observer) = (Lock::new(client, "/lock"), &tokens, &observer);
            scope.spawn(move || {
                for _ in 0..ROUNDS {
                    let guard = lock.try_acquire(PATIENCE).unwrap().unwrap();
                    let mut inside = tokens.try_lock().expect("two hold the lock");
                    inside.push(guard.token());
                    // A round trip, in which a second holder would show.
                    assert!(!queue(observer).is_empty());
                    drop(inside);
                    sender.send(()).unwrap();
                    guard.release().unwrap();
                }
            });
        }
        // One cut for each turn, so that the cuts keep pace with the machine.
        for () in turns {
            thread::sleep(Duration::from_micros(fastrand::u64(..1000)));
            proxies[fastrand::usize(..THREADS)].cut();
        }
    });
    let tokens = tokens.into_inner().unwrap();
    assert_eq!(tokens.len(), THREADS * ROUNDS);
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    wait_until("every node to go", || queue(&observer).is_empty());
}

#[test]
fn a_contender_that_gives_up_leaves_the_queue() {
    let (chroot, observer) = chroot_and_observer();
    let _guard = Lock::new(&observer, "/lock").acquire().unwrap();
    let rival = Lock::new(&chroot.connect(), "/lock");
    assert!(rival.try_acquire(Duration::from_millis(10)).unwrap().is_none());
    assert_eq!(queue(&observer).len(), 1);
}

#[test]
fn a_path_that_could_never_work_is_refused() {
    let client = Chroot::new().connect();
    for path in ["/lock/".to_owned(), "/x".repeat(1 << 20)] {
        assert_eq!(code(Lock::new(&client, path).acquire()), ErrorCode::BadArguments);
    }
}

#[test]
fn removing_a_clients_watches_keeps_its_locks_watch() {
    let (chroot, observer) = chroot_and_observer();
    let client = chroot.connect();
    let mut guard = Lock::new(&client, "/lock").acquire().unwrap();
    let node = format!("/lock/{}", queue(&client)[0]);
    assert_eq!(code(client.run(RemoveWatches::new(&node, WatchKind::Any))), ErrorCode::NoWatcher);
    observer.delete(&node).unwrap();
    assert_eq!(guard.wait_while(Standing::Held, PATIENCE), Standing::Lost);
}

#[test]
fn a_create_whose_reply_is_lost_leaves_no_orphan_whether_or_not_the_contender_gives_up() {
    for timeout in [PATIENCE, Duration::ZERO] {
        let (chroot, observer) = chroot_and_observer();
        let (proxy, client) = chroot.connect_through_proxy();
        proxy.stall(Direction::Replies);
        let lock = Lock::new(&client, "/lock");
        let contender = thread::spawn(move || lock.try_acquire(timeout).unwrap());
        wait_until("the create to land", || !queue(&observer).is_empty());
        if timeout.is_zero() {
            proxy.outage(&client, || assert!(contender.join().unwrap().is_none()));
            wait_until("the node to go", || queue(&observer).is_empty());
        } else {
            let landed = queue(&observer);
            proxy.cut();
            let guard = contender.join().unwrap().unwrap();
            assert_eq!(queue(&observer), landed);
            guard.release().unwrap();
            assert!(queue(&observer).is_empty());
        }
    }
}

#[test]
fn a_release_during_a_disconnection_takes_effect_after_it_though_a_callback_blocks() {
    let (chroot, observer) = chroot_and_observer();
    let (proxy, client) = chroot.connect_through_proxy();
    let guard = Lock::new(&client, "/lock").acquire().unwrap();
    let (_unblock, blocked) = mpsc::channel::<()>();
    client.watch_state(&Watcher::callback(move |_| _ = blocked.recv()));
    let rival = Lock::new(&observer, "/lock");
    proxy.outage(&client, || {
        guard.release().unwrap();
        assert!(rival.try_acquire(Duration::ZERO).unwrap().is_none());
    });
    assert!(rival.try_acquire(PATIENCE).unwrap().is_some());
    assert!(queue(&observer).is_empty());
}

#[test]
fn a_lock_is_in_doubt_during_a_disconnection_and_held_after_it() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    let mut guard = Lock::new(&client, "/made/on/demand").acquire().unwrap();
    assert_eq!(guard.standing(), Standing::Held);
    proxy.outage(&client, || {
        assert_eq!(guard.wait_while(Standing::Held, PATIENCE), Standing::InDoubt);
    });
    assert_eq!(guard.standing(), Standing::Held);
}

#[test]
fn an_expired_holder_loses_the_lock_to_a_higher_token() {
    let (chroot, observer) = chroot_and_observer();
    let (proxy, client) = chroot.connect_through_proxy();
    let mut guard = Lock::new(&client, "/lock").acquire().unwrap();
    let rival = Lock::new(&observer, "/lock");
    let rival = thread::spawn(move || rival.try_acquire(PATIENCE));
    wait_until("the rival to queue", || queue(&observer).len() == 2);
    chroot.expire(&client, &proxy);
    assert_eq!(guard.standing(), Standing::Lost);
    assert!(rival.join().unwrap().unwrap().unwrap().token() > guard.token());
    assert_fails(guard.release(), ErrorCode::SessionExpired, "release", "/lock");
}

#[test]
fn an_expired_waiter_is_told_so() {
    let (chroot, observer) = chroot_and_observer();
    let _guard = Lock::new(&observer, "/lock").acquire().unwrap();
    let (proxy, client) = chroot.connect_through_proxy();
    let lock = Lock::new(&client, "/lock");
    let waiter = thread::spawn(move || lock.try_acquire(PATIENCE));
    wait_until("the waiter to queue", || queue(&observer).len() == 2);
    chroot.expire(&client, &proxy);
    assert_eq!(code(waiter.join().unwrap()), ErrorCode::SessionExpired);
}

#[test]
fn a_holder_whose_node_is_deleted_has_lost_the_lock() {
    let (chroot, observer) = chroot_and_observer();
    let lock = Lock::new(&chroot.connect(), "/lock");
    for has_noticed in [true, false] {
        let mut guard = lock.acquire().unwrap();
        observer.delete_all("/lock").unwrap();
        if has_noticed {
            assert_eq!(guard.wait_while(Standing::Held, PATIENCE), Standing::Lost);
        }
        assert_fails(guard.release(), ErrorCode::NoNode, "release", "/lock");
    }
}

#[test]
fn a_release_fails_after_an_expiry_that_the_client_has_not_yet_heard_of() {
    let server = Server::start(paddock_config()).unwrap();
    let client = connect(server.address());
    let guard = Lock::new(&client, "/lock").acquire().unwrap();
    server.expire_session(client.session().unwrap().id);
    assert_eq!(code(guard.release()), ErrorCode::SessionExpired);
}

#[test]
fn a_release_fails_once_the_lease_has_run_out() {
    let chroot = Chroot::new();
    let proxy = Proxy::to(chroot.address);
    let client = builder(chroot.via(proxy.address)).session_timeout(SHORT_TIMEOUT);
    let guard = Lock::new(&client.connect().unwrap(), "/lock").acquire().unwrap();
    proxy.go_down();
    let _successor = Lock::new(&chroot.connect(), "/lock").acquire().unwrap();
    assert!(matches!(code(guard.release()), ErrorCode::ConnectionLoss | ErrorCode::SessionExpired));
}

#[test]
fn a_lock_leaves_no_watch_however_it_ends() {
    let mut config = paddock_config();
    config.four_letter_words = vec!["wchs".into()];
    let server = Server::start(config).unwrap();
    let client = connect(server.address());
    let lock = Lock::new(&client, "/lock");
    let guard = lock.acquire().unwrap();
    assert!(lock.try_acquire(Duration::ZERO).unwrap().is_none());
    guard.release().unwrap();

    let mut guard = lock.acquire().unwrap();
    client.delete_all("/lock").unwrap();
    assert_eq!(guard.standing(), Standing::Lost);
    assert_contains(&ask(server.address(), "wchs"), "Total watches:0");
}
