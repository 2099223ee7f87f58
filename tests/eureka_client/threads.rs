//! Nothing holds up the lease, and nothing is left behind.

use std::sync::mpsc;
use std::thread;

use paddock::eureka::{DiscoveryClient, Status};

use crate::fixture::{SERVER_VARIABLE, Site, builder};
use crate::relay::{Relay, Rule};
use crate::support::PATIENCE;
use crate::support::leaks::{assert_no_leak, is_alone, rerun_alone};

#[test]
fn a_stuck_fetch_delays_neither_heartbeats_nor_deregistration() {
    let site = Site::new();
    let relay = Relay::to(site.address);
    relay.on("GET", Rule::Hold);
    let instance = site.instance(1).lease(1, 600).build();
    let client = builder(&relay.url()).register(instance).start().unwrap();
    relay.await_requests("GET", 1);
    relay.await_requests("PUT", 2);
    let shutdown = thread::spawn(move || client.shutdown());
    relay.await_requests("DELETE", 1);
    relay.mend();
    shutdown.join().unwrap().unwrap();
}

#[test]
fn a_stuck_listener_delays_neither_heartbeats_nor_lookups() {
    let site = Site::new();
    let (_other, relay) = (site.register(site.instance(2)), Relay::to(site.address));
    site.await_listing(|instances| instances.len() == 1);
    let ((entered, is_stuck), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let client = builder(&relay.url())
        .register(site.instance(1).lease(1, 600).build())
        .on_change(move |_| _ = (entered.send(()), released.recv_timeout(2 * PATIENCE)))
        .start()
        .unwrap();
    is_stuck.recv_timeout(PATIENCE).unwrap();
    relay.take_heads();
    relay.await_requests("PUT", 2);
    assert!(!client.application(&site.app).is_empty());
    drop(release);
}

#[test]
fn a_listener_may_use_the_client_and_drop_it() {
    let site = Site::new();
    let _other = site.register(site.instance(2));
    site.await_listing(|instances| instances.len() == 1);
    let ((hand_over, handed), (done, results)) = (mpsc::channel(), mpsc::channel());
    let listener = move |_: &[_]| {
        let client: DiscoveryClient = handed.recv_timeout(PATIENCE).unwrap();
        done.send(client.refresh().and(client.set_status(Status::Down))).unwrap();
    };
    let settings = builder(&site.url()).register(site.instance(1).build());
    hand_over.send(settings.on_change(listener).start().unwrap()).unwrap();
    assert_eq!(results.recv_timeout(PATIENCE), Ok(Ok(())));
    assert_eq!(results.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    site.await_listing(|instances| instances.len() == 1);
}

#[test]
fn no_thread_or_descriptor_is_left() {
    let site = Site::new();
    if !is_alone() {
        return rerun_alone(&[(SERVER_VARIABLE, &site.address.to_string())]);
    }
    let connect = |url: &str| builder(url).register(site.instance(1).build()).connect();
    assert_no_leak(|| {
        drop(connect(&site.url()).unwrap());
        connect(&site.url().replace("eureka", "elsewhere")).unwrap_err();
        let kept = connect(&site.url()).unwrap();
        kept.shutdown().unwrap();
    });
}
