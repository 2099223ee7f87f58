mod auth;
#[cfg(feature = "cluster")]
mod ensemble;
mod keys;
mod membership;

use super::*;

const BASE: &str = "dataDir=/data\nclientPort=2181\n";

fn load_with(text: impl AsRef<[u8]>, definitions: &[&str]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("zoo.cfg");
    std::fs::write(&path, text).unwrap();
    let config = Settings::from_zoo_cfg(&path).and_then(|mut settings| {
        for definition in definitions {
            settings.define(definition);
        }
        settings.into_config()
    });
    config.map_err(|error| error.to_string().replace(&path.display().to_string(), "zoo.cfg"))
}

fn load(text: impl AsRef<[u8]>) -> Result<Config, String> {
    load_with(text, &[])
}

#[test]
fn flags_alone_stay_on_loopback_and_a_file_means_every_interface() {
    let flags = Settings::default().into_config().unwrap();
    assert_eq!(flags.address.to_string(), "127.0.0.1:2181");
    assert_eq!(flags.max_connections_per_address, None);
    let file = load(BASE).unwrap();
    assert_eq!(file.address.to_string(), "[::]:2181");
    assert_eq!(file.max_connections_per_address, Some(60));
}

#[test]
fn a_file_as_users_save_it_reads_like_a_clean_one() {
    let text =
        "\u{feff}DataDir = /my data  \r\n\tclientport:2182 \r\nextendedTypesEnabled=TRUE\r\n";
    let config = load([text.as_bytes(), b"# caf\xe9\r\n"].concat()).unwrap();
    assert_eq!(config.data_dir, Some("/my data".into()));
    assert_eq!((config.address.port(), config.extended_types), (2182, true));
}

#[test]
fn a_definition_beats_the_file() {
    let text = format!("{BASE}tickTime=oops");
    let config = load_with(text, &["zookeeper.tickTime=100", "jute.maxbuffer=0x400000"]).unwrap();
    assert_eq!(config.session_timeouts(), (Duration::from_millis(200), Duration::from_secs(2)));
    assert_eq!(config.max_request_bytes, 4 << 20);
}

#[test]
fn a_single_server_line_gives_the_client_address() {
    for (client, address) in
        [("2185", "[::]:2185"), ("127.0.0.1:2186", "127.0.0.1:2186"), ("[::1]:2187", "[::1]:2187")]
    {
        let config = load(format!("dataDir=/data\nserver.1=zoo1:2888:3888;{client}")).unwrap();
        assert_eq!(config.address.to_string(), address);
    }
}

#[test]
fn purging_is_of_own_files_unless_the_file_says_otherwise() {
    let purge = |line: &str| load(format!("{BASE}{line}")).unwrap().purge;
    assert_eq!(purge(""), Purge::OwnFiles);
    assert_eq!(purge("autopurge.purgeInterval=0"), Purge::Off);
    assert_eq!(purge("autopurge.purgeInterval=24"), Purge::AllFiles);
}

#[test]
fn a_key_that_zookeeper_would_ignore_waives_nothing() {
    let config = load(format!("{BASE}zookeeper.skipACL=yes\nzookeeper.forceSync=no")).unwrap();
    assert!(!config.skip_acl && config.force_sync);
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, message) in [
        ("tickTime=2s", r#"line 3: tickTime "2s": expected a whole number"#),
        ("tickTime=2000 # ms", "a comment needs a line of its own"),
        ("clientPort=70000", "the number is out of range"),
        ("forceSync=false", "ZooKeeper reads all but `no` as `yes`"),
        ("skipacl=yes", "ZooKeeper ignores it unless spelt skipACL"),
        ("minSessionTimeout=90000", "exceeds maxSessionTimeout"),
        ("ssl.crl=true", "Paddock does not support checking for revoked"),
        ("fips-mode=true", "Paddock does not support FIPS mode"),
        ("DigestAuthenticationProvider.superDigest=super:secret", "superDigest: expected user:"),
    ] {
        let error = load(format!("{BASE}{line}")).unwrap_err();
        assert!(error.contains(message), "{line}: {error}");
    }
    assert_eq!(load("clientPort=1").unwrap_err(), "zoo.cfg: dataDir is not set");
    assert!(load(b"\xff\xfed\0a\0").unwrap_err().contains("UTF-16"));
    assert!(load(format!("{BASE}fips-mode=false")).is_ok());
}

#[cfg(not(feature = "cluster"))]
#[test]
fn a_build_without_ensembles_says_so() {
    let error = load(format!("{BASE}server.1=a:1:2\nserver.2=b:1:2")).unwrap_err();
    assert!(error.contains("needs the cluster feature"), "{error}");
}
