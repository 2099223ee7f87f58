//! The registry in the data directory.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::fixture::{Api, Node, settings};
use crate::support::files::copy_of_fixture;
use crate::support::process::{Paddock, Process, paddock};
use crate::support::{assert_contains, wait_until};

fn file_in(directory: &TempDir) -> PathBuf {
    directory.path().join("eureka/registry")
}

fn wait_until_saved(directory: &TempDir, part: &str) {
    let is_saved = || fs::read_to_string(file_in(directory)).is_ok_and(|text| text.contains(part));
    wait_until("the registry to be saved", is_saved);
}

fn backdate_by_a_week(directory: &TempDir) {
    let time = SystemTime::now() - Duration::from_secs(7 * 86_400);
    File::open(file_in(directory)).unwrap().set_modified(time).unwrap();
}

/// Why a server does not start on `directory`.
fn start_error(directory: &TempDir) -> String {
    let mut command = paddock("--no-zookeeper --http-port 0 --data-dir");
    let mut process = Process::spawn(command.arg(directory.path()));
    assert_eq!(process.wait().code(), Some(1));
    process.stderr()
}

#[test]
fn every_write_survives_sigterm() {
    let directory = tempdir().unwrap();
    let mut server = Paddock::on_disk(&directory, "");
    let api = Api::of(&server);
    ["a", "b", "c"].iter().for_each(|id| api.register(id));
    api.run("PUT /eureka/apps/SHOP/b/status?value=OUT_OF_SERVICE");
    api.run("DELETE /eureka/apps/SHOP/c");
    assert!(server.stop_with("TERM").success());
    let server = Paddock::on_disk(&directory, "");
    let listed = Api::of(&server).list("apps", &["instanceId", "status"]);
    assert_eq!(listed, ["a UP", "b OUT_OF_SERVICE"]);
}

#[test]
fn the_registry_is_saved_unasked_and_survives_a_crash() {
    let directory = tempdir().unwrap();
    let mut server = Paddock::on_disk(&directory, "");
    for id in ["first", "second"] {
        Api::of(&server).register(id);
        wait_until_saved(&directory, id);
    }
    server.crash();
    assert_eq!(Api::of(&Paddock::on_disk(&directory, "")).ids(), ["first", "second"]);
}

#[test]
fn a_failed_save_is_tried_again_without_another_write() {
    let directory = tempdir().unwrap();
    let obstacle = file_in(&directory).with_extension("tmp");
    fs::create_dir_all(&obstacle).unwrap();
    let server = Paddock::on_disk(&directory, "");
    Api::of(&server).register("patient");
    server.wait_for_log("cannot write");
    fs::remove_dir(obstacle).unwrap();
    wait_until_saved(&directory, "patient");
}

#[test]
fn a_file_of_format_1_opens_with_its_overrides_and_fresh_leases() {
    let directory = copy_of_fixture("paddock-eureka-1");
    let saved = fs::read_to_string(file_in(&directory)).unwrap();
    let node = Node::on_disk(&directory, settings(&[]));
    let listed = node.list("apps", &["app", "status"]);
    assert_eq!(listed, ["CLOUD STARTING", "SHOP OUT_OF_SERVICE", "SHOP UP"]);
    node.run("GET /eureka/apps/CLOUD/i-1");
    let plain = node.get("plain");
    assert_eq!((&plain["port"]["$"], &plain["metadata"]), (&json!(8080), &json!({"zone": "é\n1"})));
    assert!(!saved.contains(&plain["leaseInfo"]["lastRenewalTimestamp"].to_string()));
    node.register("overridden");
    assert_eq!(node.get("overridden")["status"], "OUT_OF_SERVICE");
}

#[test]
fn an_old_file_of_either_format_lists_each_instance_only_once_it_renews() {
    for fixture in ["paddock-eureka-1", "paddock-eureka-2"] {
        let directory = copy_of_fixture(fixture);
        backdate_by_a_week(&directory);
        // A stop in between loses none of them.
        Node::on_disk(&directory, settings(&[])).server.stop().unwrap();
        let node = Node::on_disk(&directory, settings(&[]));
        for path in ["SHOP/plain", "SHOP/overridden", "CLOUD/i-1"] {
            assert!(!node.is_open());
            assert_eq!(node.call(&format!("GET /eureka/apps/{path}")).status, 404);
            node.run(&format!("PUT /eureka/apps/{path}"));
        }
        let listed = node.list("apps", &["app", "status"]);
        assert_eq!(listed, ["CLOUD STARTING", "SHOP OUT_OF_SERVICE", "SHOP UP"]);
        assert_eq!(node.get("plain")["metadata"], json!({"zone": "é\n1"}));
    }
}

#[test]
fn what_was_saved_a_week_ago_does_not_come_back() {
    let directory = copy_of_fixture("paddock-eureka-1");
    backdate_by_a_week(&directory);
    let mut settings = settings(&[]);
    settings.wait_when_empty = Duration::from_millis(1);
    let node = Node::on_disk(&directory, settings);
    node.wait_until_open();
    assert!(node.list("apps", &["app"]).is_empty());
}

#[test]
fn a_file_that_lacks_a_line_or_holds_only_zeros_is_not_served_even_as_an_empty_list() {
    let text = fs::read_to_string(file_in(&copy_of_fixture("paddock-eureka-2"))).unwrap();
    let without = |lost| text.replacen(text.split_inclusive('\n').nth(lost).unwrap(), "", 1);
    for damaged in [without(1), without(5), "\0".repeat(100)] {
        let directory = copy_of_fixture("paddock-eureka-2");
        fs::write(file_in(&directory), damaged).unwrap();
        let node = Node::on_disk(&directory, settings(&[]));
        assert_eq!(node.call("PUT /eureka/apps/SHOP/plain").status, 404);
        assert!(!node.is_open());
    }
}

#[test]
fn no_part_of_a_damaged_file_is_used_and_the_next_save_replaces_it() {
    let directory = copy_of_fixture("paddock-eureka-1");
    let bytes = fs::read(file_in(&directory)).unwrap();
    fs::write(file_in(&directory), &bytes[..bytes.len() - 50]).unwrap();
    let server = Paddock::on_disk(&directory, "-Deureka.waitTimeInMsWhenSyncEmpty=0");
    assert_contains(&server.wait_for_log("ignoring"), "eureka/registry");
    let api = Api::of(&server);
    api.register("returned");
    assert_eq!(api.ids(), ["returned"]);
    wait_until_saved(&directory, "returned");
}

#[test]
fn a_file_of_a_later_format_stops_the_start_and_is_left_alone() {
    let directory = copy_of_fixture("paddock-eureka-1");
    fs::write(file_in(&directory), "paddock-eureka 3\n").unwrap();
    assert_contains(&start_error(&directory), "a newer Paddock wrote it");
    assert_eq!(fs::read_to_string(file_in(&directory)).unwrap(), "paddock-eureka 3\n");
}

#[test]
fn a_second_process_is_refused_the_directory() {
    let directory = tempdir().unwrap();
    let first = Node::on_disk(&directory, settings(&[]));
    assert_contains(&start_error(&directory), "in use");
    first.register("a");
    wait_until_saved(&directory, "SHOP");
}
