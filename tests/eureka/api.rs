//! The REST API of one server.

use serde_json::json;

use crate::fixture::{Node, SENDS_JSON, SENDS_XML, instance};
use crate::support::assert_contains;

#[test]
fn every_write_shows_in_the_very_next_listing_and_delta() {
    let node = Node::alone();
    let assert_shows = |listed: &[&str], changed: &[&str], hash: &str| {
        assert_eq!(node.list("apps", &["instanceId", "status"]), listed);
        assert_eq!(node.list("apps/delta", &["instanceId", "actionType"]), changed);
        for line in ["GET /eureka/apps", "GET /eureka/apps/delta"] {
            assert_eq!(node.call(line).json()["applications"]["apps__hashcode"], hash);
        }
    };
    assert_shows(&[], &[], "");
    node.register("a");
    assert_shows(&["a UP"], &["a ADDED"], "UP_1_");
    node.register_with("b", json!({"status": "DOWN"}));
    assert_shows(&["a UP", "b DOWN"], &["a ADDED", "b ADDED"], "DOWN_1_UP_1_");
    node.run("DELETE /eureka/apps/SHOP/b");
    assert_shows(&["a UP"], &["a ADDED", "b DELETED"], "UP_1_");
    node.run("PUT /eureka/apps/SHOP/a/status?value=OUT_OF_SERVICE");
    assert_shows(&["a OUT_OF_SERVICE"], &["a MODIFIED", "b DELETED"], "OUT_OF_SERVICE_1_");
}

#[test]
fn one_instance_replacing_another_changes_the_deltas_version() {
    let node = Node::alone();
    let version =
        || node.call("GET /eureka/apps/delta").json()["applications"]["versions__delta"].take();
    node.register("a");
    let before = version();
    node.run("DELETE /eureka/apps/SHOP/a");
    node.register("b");
    assert_ne!(version(), before);
}

#[test]
fn an_instance_is_found_by_application_id_and_vip_under_both_prefixes() {
    let node = Node::alone();
    node.register_with("h:1", json!({"vipAddress": "shop,till", "secureVipAddress": "safe"}));
    for prefix in ["", "v2/"] {
        let get = |path| node.call(&format!("GET /eureka/{prefix}{path}")).json();
        assert_eq!(get("apps/shop/")["application"]["instance"][0]["instanceId"], "h:1");
        assert_eq!(get("apps/shop/h%3A1")["instance"]["instanceId"], "h:1");
        assert_eq!(get("instances/h:1")["instance"]["app"], "SHOP");
        for (path, count) in [("vips/till", 1), ("svips/safe", 1), ("vips/safe", 0)] {
            assert_eq!(node.list(&format!("{prefix}{path}"), &["app"]).len(), count, "{path}");
        }
    }
}

#[test]
fn an_unknown_instance_gets_a_404_without_a_body() {
    let node = Node::alone();
    for line in [
        "GET /eureka/apps/SHOP",
        "GET /eureka/instances/a",
        "PUT /eureka/apps/SHOP/a",
        "DELETE /eureka/apps/SHOP/a",
        "PUT /eureka/apps/SHOP/a/status?value=UP",
        "PUT /eureka/apps/SHOP/a/metadata?k=v",
    ] {
        let reply = node.call(line);
        assert_eq!((reply.status, reply.text()), (404, ""), "{line}");
    }
}

#[test]
fn a_heartbeat_newer_than_the_record_asks_for_a_registration() {
    let node = Node::alone();
    node.register("a");
    for (time, status) in [(99, 200), (100, 200), (101, 404)] {
        let reply = node.call(&format!("PUT /eureka/apps/SHOP/a?lastDirtyTimestamp={time}"));
        assert_eq!((reply.status, reply.text()), (status, ""));
    }
}

#[test]
fn an_override_outlasts_registrations_until_it_is_deleted() {
    let node = Node::alone();
    node.register("a");
    node.run("PUT /eureka/apps/SHOP/a/status?value=OUT_OF_SERVICE");
    node.register_with("a", json!({"lastDirtyTimestamp": "200"}));
    assert_eq!(node.get("a")["status"], "OUT_OF_SERVICE");
    node.run("DELETE /eureka/apps/SHOP/a/status?value=UP");
    assert_eq!(node.list("apps", &["status", "overriddenStatus"]), ["UP UNKNOWN"]);
}

