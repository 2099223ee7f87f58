//! The members of an ensemble share one registry.

#![cfg(feature = "cluster")]

use std::fs;
use std::net::SocketAddr;

use tempfile::{TempDir, tempdir};

use crate::fixture::Api;
use crate::support::port::{reserve_address, wait_until_free};
use crate::support::process::Paddock;
use crate::support::wait_until;

struct Ensemble {
    directory: TempDir,
    peer_ports: [SocketAddr; 3],
    http_ports: [SocketAddr; 3],
}

impl Ensemble {
    fn new() -> Self {
        let [peer_ports, http_ports] = [(); 2].map(|()| [(); 3].map(|()| reserve_address()));
        let directory = tempdir().unwrap();
        fs::write(directory.path().join("password"), "s3cret").unwrap();
        Self { directory, peer_ports, http_ports }
    }

    fn start(&self, index: usize, flags: &str) -> Paddock {
        wait_until_free(self.peer_ports[index]);
        let members = self.peer_ports.iter().enumerate();
        let members = members.map(|(index, address)| format!(" --member {}={address}", index + 1));
        let flags = format!("--id {}{} {flags}", index + 1, String::from_iter(members));
        Paddock::on_disk(self.directory.path().join(index.to_string()), &flags)
    }

    /// Its HTTP port needs a password, which no other member is told to present.
    fn start_with_eureka(&self, index: usize, flags: &str) -> (Paddock, Api) {
        let (address, password) = (self.http_ports[index], self.directory.path().join("password"));
        wait_until_free(address);
        let (port, password) = (address.port(), password.display());
        let flags =
            format!("--http-port {port} --http-user ann --http-password-file {password} {flags}");
        (self.start(index, &flags), Api { address, has_password: true })
    }
}

fn wait_for_shop(api: &Api, expected: &[&str]) {
    wait_until(&format!("the list to be {expected:?}"), || shop(api) == expected);
}

/// Leaves out the servers' own instances.
fn shop(api: &Api) -> Vec<String> {
    api.wait_until_open();
    let listed = api.list("apps", &["app", "instanceId", "status"]);
    listed.iter().filter_map(|line| line.strip_prefix("SHOP ").map(String::from)).collect()
}

#[test]
fn members_share_one_registry_whether_or_not_they_are_named_as_peers() {
    for names_peers in [false, true] {
        let ensemble = Ensemble::new();
        let urls = ensemble.http_ports.iter().filter(|_| names_peers);
        let flags = String::from_iter(
            urls.map(|it| format!(" --eureka-peer http://ann:s3cret@{it}/eureka/")),
        );
        let mut members = [0, 1, 2].map(|index| ensemble.start_with_eureka(index, &flags));
        members[0].1.register("a");
        members[1].1.register("b");
        members.iter().for_each(|(_, api)| wait_for_shop(api, &["a UP", "b UP"]));

        assert!(members[0].0.stop_with("TERM").success());
        members[1].1.run("PUT /eureka/apps/SHOP/a/status?value=OUT_OF_SERVICE");
        members[2].1.run("DELETE /eureka/apps/SHOP/b");
        members[2].1.register("c");
        let expected = ["a OUT_OF_SERVICE", "c UP"];
        members[1..].iter().for_each(|(_, api)| wait_for_shop(api, &expected));
        members[0] = ensemble.start_with_eureka(0, &flags);
        assert_eq!(shop(&members[0].1), expected);
    }
}

#[test]
fn a_member_is_not_ready_alone_and_waits_for_none_that_serves_no_eureka() {
    let ensemble = Ensemble::new();
    let (_first, api) = ensemble.start_with_eureka(0, "");
    assert_eq!(api.call("GET /actuator/health/readiness").status, 503);
    let _others = [1, 2].map(|index| ensemble.start(index, "--no-http"));
    api.wait_until_open();
    api.run("GET /actuator/health/readiness");
}

#[test]
fn the_others_get_what_a_member_acknowledged_just_before_its_stop() {
    let ensemble = Ensemble::new();
    let mut members = [0, 1, 2].map(|index| ensemble.start_with_eureka(index, ""));
    members.iter().for_each(|(_, api)| wait_for_shop(api, &[]));
    let [(stopping, api), others @ ..] = &mut members;
    // The second write waits in the queues for as long as the first is unanswered.
    others.iter().for_each(|(other, _)| other.signal("STOP"));
    api.register("a");
    api.register("b");
    stopping.signal("TERM");
    stopping.wait_for_log("stopping");
    others.iter().for_each(|(other, _)| other.signal("CONT"));
    assert!(stopping.wait().success());
    others.iter().for_each(|(_, api)| wait_for_shop(api, &["a UP", "b UP"]));
}
