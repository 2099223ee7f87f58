//! Stores that change under a running server.

use std::fs;

use super::*;

#[test]
fn renewed_stores_are_picked_up_and_bad_ones_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let [key, trust, staged] = ["key", "trust", "staged"].map(|name| directory.path().join(name));
    let install = |name, place: &Path| {
        fs::copy(file(name), &staged).and_then(|_| fs::rename(&staged, place)).unwrap();
    };
    install("server.pem", &key);
    install("ca.crt", &trust);
    let (server, secure) =
        serve(&format!("--tls-key-store {} --tls-trust-store {}", key.display(), trust.display()));
    let earlier = connect(secure, settings("ann.pem", "ca.crt"));

    install("README.md", &key);
    assert_contains(&server.wait_for_log("keeping the TLS certificates"), "neither PEM");
    connect(secure, settings("ann.pem", "ca.crt"));

    install("other-ca.crt", &trust);
    install("stranger.pem", &key);
    server.wait_for_log("renewed the TLS certificates");
    connect(secure, settings("stranger.pem", "other-ca.crt"));
    assert_refused(secure, Some(settings("ann.pem", "other-ca.crt")), "TLS failed");
    assert!(earlier.exists("/").unwrap().is_some());
}

#[test]
fn the_client_picks_up_its_renewed_key() {
    let (server, secure) = serve(STORES);
    let directory = tempfile::tempdir().unwrap();
    let (key, mut tls) = (directory.path().join("key"), settings("", "ca.crt"));
    fs::copy(file("expired.pem"), &key).unwrap();
    tls.key_store = Store::at(&key);
    let client = Client::builder(&secure.to_string()).tls(tls).start().unwrap();
    server.wait_for_log("its certificate has expired");
    fs::copy(file("ann.pem"), &key).unwrap();
    client.wait_until_connected(PATIENCE).unwrap();
}