#[test]
fn metadata_is_merged() {
    let node = Node::alone();
    node.register_with("a", json!({"metadata": {"kept": "1", "changed": "1"}}));
    node.run("PUT /eureka/apps/SHOP/a/metadata?changed=2&new=x%20y");
    assert_eq!(node.get("a")["metadata"], json!({"kept": "1", "changed": "2", "new": "x y"}));
}

#[test]
fn xml_is_the_default_and_can_be_registered_as_it_was_served() {
    let (node, other, metadata) = (Node::alone(), Node::alone(), json!({"a/b_c": "<&é>"}));
    node.register_with("a", json!({"metadata": metadata}));
    let xml = node.send("GET /eureka/apps/SHOP/a", &[], "");
    assert_eq!(xml.header("Content-Type"), Some("application/xml"));
    assert_contains(xml.text(), "<a_.002fb__c>&lt;&amp;é&gt;</a_.002fb__c>");
    assert_eq!(other.send("POST /eureka/apps/SHOP", &[SENDS_XML], xml.body).status, 204);
    assert_eq!(other.get("a")["metadata"], metadata);
}

#[test]
fn each_item_of_a_batch_gets_its_own_outcome() {
    let node = Node::alone();
    let record = instance("a", json!({}))["instance"].take();
    let batch = json!({"replicationList": [
        {"action": "Register", "appName": "SHOP", "id": "a", "instanceInfo": record},
        {"action": "Register", "appName": "SHOP", "id": "b"},
        {"action": "Cancel", "appName": "SHOP", "id": "b"},
        {"action": "Heartbeat", "appName": "SHOP", "id": "a", "lastDirtyTimestamp": 99},
    ]});
    let reply = node.send("POST /eureka/peerreplication/batch/", &[SENDS_JSON], batch.to_string());
    let outcomes = reply.json()["responseList"].take();
    let codes = outcomes.as_array().unwrap().iter().map(|outcome| outcome["statusCode"].clone());
    assert_eq!(Vec::from_iter(codes), [200, 400, 404, 409]);
    assert_eq!(outcomes[3]["responseEntity"]["lastDirtyTimestamp"], "100");
}

#[test]
fn a_lapsed_lease_is_evicted_and_the_delta_says_so() {
    let node = Node::alone();
    node.register("kept");
    let lease = json!({"renewalIntervalInSecs": 1, "durationInSecs": 1});
    node.register_with("lapsed", json!({"leaseInfo": lease}));
    node.wait_for_list(&["kept UP"]);
    let delta = node.list("apps/delta", &["instanceId", "actionType"]);
    assert_eq!(delta, ["kept ADDED", "lapsed DELETED"]);
}

#[test]
fn the_status_gives_the_environment_and_the_data_centre() {
    let node = Node::with(&[], |settings| {
        settings.environment = "prod".into();
        settings.data_center = "cellar".into();
    });
    assert_contains(&node.status(), "<environment>prod</environment>");
    assert_contains(&node.status(), "<datacenter>cellar</datacenter>");
}

#[test]
fn the_history_lists_the_latest_first() {
    let node = Node::alone();
    node.register("a");
    node.register("b");
    node.run("DELETE /eureka/apps/SHOP/a");
    let history = node.call("GET /lastn").json()["lastn"].take();
    let ids = |name| Vec::from_iter(history[name].as_array().unwrap().iter().map(|e| &e["id"]));
    assert_eq!(ids("registered"), ["b", "a"]);
    assert_eq!(ids("cancelled"), ["a"]);
}

#[test]
fn doubled_slashes_and_options_are_answered_as_by_eureka() {
    let node = Node::alone();
    node.register("a");
    for path in ["//eureka/apps", "/eureka//apps/SHOP", "//eureka//v2//apps/SHOP/a"] {
        node.run(&format!("GET {path}"));
    }
    for (path, allowed) in [("/", "GET"), ("/eureka/apps/SHOP", "GET, POST")] {
        let reply = node.call(&format!("OPTIONS {path}"));
        assert_eq!((reply.status, reply.header("Allow")), (200, Some(allowed)));
    }
}
