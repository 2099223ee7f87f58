//! The ports that a `zoo.cfg` names.

use std::net::{Ipv4Addr, TcpListener};

use paddock::{Config, Server};

use super::*;
use crate::command_line::{complaint, directory_with_config};
use crate::support::port::{reserve_address, wait_until_free};
use crate::support::process::{paddock, paddock_after};

const PROMETHEUS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";

#[test]
fn a_zoo_cfg_moves_the_commands_and_opens_a_port_for_metrics_alone() {
    let directory = directory_with_config(&format!(
        "admin.serverAddress=127.0.0.1\nadmin.serverPort=0\nadmin.commandURL=/zk/admin/\n\
         metricsProvider.className={PROMETHEUS}\n\
         metricsProvider.httpHost=127.0.0.1\nmetricsProvider.httpPort=0"
    ));
    let server =
        Paddock::start(paddock("--config zoo.cfg --admin-server true").current_dir(&directory));
    let (admin, metrics) =
        (admin_address(&server), logged_address(&server, "metrics listening on "));
    let statuses =
        |port| ["/zk/admin/ruok", "/commands/ruok", "/metrics"].map(|it| get(port, it).status);
    assert_eq!((statuses(admin), statuses(metrics)), ([200, 404, 200], [404, 404, 200]));
}

#[test]
fn a_port_with_no_address_of_its_own_follows_the_client_port() {
    let addresses = |settings: &str| {
        let directory = tempdir().unwrap();
        let path = directory.path().join("zoo.cfg");
        std::fs::write(&path, format!("dataDir=/data\n{settings}")).unwrap();
        let admin = Config::from_zoo_cfg(path).unwrap().admin;
        format!("{} {}", admin.host, admin.metrics_host)
    };
    for (settings, expected) in [
        ("clientPort=2181", ":: ::"),
        ("clientPort=2181\nclientPortAddress=127.0.0.1", "127.0.0.1 127.0.0.1"),
        ("server.1=10.0.0.1:2888:3888;10.0.0.2:2181", "10.0.0.2 10.0.0.2"),
        ("secureClientPort=2281\nsecureClientPortAddress=10.0.0.3", "10.0.0.3 10.0.0.3"),
        ("clientPort=2181\nadmin.serverAddress=127.0.0.1", "127.0.0.1 ::"),
        ("clientPort=2181\nclientPortAddress=::1\nmetricsProvider.httpHost=::", "::1 ::"),
    ] {
        assert_eq!(addresses(settings), expected, "{settings}");
    }
}

#[test]
fn with_flags_alone_opening_the_client_port_leaves_the_others_on_loopback() {
    let flags = "--check --in-memory --bind 0.0.0.0 --admin-port 8080 --metrics-port 7000";
    let listed = String::from_utf8(paddock(flags).output().unwrap().stdout).unwrap();
    assert_contains(&listed, "admin.serverAddress=127.0.0.1\n");
    assert_contains(&listed, "metricsProvider.httpHost=127.0.0.1\n");
}

#[test]
fn a_single_server_stops_if_the_port_that_it_was_given_is_taken() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    for flag in ["--admin-port", "--metrics-port"] {
        let flags = format!("--port 0 --in-memory {flag} {}", taken.local_addr().unwrap().port());
        assert_contains(&complaint(&mut paddock(&flags)), &format!("({flag}) moves it"));
    }
}

#[test]
fn an_embedded_server_opens_the_port_only_when_asked_and_keeps_it_over_a_restart() {
    assert_eq!(Server::start(Config::in_memory()).unwrap().admin_address(), None);
    let mut config = Config::in_memory();
    config.admin.host = Ipv4Addr::LOCALHOST.into();
    config.admin.port = Some(reserve_address().port());
    config.address = reserve_address();
    let mut server = Server::start(config).unwrap();
    let admin = server.admin_address().unwrap();
    run(admin, "ruok");
    let ports = [admin, server.address()];
    server.restart_after(|| ports.into_iter().for_each(wait_until_free)).unwrap();
    run(admin, "ruok");
}

#[cfg(feature = "eureka")]
#[test]
fn turning_the_admin_server_off_takes_the_commands_off_the_http_port() {
    let server = Paddock::in_memory("--http-port 0 --admin-server false");
    let statuses =
        ["/commands/ruok", "/metrics"].map(|path| get(server.address_of("http"), path).status);
    assert_eq!(statuses, [404, 200]);
}

#[test]
#[cfg(feature = "eureka")]
fn without_zookeeper_only_the_health_probe_is_answered() {
    let mut config = Config::in_memory();
    config.zookeeper = false;
    config.eureka = Some(paddock::eureka::ServerConfig::default());
    let server = Server::start(config).unwrap();
    let http = server.http_address().unwrap();
    assert!(run(http, "ruok")["error"].is_null());
    assert_contains(get(http, "/commands/monitor").text(), "runs without ZooKeeper");
}

#[test]
fn idle_http_connections_do_not_lock_clients_out() {
    let args = "serve --port 0 --in-memory --admin-port 0";
    let server = Paddock::start(&mut paddock_after("ulimit -n 128", args));
    let admin = admin_address(&server);
    let idle: Vec<_> = (0..17).map(|_| Connection::open(admin)).collect();
    server.wait_for_log("the HTTP port has 16 connections");
    crate::assert_served(&mut server.client());
    drop(idle);
}
