//! Load over Eureka's protocol.

#[path = "../eureka/proxy.rs"]
#[allow(dead_code, reason = "the client's tests use the rest")]
mod proxy;

use paddock::eureka::{Credentials, DiscoveryClient, Instance, ServerConfig};
use paddock::{Config, Server};

use crate::support::assert_contains;
use crate::support::port::reserve_address;
use crate::{bench, without_figures};
use proxy::{Proxy, Rule};

fn serve(credentials: Option<Credentials>) -> (Server, String) {
    let (mut config, mut eureka) = (Config::in_memory(), ServerConfig::default());
    eureka.credentials = credentials;
    config.eureka = Some(eureka);
    let server = Server::start(config).unwrap();
    let url = format!("http://{}/eureka/", server.http_address().unwrap());
    (server, url)
}

fn instance_count(url: &str) -> usize {
    DiscoveryClient::connect(url).unwrap().instances().len()
}

#[test]
fn each_workload_makes_its_requests_and_cancels_only_its_own_instances() {
    let (_server, url) = serve(None);
    let bystander = Instance::builder("shop", ([127, 0, 0, 1], 1).into()).build();
    let _client = DiscoveryClient::builder(&url).register(bystander).connect().unwrap();
    for workload in ["heartbeat", "register", "delta", "full"] {
        let flags = format!("--workload {workload} --instances 70 --requests 300");
        let report = bench(&url, &flags).unwrap();
        assert_contains(&report, &format!("workload     {workload}, 70 instances"));
        assert_contains(&report, "requests     300 in ");
        assert_eq!(instance_count(&url), 1);
    }
}

#[test]
fn json_is_one_line_even_from_a_server_that_closes_every_connection() {
    let (server, _) = serve(None);
    let proxy = Proxy::to(server.http_address().unwrap());
    let json = bench(proxy.url(), "--workload full --instances 3 --requests 5 --json").unwrap();
    let expected = concat!(
        r#"{"workload":"full","connections":,"instances":,"set_up_seconds":,"listing_bytes":,"#,
        r#""first_fetch_us":,"requests":,"seconds":,"requests_per_second":,"#,
        r#""latency_us":{"p":,"p":,"p":,"p":,"max":}}"#,
        "\n",
    );
    assert_eq!(without_figures(&json), expected);
}

#[test]
fn credentials_are_sent_and_never_printed() {
    let (_server, url) = serve(Some(Credentials::new("ann", "secret")));
    let with = |password| url.replace("//", &format!("//ann:{password}@"));
    bench(with("secret"), "--instances 1 --requests 1").unwrap();
    let failure = bench(with("not-the-secret"), "--instances 1 --requests 1").unwrap_err();
    assert_contains(&failure, "status 401");
    assert!(!failure.contains("secret"));
}

#[test]
fn a_wrong_reply_fails_the_run_which_still_cleans_up() {
    let (server, url) = serve(None);
    let proxy = Proxy::to(server.http_address().unwrap());
    for (workload, method, rule, expected) in [
        ("heartbeat", "PUT", Rule::Answer(404, ""), "the reply has status 404"),
        ("heartbeat", "PUT", Rule::HangUp, "the server hung up"),
        ("register", "POST", Rule::Answer(200, ""), "the reply has status 200"),
        ("delta", "GET", Rule::Answer(200, ""), "malformed"),
        ("full", "GET", Rule::Answer(200, "{}"), "there is no `applications`"),
    ] {
        proxy.on(method, rule);
        let failure = bench(proxy.url(), &format!("--workload {workload} --instances 9"));
        let failure = failure.unwrap_err();
        assert_contains(&failure, &format!("{method} /eureka/apps/"));
        assert_contains(&failure, expected);
        assert_eq!(instance_count(&url), 0);
    }
    proxy.on("", Rule::Hold);
    let failure = bench(proxy.url(), "--instances 1 --timeout 300ms").unwrap_err();
    assert_contains(&failure, "no reply in 300ms");
    assert_contains(&failure, "may be left behind");
}

#[test]
fn an_absent_server_is_named_and_leaves_nothing_to_clean_up() {
    let url = format!("http://{}/eureka/", reserve_address());
    let failure = bench(&url, "").unwrap_err();
    assert_contains(&failure, &format!("cannot connect to {url}: "));
    assert_eq!(failure.lines().count(), 1, "{failure}");
}

#[test]
fn flags_for_zookeeper_are_refused() {
    let (_server, url) = serve(None);
    assert_contains(&bench(&url, "--depth 2").unwrap_err(), "a Eureka server takes no --depth");
    assert_contains(&bench(&url, "--workload read").unwrap_err(), "expected heartbeat");
}
