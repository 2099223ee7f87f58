//! An instance's life: registration, heartbeats, changes and the end.

use paddock::eureka::{ClientErrorKind, DiscoveryClient, Instance, Status};

use crate::fixture::{Fixture, builder};
use crate::proxy::Rule;
use crate::support::{assert_contains, wait_until};

#[test]
fn an_instance_is_listed_as_it_was_built() {
    let fixture = Fixture::new();
    let instance = fixture.instance(8080).host_name("shop.test").secure_port(8443);
    let _client = fixture.register(instance.metadata("zone", "b & \"c\"").lease(7, 70));
    fixture.await_listing(|instances| {
        let [found] = instances else { return false };
        let name = fixture.app.to_lowercase();
        assert_eq!(found.id(), format!("shop.test:{name}:8080"));
        assert_eq!((&*found.ip_address, found.status), ("127.0.0.1", Status::Up));
        assert_eq!((found.port.number, found.secure_port.number), (8080, 8443));
        assert_eq!(found.vip_address, Some(name));
        assert_eq!(found.home_page_url.as_deref(), Some("https://shop.test:8443/"));
        assert_eq!(found.metadata["zone"], "b & \"c\"");
        assert_eq!((found.lease.renewal_interval_secs, found.lease.duration_secs), (7, 70));
        true
    });
}

#[test]
fn heartbeats_keep_the_lease_and_nothing_else_is_sent() {
    let (fixture, proxy) = Fixture::with_proxy();
    let instance = fixture.instance(1).id("a b:é").lease(1, 600).build();
    let client = builder(&proxy.url()).fetch(false).register(instance).connect().unwrap();
    let mut requests = Vec::new();
    wait_until("two heartbeats", || {
        requests.extend(proxy.take_requests());
        requests.len() >= 3
    });
    assert_eq!(requests[0], format!("POST /eureka/apps/{}", fixture.app));
    for heartbeat in &requests[1..] {
        assert_contains(heartbeat, &format!("PUT /eureka/apps/{}/a%20b:%C3%A9?", fixture.app));
    }
    assert_eq!(client.last_error(), None);
    assert_eq!(client.refresh().unwrap_err().kind(), ClientErrorKind::Config);
}

#[test]
fn an_instance_that_the_server_has_forgotten_registers_again() {
    let fixture = Fixture::new();
    let twin = fixture.register(fixture.instance(1));
    let _client = fixture.register(fixture.instance(1).lease(1, 600));
    twin.shutdown().unwrap();
    fixture.await_listing(|instances| instances.len() == 1);
}

#[test]
fn every_change_of_status_or_metadata_reaches_the_registry() {
    use Status::{Down, OutOfService, Starting, Up};
    let fixture = Fixture::new();
    // No heartbeat comes in time to help.
    let client = fixture.register(fixture.instance(1).status(Starting).lease(3600, 7200));
    for status in [Starting, Up, OutOfService, Up, Down, OutOfService] {
        client.set_status(status).unwrap();
        fixture.await_listing(|instances| matches!(instances, [only] if only.status == status));
    }
    for value in [Some("1"), None] {
        client.set_metadata("weight", value).unwrap();
        fixture.await_listing(|found| found[0].metadata.get("weight").map(String::as_str) == value);
    }
}

#[test]
fn a_change_that_fails_is_sent_again_while_heartbeats_go_on() {
    let (fixture, proxy) = Fixture::with_proxy();
    let instance = fixture.instance(1).lease(1, 600).build();
    let client = builder(&proxy.url()).register(instance).connect().unwrap();
    proxy.on("POST", Rule::Answer(400, "Missing hostname"));
    let error = client.set_status(Status::Down).unwrap_err();
    assert_eq!(error.kind(), ClientErrorKind::Refused(400));
    assert_contains(&error.to_string(), "Missing hostname");
    proxy.take_heads();
    proxy.await_requests("PUT", 1);
    proxy.pass_all();
    fixture.await_listing(|instances| matches!(instances, [only] if only.status == Status::Down));
}

#[test]
fn shutting_down_or_dropping_the_last_clone_deregisters() {
    let fixture = Fixture::new();
    let [first, second] = [1, 2].map(|port| fixture.register(fixture.instance(port)));
    fixture.await_listing(|instances| instances.len() == 2);
    drop(second.clone());
    first.clone().shutdown().unwrap();
    fixture.await_listing(|instances| matches!(instances, [only] if only.port.number == 2));
    assert_eq!(first.set_status(Status::Up).unwrap_err().kind(), ClientErrorKind::ShutDown);
    assert_eq!(first.shutdown(), Ok(()));
    drop(second);
    fixture.await_listing(|instances| instances.is_empty());
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let (fixture, proxy) = Fixture::with_proxy();
    for (instance, expected) in [
        (fixture.instance(1).host_name(" "), "needs an application, a host name"),
        (Instance::builder("shop", ([0; 4], 1).into()), "not the wildcard"),
        (fixture.instance(1).lease(0, 90), "renewal interval"),
        (fixture.instance(1).lease(91, 90), "renewal interval"),
        (fixture.instance(1).lease(1, u32::MAX), "too long"),
        (fixture.instance(1).metadata("", "x"), "cannot be a metadata key"),
    ] {
        let error = builder(&proxy.url()).register(instance.build()).start().unwrap_err();
        assert_eq!(error.kind(), ClientErrorKind::Config);
        assert_contains(&error.to_string(), expected);
    }
    for urls in ["", ",", &format!("{},nonsense", proxy.url())] {
        assert_eq!(DiscoveryClient::connect(urls).unwrap_err().kind(), ClientErrorKind::Config);
    }
    assert!(proxy.take_heads().is_empty());
}
