//! Several servers, of which some fail.

use std::time::Duration;

use paddock::eureka::{ClientErrorKind, Status};

use crate::fixture::{Fixture, builder};
use crate::proxy::{Proxy, Rule};
use crate::support::{assert_contains, wait_until};

fn two_proxies() -> (Fixture, [Proxy; 2], String) {
    let fixture = Fixture::new();
    let proxies = [(); 2].map(|()| Proxy::to(fixture.address));
    let urls = format!("{}, {}", proxies[0].url(), proxies[1].url());
    (fixture, proxies, urls)
}

#[test]
fn the_next_server_is_fetched_from_in_full_and_then_kept() {
    let (_fixture, [first, second], urls) = two_proxies();
    let client = builder(&urls).connect().unwrap();
    first.on("", Rule::Answer(503, ""));
    client.refresh().unwrap();
    assert_eq!(second.take_requests(), ["GET /eureka/apps/"]);

    first.pass_all();
    first.take_heads();
    client.refresh().unwrap();
    assert_eq!(second.take_requests()[0], "GET /eureka/apps/delta");
    assert!(first.take_heads().is_empty());
}

#[test]
fn registration_heartbeats_and_deregistration_all_fail_over() {
    let (fixture, [first, second], urls) = two_proxies();
    first.on("", Rule::HangUp);
    let instance = fixture.instance(1).lease(1, 600).build();
    let client = builder(&urls).register(instance).connect().unwrap();
    fixture.await_listing(|instances| instances.len() == 1);

    first.pass_all();
    second.on("", Rule::HangUp);
    first.await_requests("PUT", 1);

    second.pass_all();
    first.on("DELETE", Rule::HangUp);
    client.shutdown().unwrap();
    fixture.await_listing(|instances| instances.is_empty());
}

#[test]
fn a_silent_server_is_given_up() {
    let (_fixture, [first, _second], urls) = two_proxies();
    first.on("", Rule::Hold);
    let client = builder(&urls).read_timeout(Duration::from_millis(300)).start().unwrap();
    wait_until("a fetch", || client.refresh().is_ok());
}

#[test]
fn a_client_started_without_a_server_catches_up() {
    let (fixture, proxy) = Fixture::with_proxy();
    proxy.on("", Rule::HangUp);
    let client = builder(&proxy.url())
        .register(fixture.instance(1).status(Status::Starting).build())
        .fetch_interval(Duration::from_millis(50))
        .start()
        .unwrap();
    client.set_status(Status::Up).unwrap_err();
    proxy.pass_all();
    wait_until("it to find itself", || client.application(&fixture.app).len() == 1);
}

#[test]
fn an_error_names_every_server_and_no_password() {
    let (fixture, [first, second], urls) = two_proxies();
    first.on("", Rule::HangUp);
    second.on("", Rule::Answer(401, "secret"));
    let settings = builder(&urls.replace("//", "//ann:secret@"));
    let printed = format!("{settings:?}");
    let error = settings.register(fixture.instance(1).id("one").build()).connect().unwrap_err();

    assert_contains(&second.take_heads()[0], "Basic YW5uOnNlY3JldA==");
    assert_eq!(error.kind(), ClientErrorKind::Refused(401));
    let message = error.to_string();
    assert_contains(&message, &format!("cannot register {}/one: {}: ", fixture.app, first.url()));
    assert_contains(&message, &format!("; {}: status 401", second.url()));
    assert!(!format!("{printed} {error:?}").contains("secret"));
}
