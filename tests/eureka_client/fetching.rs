//! The cache, its lookups and its listeners.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use paddock::eureka::{Change, ClientErrorKind, Instance, Status};

use crate::fixture::{Fixture, builder};
use crate::proxy::Rule;
use crate::support::{PATIENCE, wait_for, wait_until};

const FULL: &str = "GET /eureka/apps/";
const DELTA: &str = "GET /eureka/apps/delta";

fn ports(instances: Vec<Arc<Instance>>) -> Vec<i32> {
    let mut ports: Vec<_> = instances.iter().map(|instance| instance.port.number).collect();
    ports.sort_unstable();
    ports
}

#[test]
fn lookups_find_the_instances_that_are_up() {
    let fixture = Fixture::new();
    let (web, tls) = (format!("{}-web", fixture.app), format!("{}-tls", fixture.app));
    let _clients = [
        fixture.register(fixture.instance(1)),
        fixture
            .register(fixture.instance(2).vip_address(format!("x,{web}")).secure_vip_address(&tls)),
        fixture.register(fixture.instance(3).status(Status::Down)),
    ];
    let client = builder(&fixture.url()).connect().unwrap();
    fixture.await_in(&client, |instances| instances.len() == 3);
    assert_eq!(ports(client.application(&fixture.app.to_lowercase())), [1, 2]);
    assert_eq!(ports(client.vip(&fixture.app)), [1]);
    assert_eq!(ports(client.vip(&web)), [2]);
    assert_eq!(ports(client.secure_vip(&tls)), [2]);
    assert!(client.vip(&tls).is_empty());
    wait_until("each to come first", || client.application(&fixture.app)[0].port.number == 2);
    assert_eq!(client.set_status(Status::Up).unwrap_err().kind(), ClientErrorKind::Config);
}

#[test]
fn a_listener_hears_of_each_change_once_though_another_panics() {
    let fixture = Fixture::new();
    let (app, (sender, heard)) = (fixture.app.clone(), mpsc::channel());
    let client = builder(&fixture.url())
        .fetch_interval(Duration::from_millis(20))
        .on_change(|_| panic!("on purpose"))
        .on_change(move |changes| {
            let own = changes.iter().filter(|change| change.instance().app == app);
            own.for_each(|change| sender.send(change.clone()).unwrap());
        })
        .start()
        .unwrap();
    let next = || heard.recv_timeout(PATIENCE).unwrap();

    let shop = fixture.register(fixture.instance(1));
    assert!(matches!(next(), Change::Added(_)));
    shop.set_status(Status::Down).unwrap();
    let Change::Modified { before, after } = next() else { panic!("not a modification") };
    assert_eq!((before.status, after.status), (Status::Up, Status::Down));
    shop.shutdown().unwrap();
    assert_eq!(next(), Change::Removed(after));
    client.shutdown().unwrap();
    assert!(heard.recv().is_err());
}

#[test]
fn after_the_first_fetch_deltas_alone_bring_changes() {
    let (fixture, proxy) = Fixture::with_proxy();
    let client = builder(&proxy.url()).connect().unwrap();
    assert_eq!(proxy.take_requests(), [FULL]);
    // Another test's write can part a delta of Netflix's server from its hash.
    wait_for("a delta that fits", || {
        let shop = fixture.register(fixture.instance(1));
        fixture.await_in(&client, |instances| instances.len() == 1);
        drop(shop);
        fixture.await_in(&client, |instances| instances.is_empty());
        proxy.take_requests().iter().all(|request| request == DELTA).then_some(())
    });
}

#[test]
fn a_delta_that_cannot_be_used_leads_to_a_full_fetch() {
    let (_fixture, proxy) = Fixture::with_proxy();
    let client = builder(&proxy.url()).connect().unwrap();
    let wrong_hash = r#"{"applications":{"versions__delta":"9","apps__hashcode":"UP_999_"}}"#;
    for (status, body) in [(200, wrong_hash), (200, "{"), (403, ""), (404, "")] {
        proxy.on(DELTA, Rule::Answer(status, body));
        proxy.take_heads();
        client.refresh().unwrap();
        assert_eq!(proxy.take_requests(), [DELTA, FULL]);
    }
}

#[test]
fn after_a_gap_longer_than_the_retention_no_delta_is_asked_for() {
    let (_fixture, proxy) = Fixture::with_proxy();
    let client = builder(&proxy.url()).delta_retention(Duration::from_nanos(3)).connect().unwrap();
    client.refresh().unwrap();
    assert_eq!(proxy.take_requests(), [FULL, FULL]);
}

#[test]
fn a_failed_fetch_keeps_the_cache() {
    let (fixture, proxy) = Fixture::with_proxy();
    let _shop = fixture.register(fixture.instance(1));
    let client = builder(&proxy.url()).connect().unwrap();
    fixture.await_in(&client, |instances| instances.len() == 1);
    for (rule, kind) in [
        (Rule::HangUp, ClientErrorKind::Unreachable),
        (Rule::Answer(403, ""), ClientErrorKind::Refused(403)),
        (Rule::Answer(200, "<html/>"), ClientErrorKind::Malformed),
        (Rule::Answer(200, "{}"), ClientErrorKind::Malformed),
    ] {
        proxy.on("GET", rule);
        assert_eq!(client.refresh().unwrap_err().kind(), kind);
        assert!(client.last_error().is_some());
        assert_eq!(ports(client.application(&fixture.app)), [1]);
    }
    proxy.pass_all();
    wait_until("a retry to succeed", || client.last_error().is_none());
}
