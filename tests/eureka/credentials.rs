//! HTTP Basic credentials.

use std::fs;

use paddock::eureka::{Credentials, ServerConfig};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::fixture::{Api, Node, SENDS_JSON, cluster, instance};
use crate::support::assert_contains;
use crate::support::process::{Paddock, paddock_after};

fn protect(settings: &mut ServerConfig) {
    settings.credentials = Some(Credentials::new("ann", "s3cret"));
    for url in &mut settings.peers {
        *url = url.to_string().replace("//", "//ann:s3cret@").parse().unwrap();
    }
}

fn protected_node() -> (Node, Api) {
    let node = Node::with(&[], protect);
    let stranger = Api { address: node.address, has_password: false };
    (node, stranger)
}

#[test]
fn without_the_password_nothing_but_health_is_read_and_nothing_is_changed() {
    let (node, stranger) = protected_node();
    node.register("a");
    for header in [
        "x-netflix-discovery-replication: true",
        "Authorization: Basic",
        "Authorization: Basic YW5uOndyb25n",
        "Authorization: Bearer YW5uOnMzY3JldA==",
    ] {
        for line in [
            "GET /eureka/apps",
            "HEAD /eureka/v2/apps",
            "GET /eureka/status",
            "GET /lastn",
            "GET /actuator/health/../../eureka/apps",
            "GET http://actuator/eureka/apps?/actuator/health",
            "POST /eureka/apps/SHOP",
            "POST /eureka/peerreplication/batch/",
            "DELETE /eureka/apps/SHOP/a",
        ] {
            let reply =
                stranger.send(line, &[header, SENDS_JSON], instance("b", json!({})).to_string());
            assert_eq!(reply.status, 401, "{line} with {header}");
            assert_contains(reply.header("WWW-Authenticate").unwrap(), "Basic");
        }
    }
    assert_eq!(node.ids(), ["a"]);
    assert_eq!(stranger.call("GET /actuator/health/readiness").json()["status"], "UP");
}

#[test]
fn peers_present_the_password_in_their_urls() {
    let [a, b] = cluster(protect);
    a.register("a");
    b.wait_for_list(&["a UP"]);
}

#[test]
fn not_even_a_trace_shows_a_password() {
    let ((peer, _), file) = (protected_node(), NamedTempFile::new().unwrap());
    fs::write(&file, "s3cret\n").unwrap();
    let flags = format!("--eureka-peer http://ann:mistaken@{}/eureka/", peer.address);
    let args = format!("--port 0 --in-memory --http-user ann {flags}");
    let mut command = paddock_after("export RUST_LOG=trace", &args);
    let server = Paddock::start(command.arg("--http-password-file").arg(file.path()));
    Api { has_password: true, ..Api::of(&server) }.register("a");
    assert_contains(&server.wait_for_log("cannot replicate"), "it answers 401");
    // A dump has sixteen bytes to a line, so one of two neighbouring pieces of a token is whole.
    for secret in ["s3cret", "mistaken", "YW5uOm", "1pc3Rh", "MzY3Jl"] {
        assert!(!server.log().contains(secret), "{secret} is in the log");
    }
}
