//! The health checks, on the main port and on a management port.

use paddock::eureka::Credentials;

use crate::fixture::{Api, Node};
use crate::support::port::reserve_address;

#[test]
fn the_health_checks_say_up_and_the_actuator_links_to_them() {
    let node = Node::alone();
    for path in ["", "/liveness", "/readiness"] {
        assert_eq!(node.call(&format!("GET /actuator/health{path}")).json()["status"], "UP");
    }
    let links = node.send("GET /actuator", &["Host: registry:1"], "").json();
    assert_eq!(links["_links"]["health"]["href"], "http://registry:1/actuator/health");
}

#[test]
fn a_management_port_takes_the_actuator_over_and_serves_nothing_else() {
    for base in ["/manage", ""] {
        let address = reserve_address();
        let node = Node::with(&[], |settings| {
            settings.management_address = Some(address);
            settings.management_path = base.into();
            settings.credentials = Some(Credentials::new("ann", "s3cret"));
            settings.registers_itself = Some(true);
        });
        let [stranger, owner] = [false, true].map(|has_password| Api { address, has_password });
        assert_eq!(stranger.call(&format!("GET {base}/health")).json()["status"], "UP");
        stranger.run(&format!("GET {base}/health/readiness"));
        for path in ["/eureka/apps", "/metrics", "/commands/ruok", "/", "/actuator/health"] {
            let statuses = [&stranger, &owner].map(|api| api.call(&format!("GET {path}")).status);
            assert_eq!(statuses, [401, 404], "{path}");
        }
        assert_eq!(node.call(&format!("GET {base}/health")).status, 404);
        let listed = node.list("apps", &["healthCheckUrl"]);
        assert_eq!(listed, [format!("http://{address}{base}/health")]);
    }
}
