//! Several servers, of which some fail.

use std::time::Duration;

use paddock::eureka::{ClientErrorKind, Status};

use crate::fixture::{Site, builder};
use crate::relay::{Relay, Rule};
use crate::support::{assert_contains, wait_until};

fn two_relays(site: &Site) -> ([Relay; 2], String) {
    let relays = [(); 2].map(|()| Relay::to(site.address));
    let urls = format!("{}, {}", relays[0].url(), relays[1].url());
    (relays, urls)
}

#[test]
fn the_next_server_is_fetched_from_in_full_and_then_kept() {
    let site = Site::new();
    let ([first, second], urls) = two_relays(&site);
    let client = builder(&urls).connect().unwrap();
    first.on("", Rule::Answer(503, String::new()));
    client.refresh().unwrap();
    assert_eq!(second.take_requests(), ["GET /eureka/apps/"]);

    first.mend();
    first.take_heads();
    client.refresh().unwrap();
    assert_eq!(second.take_requests()[0], "GET /eureka/apps/delta");
    assert!(first.take_heads().is_empty());
}

#[test]
fn registration_heartbeats_and_deregistration_all_fail_over() {
    let site = Site::new();
    let ([first, second], urls) = two_relays(&site);
    first.on("", Rule::HangUp);
    let instance = site.instance(1).lease(1, 600).build();
    let client = builder(&urls).register(instance).connect().unwrap();
    site.await_listing(|instances| instances.len() == 1);

    first.mend();
    second.on("", Rule::HangUp);
    first.await_requests("PUT", 1);

    second.mend();
    first.on("DELETE", Rule::HangUp);
    client.shutdown().unwrap();
    site.await_listing(|instances| instances.is_empty());
}

#[test]
fn a_silent_server_is_given_up() {
    let site = Site::new();
    let ([first, _second], urls) = two_relays(&site);
    first.on("", Rule::Hold);
    let client = builder(&urls).read_timeout(Duration::from_millis(300)).start().unwrap();
    wait_until("a fetch", || client.refresh().is_ok());
}

#[test]
fn a_client_started_without_a_server_catches_up() {
    let site = Site::new();
    let relay = Relay::to(site.address);
    relay.on("", Rule::HangUp);
    let client = builder(&relay.url())
        .register(site.instance(1).status(Status::Starting).build())
        .fetch_interval(Duration::from_millis(50))
        .start()
        .unwrap();
    client.set_status(Status::Up).unwrap_err();
    relay.mend();
    wait_until("it to find itself", || client.application(&site.app).len() == 1);
}

#[test]
fn an_error_names_every_server_and_no_password() {
    let site = Site::new();
    let ([first, second], urls) = two_relays(&site);
    first.on("", Rule::HangUp);
    second.on("", Rule::Answer(401, "secret".into()));
    let settings = builder(&urls.replace("//", "//ann:secret@"));
    let printed = format!("{settings:?}");
    let error = settings.register(site.instance(1).id("one").build()).connect().unwrap_err();

    assert_contains(&second.take_heads()[0], "Basic YW5uOnNlY3JldA==");
    assert_eq!(error.kind(), ClientErrorKind::Refused(401));
    let message = error.to_string();
    assert_contains(&message, &format!("cannot register {}/one: {}: ", site.app, first.url()));
    assert_contains(&message, &format!("; {}: status 401", second.url()));
    assert!(!format!("{printed} {error:?}").contains("secret"));
}
