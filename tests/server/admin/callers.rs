//! Who may see and do what, with the real program. `src/admin/web/tests` has the whole table.

use paddock::{Config, Server};
use tempfile::NamedTempFile;

use super::*;
use crate::support::port::{reserve_address, wait_until_free};
use crate::support::process::paddock_after;

const TREE: &str = "GET /dashboard/api/node";

fn status(address: SocketAddr, line: &str, fields: &str) -> u16 {
    send(address, line, fields, b"").status
}

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn settings_are_not_shown_to_a_page_or_through_an_http_proxy() {
    let (_server, admin) = start("--four-letter-words conf");
    for (fields, expected) in [
        ("", 200),
        ("Host: LOCALHOST:8080\r\nOrigin: http://localhost:8080\r\n", 200),
        ("Host: [::1]:8080\r\nSec-Fetch-Site: none\r\n", 200),
        ("Host: paddock.example\r\n", 403),
        ("Host: localhost.example\r\n", 403),
        ("Host: localhost:8080\r\nOrigin: http://localhost:3000\r\n", 403),
        ("Referer: http://paddock.example/page\r\n", 403),
        ("Host: localhost:8080\r\nReferer: http://localhost:8080/commands\r\n", 200),
        ("Origin: null\r\n", 403),
        ("Sec-Fetch-Site: cross-site\r\n", 403),
        ("X-Forwarded-For: 192.0.2.1\r\n", 403),
    ] {
        assert_eq!(status(admin, "GET /commands/conf", fields), expected, "{fields}");
        assert_eq!(status(admin, TREE, fields), 403, "{fields}");
        assert_eq!(status(admin, "GET /commands/ruok", fields), 200, "{fields}");
    }
}

#[test]
fn the_printed_key_opens_the_tree_and_is_never_logged() {
    let args = "serve --port 0 --in-memory --admin-port 0";
    let server = Paddock::start(&mut paddock_after("export RUST_LOG=trace", args));
    let (admin, stdout) = (admin_address(&server), server.stdout());
    let link = stdout.lines().last().unwrap().strip_prefix("dashboard at http://").unwrap();
    let (address, key) = link.split_once("/#key=").unwrap();
    assert_eq!(key.len(), 32);
    let fields = format!("Host: paddock.example\r\nVia: 1.1 proxy\r\nX-Paddock-Key: {key}\r\n");
    for port in [address.parse().unwrap(), admin] {
        assert_eq!([status(port, TREE, ""), status(port, TREE, &fields)], [403, 200]);
    }
    assert!(!server.log().contains(key));
}

#[test]
fn a_restart_makes_a_new_key() {
    let mut config = Config::in_memory();
    config.address = reserve_address();
    config.admin.port = Some(reserve_address().port());
    let mut server = Server::start(config).unwrap();
    let admin = server.admin_address().unwrap();
    let key = |server: &Server| {
        server.dashboard_link().unwrap().split_once("#key=").unwrap().1.to_owned()
    };
    let ask = |key: &str| send(admin, TREE, &format!("X-Paddock-Key: {key}\r\n"), b"");
    let old = key(&server);
    assert_eq!(ask(&old).status, 200);
    assert!(!format!("{server:?}").contains(&old));
    let ports = [admin, server.address()];
    server.restart_after(|| ports.into_iter().for_each(wait_until_free)).unwrap();
    assert_eq!(ask(&old).refusal(), "403 wrongKey");
    assert_eq!(ask(&key(&server)).status, 200);
}

/// A TCP proxy on this machine makes any caller look like this one.
#[test]
fn a_caller_on_loopback_is_not_the_super_user() {
    let (_server, admin) = start("--four-letter-words *");
    let guess = "Host: localhost\r\nAuthorization: digest super:guess\r\n";
    for command in ["cons", "crst", "dump", "orst", "snapshot", "srst", "stmk", "wchc", "wchp"] {
        let line = format!("GET /commands/{command}");
        let refusal = send(admin, &line, guess, b"");
        assert_eq!(refusal.status, 403, "{command}");
        assert_contains(refusal.text(), "send `Authorization: digest USER:PASSWORD`");
        assert_eq!(status(admin, &line, AS_SUPER_USER), 200, "{command}");
    }
    assert_eq!(status(admin, "POST /commands/restore", guess), 403);
}

#[test]
fn a_sasl_super_user_takes_a_backup_and_other_users_only_browse() {
    let jaas = file_with(
        r#"Server { org.apache.zookeeper.server.auth.DigestLoginModule required
           user_root="top, secret" user_ann="secret"; };"#,
    );
    let jaas = jaas.path().display();
    let server = Paddock::in_memory(&format!(
        "--admin-port 0 --jaas {jaas} --require-sasl --sasl-super-user root"
    ));
    let admin = admin_address(&server);
    let login = |login: &str| format!("Authorization: sasl {login}\r\n");
    for (user, expected) in [("root:guess", [403, 403]), ("ann:secret", [200, 403])] {
        let statuses = [TREE, "GET /commands/snapshot"].map(|it| status(admin, it, &login(user)));
        assert_eq!(statuses, expected, "{user}");
    }
    assert_contains(get(admin, "/commands/snapshot").text(), "`Authorization: sasl USER:PASSWORD`");
    let root = login("root:top, secret");
    let backup = send(admin, "GET /commands/snapshot", &root, b"").body;
    assert_eq!(send(admin, "POST /commands/restore", &root, &backup).status, 200);
}

#[cfg(feature = "eureka")]
#[test]
fn eurekas_password_guards_its_port_and_opens_only_health_and_metrics() {
    let password = file_with("secret");
    let file = password.path().display();
    let (server, _) = start(&format!("--http-user ann --http-password-file {file}"));
    let http = server.address_of("http");
    let [right, wrong] = ["YW5uOnNlY3JldA==", "YW5uOmd1ZXNz"]
        .map(|token| format!("Authorization: Basic {token}\r\n"));
    for (line, expected) in [
        ("GET /metrics", 200),
        ("GET /commands/ruok", 200),
        ("GET /commands/dump", 403),
        ("GET /commands/srst", 403),
        ("GET /commands/snapshot", 403),
        ("POST /commands/restore", 403),
        (TREE, 403),
    ] {
        assert_eq!([&right, &wrong].map(|it| status(http, line, it)), [expected, 401], "{line}");
    }
    assert_eq!(status(http, "GET /commands/snapshot", AS_SUPER_USER), 200);
}
