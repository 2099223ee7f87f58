//! Nothing holds up the lease, and nothing is left behind.

use std::sync::mpsc;
use std::thread;

use paddock::eureka::{DiscoveryClient, Status};

use crate::fixture::{Fixture, SERVER_VARIABLE, builder};
use crate::proxy::Rule;
use crate::support::PATIENCE;
use crate::support::leaks::{assert_no_leak, is_alone, rerun_alone};

#[test]
fn a_stuck_fetch_delays_neither_heartbeats_nor_deregistration() {
    let (fixture, proxy) = Fixture::with_proxy();
    proxy.on("GET", Rule::Hold);
    let instance = fixture.instance(1).lease(1, 600).build();
    let client = builder(&proxy.url()).register(instance).start().unwrap();
    proxy.await_requests("GET", 1);
    proxy.await_requests("PUT", 2);
    let shutdown = thread::spawn(move || client.shutdown());
    proxy.await_requests("DELETE", 1);
    proxy.pass_all();
    shutdown.join().unwrap().unwrap();
}

#[test]
fn a_stuck_listener_delays_neither_heartbeats_nor_lookups() {
    let (fixture, proxy) = Fixture::with_proxy();
    let _other = fixture.register(fixture.instance(2));
    fixture.await_listing(|instances| instances.len() == 1);
    let ((entered, is_stuck), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let client = builder(&proxy.url())
        .register(fixture.instance(1).lease(1, 600).build())
        .on_change(move |_| _ = (entered.send(()), released.recv_timeout(2 * PATIENCE)))
        .start()
        .unwrap();
    is_stuck.recv_timeout(PATIENCE).unwrap();
    proxy.take_heads();
    proxy.await_requests("PUT", 2);
    assert!(!client.application(&fixture.app).is_empty());
    drop(release);
}

#[test]
fn a_listener_may_use_the_client_and_drop_it() {
    let fixture = Fixture::new();
    let _other = fixture.register(fixture.instance(2));
    fixture.await_listing(|instances| instances.len() == 1);
    let ((hand_over, handed), (done, results)) = (mpsc::channel(), mpsc::channel());
    let listener = move |_: &[_]| {
        let client: DiscoveryClient = handed.recv_timeout(PATIENCE).unwrap();
        done.send(client.refresh().and(client.set_status(Status::Down))).unwrap();
    };
    let settings = builder(&fixture.url()).register(fixture.instance(1).build());
    hand_over.send(settings.on_change(listener).start().unwrap()).unwrap();
    assert_eq!(results.recv_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(results.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    fixture.await_listing(|instances| instances.len() == 1);
}

#[test]
fn no_thread_or_descriptor_is_left() {
    let fixture = Fixture::new();
    if !is_alone() {
        return rerun_alone(&[(SERVER_VARIABLE, &fixture.address.to_string())]);
    }
    let connect = |url: &str| builder(url).register(fixture.instance(1).build()).connect();
    assert_no_leak(|| {
        drop(connect(&fixture.url()).unwrap());
        connect(&fixture.url().replace("eureka", "elsewhere")).unwrap_err();
        let kept = connect(&fixture.url()).unwrap();
        kept.shutdown().unwrap();
    });
}
