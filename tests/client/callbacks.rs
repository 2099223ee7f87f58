//! Callers' code on the event thread.

use std::sync::mpsc;

use paddock::client::op::{AddWatch, Create, Exists, GetData, SetData};
use paddock::client::{ErrorCode, Event, State, Watcher};

use crate::fixture::{Chroot, SHORT_TIMEOUT, States, assert_fails, code, next};
use crate::support::wait_until;

#[test]
fn results_and_events_come_in_the_order_of_the_servers_messages() {
    let client = Chroot::new().connect();
    client.create("/a", "").unwrap();
    let (sender, log) = mpsc::channel();
    let events = sender.clone();
    let watcher = Watcher::callback(move |_| _ = events.send(None));
    client.run(AddWatch::persistent("/a", &watcher)).unwrap();
    for _ in 0..500 {
        let results = sender.clone();
        client.submit_with(SetData::new("/a", ""), move |stat| {
            results.send(Some(stat.unwrap().version)).unwrap();
        });
    }
    for version in 1..=500 {
        assert_eq!([next(&log), next(&log)], [None, Some(version)]);
    }
}

#[test]
fn a_callback_is_given_the_error() {
    let client = Chroot::new().connect();
    let (sender, results) = mpsc::channel();
    client.submit_with(GetData::new("/no"), move |result| sender.send(result).unwrap());
    assert_fails(next(&results), ErrorCode::NoNode, "getData", "/no");
}

#[test]
fn a_slow_callback_holds_up_neither_pings_nor_requests() {
    let chroot = Chroot::new();
    let connect = || chroot.builder().session_timeout(SHORT_TIMEOUT).connect().unwrap();
    let (client, observer) = (connect(), chroot.connect());
    let (release, released) = mpsc::channel::<()>();
    client.submit_with(Exists::new("/"), move |_| _ = released.recv());
    client.run(Create::new("/busy").ephemeral()).unwrap();

    // The expiry of a session that falls silent later shows that a whole timeout has passed.
    let silent = connect();
    silent.run(Create::new("/silent").ephemeral()).unwrap();
    silent.detach();
    wait_until("the silent session to expire", || observer.exists("/silent") == Ok(None));
    assert_eq!(observer.get_children("/").unwrap(), ["busy"]);
    assert!(!client.state().is_final());
    release.send(()).unwrap();
}

#[test]
fn a_callback_that_panics_is_called_again_and_so_are_others() {
    let client = Chroot::new().connect();
    let (sender, calls) = mpsc::channel();
    let watcher = Watcher::callback(move |event| {
        _ = sender.send(event);
        panic!("on purpose");
    });
    client.run(AddWatch::recursive("/", &watcher)).unwrap();
    for created in ["/a", "/b"] {
        client.submit_with(Create::new(created), |_| panic!("on purpose"));
        assert!(matches!(next(&calls), Event::Node { path, .. } if path == created));
    }
}

#[test]
fn a_callback_may_make_blocking_calls() {
    let client = Chroot::new().connect();
    let ((sender, reads), own) = (mpsc::channel(), client.clone());
    let watcher = Watcher::callback(move |_| _ = sender.send(own.get_data("/a")));
    client.run(Exists::new("/a").watch(&watcher)).unwrap();
    client.create("/a", "data").unwrap();
    assert_eq!(next(&reads).unwrap().0, b"data");
}

#[test]
fn a_callback_may_close_the_client() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    let ((sender, closed), own) = (mpsc::channel(), client.clone());
    client.submit_with(Create::new("/mine").ephemeral(), move |created| {
        own.close();
        sender.send(created).unwrap();
    });
    next(&closed).unwrap();
    assert_eq!(code(client.exists("/")), ErrorCode::SessionExpired);
    assert_eq!(chroot.connect().exists("/mine"), Ok(None));
}

#[test]
fn a_callback_may_drop_the_last_clone() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    let (states, (client_sender, client_receiver)) = (States::of(&client), mpsc::channel());
    let (sender, dropped) = mpsc::channel();
    client.submit_with(Create::new("/mine").ephemeral(), move |created| {
        drop(next(&client_receiver));
        sender.send(created).unwrap();
    });
    client_sender.send(client).unwrap();
    next(&dropped).unwrap();
    states.expect(&[State::Closed]);
    assert_eq!(chroot.connect().exists("/mine"), Ok(None));
}

#[test]
fn dropping_the_client_waits_for_the_callbacks_that_are_due() {
    let client = Chroot::new().connect();
    let (sender, results) = mpsc::channel();
    for sender in vec![sender; 100] {
        client.submit_with(Exists::new("/no"), move |result| sender.send(result).unwrap());
    }
    drop(client);
    assert_eq!(Vec::from_iter(results.try_iter()), vec![Ok(None); 100]);
}
