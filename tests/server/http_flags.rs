//! The flags that open, move and close the HTTP port.

use crate::command_line::complaint;
use crate::support::assert_contains;
use crate::support::process::{Paddock, paddock};

#[test]
fn no_http_leaves_zookeeper_alone() {
    crate::assert_served(&mut Paddock::in_memory("--no-http").client());
}

#[test]
fn no_http_goes_with_no_flag_that_needs_http() {
    for flag in ["--no-zookeeper", "--http-port=0", "--eureka-config=a.yml", "-Dserver.port=0"] {
        let message = complaint(paddock("--in-memory --no-http").arg(flag));
        let name = flag.split('=').next().unwrap();
        assert_contains(&message, &format!("--no-http cannot go with {name} "));
    }
}

#[test]
fn a_bad_flag_is_named() {
    let mistakes: &[_] = if cfg!(feature = "eureka") {
        &[
            ("--http-port web", "--http-port: expected a whole number"),
            ("--eureka-peer 127.0.0.1:1", "--eureka-peer: a Eureka URL must look like"),
            ("--http-user ann", "--http-user: the user has no password"),
            ("--http-password-file absent", "cannot read absent"),
            ("--eureka-config absent.yml", "cannot read absent.yml"),
            ("--no-zookeeper", "Eureka's flag is --http-port"),
            ("-Dserver.ssl.enabled=true", "TLS on the HTTP port"),
        ]
    } else {
        &[("--http-port 0", "--http-port: this build lacks the eureka feature")]
    };
    for (flags, cause) in mistakes {
        assert_contains(&complaint(&mut paddock(&format!("--port 0 --in-memory {flags}"))), cause);
    }
}

#[cfg(feature = "eureka")]
mod with_eureka {
    use std::fs;

    use super::*;
    use crate::command_line::directory_with_config;
    use crate::support::process::Process;
    use crate::support::wait_for;

    /// A server's standard output with the ports left out, and its log.
    fn announcement(flags: &str, spring_file: &str) -> (String, String) {
        let directory = directory_with_config("");
        fs::write(directory.path().join("application.yml"), spring_file).unwrap();
        let process = Process::spawn(paddock(flags).current_dir(&directory));
        let stdout = wait_for("the HTTP line", || {
            Some(process.stdout()).filter(|text| text.contains("http") && text.ends_with('\n'))
        });
        let lines: Vec<_> = stdout.lines().map(|line| line.rsplit_once(':').unwrap().0).collect();
        (lines.join(", "), process.stderr())
    }

    #[test]
    fn each_open_port_is_announced() {
        let http = "http listening on 127.0.0.1, dashboard at http://127.0.0.1";
        let both: &str = &format!("zookeeper listening on 127.0.0.1, {http}");
        for (flags, lines) in [
            ("--port 0", both),
            ("--config zoo.cfg --http-port 0", both),
            ("--no-zookeeper --http-port 0", http),
        ] {
            assert_eq!(announcement(flags, "").0, lines, "with {flags}");
        }
    }

    #[test]
    fn a_zoo_cfg_alone_opens_no_http_port() {
        let directory = directory_with_config("");
        let mut server = Paddock::start(paddock("--config zoo.cfg").current_dir(&directory));
        assert!(server.stop_with("TERM").success());
        assert_eq!(server.stdout().lines().count(), 1);
    }

    #[test]
    fn keys_without_effect_share_one_log_line() {
        let flags = "--port 0 --http-bind 127.0.0.1 --eureka-config application.yml \
                     -Deureka.server.batchReplication=true -Deureka.disableDelta=true";
        let file = "logging.level.root: warn\nspring.security.user.password: s3cret";
        let (_, log) = announcement(flags, file);
        assert_contains(&log, "Paddock: eureka.server.batchReplication, logging.level.root\n");
        assert!(!log.contains("no such setting") && !log.contains("s3cret"), "{log}");
    }
}
