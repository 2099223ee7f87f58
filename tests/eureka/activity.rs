//! The log lines and counters.

use serde_json::json;

use crate::fixture::Api;
use crate::support::assert_contains;
use crate::support::process::Paddock;

#[test]
fn every_write_and_refusal_is_logged_and_counted() {
    let server = Paddock::in_memory("");
    let api = Api::of(&server);
    let lease = json!({"renewalIntervalInSecs": 1, "durationInSecs": 1});
    api.register_with("two\nlines", json!({"leaseInfo": lease}));
    api.register("a");
    api.run("PUT /eureka/apps/SHOP/a");
    api.run("PUT /eureka/apps/SHOP/a/status?value=OUT_OF_SERVICE");
    api.run("PUT /eureka/apps/SHOP/a/metadata?k=v");
    api.call("PUT /eureka/apps/SHOP/a/status?value=ASLEEP");
    // These are served in one turn, and must be logged in their order.
    let mut connection = api.connect();
    connection.send(
        "DELETE /eureka/apps/SHOP/a HTTP/1.1\r\n\r\nPUT /eureka/apps/SHOP/a HTTP/1.1\r\n\r\n\
         POST /eureka/apps/SHOP HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n",
    );
    assert_eq!([(); 3].map(|()| connection.reply().status), [200, 404, 413]);
    for (part, detail) in [
        (r#"registered "a" of "SHOP""#, r#"at "shop.example":7001: UP"#),
        (r#"changed the status of "a""#, "with the override OUT_OF_SERVICE"),
        (r#"changed the metadata of "a""#, "SHOP"),
        (r#"refusing PUT "/eureka/apps/SHOP/a/status""#, "400 value must be a status"),
        (r#"cancelled "a""#, "SHOP"),
        (r#"refusing PUT "/eureka/apps/SHOP/a" from 127.0.0.1"#, "404"),
        (r#"evicted "two\nlines""#, "SHOP"),
    ] {
        assert_contains(&server.wait_for_log(part), detail);
    }
    assert_contains(server.log().split_once("cancelled").unwrap().1, ": 404");
    let metrics = api.call("GET /metrics");
    for sample in [
        "registrations_total 2",
        "heartbeats_total 1",
        "status_changes_total 1",
        "metadata_changes_total 1",
        "cancellations_total 1",
        "evictions_total 1",
        r#"refused_requests_total{status="400"} 1"#,
        r#"refused_requests_total{status="404"} 1"#,
        r#"refused_requests_total{status="413"} 1"#,
    ] {
        assert_contains(metrics.text(), &format!("\neureka_{sample}\n"));
    }
}
