//! An instance's life: registration, heartbeats, changes and the end.

use paddock::eureka::{ClientErrorKind, DiscoveryClient, Instance, Status};

use crate::fixture::{Site, builder};
use crate::relay::{Relay, Rule};
use crate::support::{assert_contains, wait_until};

#[test]
fn an_instance_is_listed_as_it_was_built() {
    let site = Site::new();
    let instance = site.instance(8080).host_name("shop.test").secure_port(8443);
    let _client = site.register(instance.metadata("zone", "b & \"c\"").lease(7, 70));
    site.await_listing(|instances| {
        let [found] = instances else { return false };
        let name = site.app.to_lowercase();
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
    let site = Site::new();
    let relay = Relay::to(site.address);
    let instance = site.instance(1).id("a b:é").lease(1, 600).build();
    let client = builder(&relay.url()).fetch(false).register(instance).connect().unwrap();
    let mut requests = Vec::new();
    wait_until("two heartbeats", || {
        requests.extend(relay.take_requests());
        requests.len() >= 3
    });
    assert_eq!(requests[0], format!("POST /eureka/apps/{}", site.app));
    for heartbeat in &requests[1..] {
        assert_contains(heartbeat, &format!("PUT /eureka/apps/{}/a%20b:%C3%A9?", site.app));
    }
    assert_eq!(client.last_error(), None);
    assert_eq!(client.refresh().unwrap_err().kind(), ClientErrorKind::Config);
}

#[test]
fn an_instance_that_the_server_has_forgotten_registers_again() {
    let site = Site::new();
    let twin = site.register(site.instance(1));
    let _client = site.register(site.instance(1).lease(1, 600));
    twin.shutdown().unwrap();
    site.await_listing(|instances| instances.len() == 1);
}

#[test]
fn every_change_of_status_or_metadata_reaches_the_registry() {
    use Status::{Down, OutOfService, Starting, Up};
    let site = Site::new();
    // No heartbeat comes in time to help.
    let client = site.register(site.instance(1).status(Starting).lease(3600, 7200));
    for status in [Starting, Up, OutOfService, Up, Down, OutOfService] {
        client.set_status(status).unwrap();
        site.await_listing(|instances| matches!(instances, [only] if only.status == status));
    }
    for value in [Some("1"), None] {
        client.set_metadata("weight", value).unwrap();
        site.await_listing(|found| found[0].metadata.get("weight").map(String::as_str) == value);
    }
}

#[test]
fn a_change_that_fails_is_sent_again_while_heartbeats_go_on() {
    let site = Site::new();
    let relay = Relay::to(site.address);
    let instance = site.instance(1).lease(1, 600).build();
    let client = builder(&relay.url()).register(instance).connect().unwrap();
    relay.on("POST", Rule::Answer(400, "Missing hostname".into()));
    let error = client.set_status(Status::Down).unwrap_err();
    assert_eq!(error.kind(), ClientErrorKind::Refused(400));
    assert_contains(&error.to_string(), "Missing hostname");
    relay.take_heads();
    relay.await_requests("PUT", 1);
    relay.mend();
    site.await_listing(|instances| matches!(instances, [only] if only.status == Status::Down));
}

#[test]
fn shutting_down_or_dropping_the_last_clone_deregisters() {
    let site = Site::new();
    let [first, second] = [1, 2].map(|port| site.register(site.instance(port)));
    site.await_listing(|instances| instances.len() == 2);
    drop(second.clone());
    first.clone().shutdown().unwrap();
    site.await_listing(|instances| matches!(instances, [only] if only.port.number == 2));
    assert_eq!(first.set_status(Status::Up).unwrap_err().kind(), ClientErrorKind::ShutDown);
    assert_eq!(first.shutdown(), Ok(()));
    drop(second);
    site.await_listing(|instances| instances.is_empty());
}

#[test]
fn bad_settings_are_refused_before_any_request() {
    let site = Site::new();
    let relay = Relay::to(site.address);
    for (instance, expected) in [
        (site.instance(1).host_name(" "), "needs an application, a host name"),
        (Instance::builder("shop", ([0; 4], 1).into()), "not the wildcard"),
        (site.instance(1).lease(0, 90), "renewal interval"),
        (site.instance(1).lease(91, 90), "renewal interval"),
        (site.instance(1).lease(1, u32::MAX), "too long"),
        (site.instance(1).metadata("", "x"), "cannot be a metadata key"),
    ] {
        let error = builder(&relay.url()).register(instance.build()).start().unwrap_err();
        assert_eq!(error.kind(), ClientErrorKind::Config);
        assert_contains(&error.to_string(), expected);
    }
    for urls in ["", ",", &format!("{},nonsense", relay.url())] {
        assert_eq!(DiscoveryClient::connect(urls).unwrap_err().kind(), ClientErrorKind::Config);
    }
    assert!(relay.take_heads().is_empty());
}
