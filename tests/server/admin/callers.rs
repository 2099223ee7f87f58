//! Who may list paths and sessions, or change something.

use super::*;

const ELSEWHERE: &str = "Host: paddock.example\r\n";

fn status(address: SocketAddr, command: &str, fields: &str) -> u16 {
    send(address, &format!("GET /commands/{command}"), fields, b"").status
}

#[test]
fn a_loopback_caller_is_trusted_unless_a_page_or_a_proxy_speaks_through_it() {
    let (_server, admin) = start("");
    for (fields, expected) in [
        ("", 200),
        ("Host: LOCALHOST:8080\r\nOrigin: http://localhost:8080\r\n", 200),
        ("Host: [::1]:8080\r\nSec-Fetch-Site: none\r\n", 200),
        (ELSEWHERE, 403),
        ("Host: localhost.example\r\n", 403),
        ("Host: localhost:8080\r\nOrigin: http://localhost:3000\r\n", 403),
        ("Referer: http://paddock.example/page\r\n", 403),
        ("Host: localhost:8080\r\nReferer: http://localhost:8080/commands\r\n", 200),
        ("Origin: null\r\n", 403),
        ("Sec-Fetch-Site: cross-site\r\n", 403),
        ("X-Forwarded-For: 192.0.2.1\r\n", 403),
    ] {
        assert_eq!(status(admin, "dump", fields), expected, "{fields}");
        assert_eq!(status(admin, "ruok", fields), 200, "{fields}");
    }
}

#[test]
fn where_clients_must_log_in_so_must_a_loopback_caller() {
    let (_server, admin) =
        start(&format!("--enforce-auth --enforce-auth-schemes digest {SUPER_USER_FLAG}"));
    assert_eq!(status(admin, "snapshot", "Authorization: x\r\n"), 403);
    assert_eq!(get(admin, "/dashboard/api/node").status, 403);
    assert_eq!(status(admin, "snapshot", AS_SUPER_USER), 200);
}

#[test]
fn of_digest_logins_only_the_super_users_counts() {
    let (_server, admin) = start(SUPER_USER_FLAG);
    let guess = format!("{ELSEWHERE}Authorization: digest super:guess\r\n");
    for command in ["cons", "crst", "dump", "orst", "snapshot", "srst", "stmk", "wchc", "wchp"] {
        assert_eq!(status(admin, command, &guess), 403, "{command}");
        assert_eq!(
            status(admin, command, &format!("{ELSEWHERE}{AS_SUPER_USER}")),
            200,
            "{command}"
        );
    }
    assert_eq!(send(admin, "POST /commands/restore", &guess, b"").status, 403);
}

#[cfg(feature = "eureka")]
#[test]
fn configured_credentials_guard_the_http_port_and_give_privilege() {
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "secret").unwrap();
    let file = password.path().display();
    let (server, admin) = start(&format!("--http-user ann --http-password-file {file}"));
    let http = server.address_of("http");
    let [right, wrong] = ["YW5uOnNlY3JldA==", "YW5uOmd1ZXNz"]
        .map(|token| format!("{ELSEWHERE}Authorization: Basic {token}\r\n"));

    assert_eq!([get(http, "/metrics").status, status(http, "ruok", &wrong)], [401, 401]);
    assert_eq!([status(admin, "ruok", &wrong), status(admin, "dump", &wrong)], [200, 401]);
    assert_eq!([status(http, "dump", &right), status(admin, "dump", &right)], [200, 200]);
    assert_eq!(status(http, "srst", &format!("{right}Sec-Fetch-Site: cross-site\r\n")), 403);
}
