//! What each command makes of a damaged directory, and `repair`.

use std::fs;

use serde_json::json;

use crate::directory::{Directory, inspect_in};
use crate::support::assert_contains;
use crate::support::process::Paddock;

#[test]
fn verify_lists_every_file_and_the_start() {
    let expected = "\
snapshot.0            ok       4 nodes, 0 sessions
log.1                 ok       4 transactions, 0x1 to 0x4
log.5                 ok       4 transactions, 0x5 to 0x8
log.9                 ok       4 transactions, 0x9 to 0xc

Paddock would start at zxid 0xc with 13 nodes and 3 sessions, from snapshot.0 and 12 transactions.
";
    let directory = Directory::with_three_logs();
    assert_eq!(directory.inspect("verify").succeeded().stdout, expected);
    assert_contains(&directory.inspect("repair --apply").succeeded().stdout, "Nothing to repair");
}

#[test]
fn verify_reports_damage_that_does_not_stop_the_start() {
    let directory = Directory::with_three_logs();
    directory.inspect("tree --zxid 9 --export copy").succeeded();
    fs::rename(directory.path().join("copy/version-2/snapshot.9"), directory.file("snapshot.9"))
        .unwrap();
    let last = directory.offset_of(0xc);
    directory.corrupt("snapshot.0", "quota");
    directory.corrupt("log.1", "value-1");
    directory.edit("log.9", |bytes| bytes.truncate(last + 30));
    // Without the record of a clean stop, a crash explains the cut.
    fs::remove_file(directory.path().join("paddock.files")).unwrap();

    let outcome = directory.inspect("verify --json").succeeded();
    assert_eq!(outcome.column("status"), "damaged ok damaged ok cut");
    assert_eq!(outcome.column("zxid"), "0xb");
    assert_contains(&directory.inspect("verify").stdout, &format!("cut log.9 at offset {last}"));
}

#[test]
fn a_cut_in_the_last_record_after_a_clean_stop_is_a_loss() {
    let directory = Directory::with_three_logs();
    directory.edit("log.9", |bytes| bytes.truncate(bytes.len() - 1));
    let verify = directory.inspect("verify").failed("fails verification");
    assert_contains(&verify.stdout, "reached zxid 0xc when Paddock last stopped");
    let repair = directory.inspect("repair --apply").succeeded();
    assert_contains(&repair.stdout, "Lost:   at least 1 transaction, zxid 0xc to 0xc;");
    directory.serve(|client| assert!(client.exists("/n8") && !client.exists("/n9")));
}

#[test]
fn verify_checks_a_snapshot_under_any_name() {
    let directory = Directory::with_three_logs();
    directory.inspect("tree --export copy").succeeded();
    let intact = fs::read(directory.path().join("copy/version-2/snapshot.c")).unwrap();
    let verify = |bytes: &[u8]| {
        fs::write(directory.path().join("backup"), bytes).unwrap();
        inspect_in(directory.path(), "verify backup")
    };
    let expected = "ok       13 nodes, 3 sessions, last changed at zxid 0xc\n";
    assert_contains(&verify(&intact).succeeded().stdout, expected);
    let mut flipped = intact.clone();
    flipped[intact.len() - 30] ^= 1;
    for bytes in
        [&[][..], b"{\"error\": \"Not authorized\"}", &intact[..intact.len() - 1], &flipped]
    {
        assert_contains(&verify(bytes).failed("fails verification").stdout, "damaged");
    }
}

#[test]
#[cfg(feature = "eureka")]
fn verify_checks_eurekas_registry_alone_or_beside_any_other_data() {
    use crate::support::files::copy_of_fixture;

    let alone = copy_of_fixture("paddock-eureka-2");
    let intact = fs::read(alone.path().join("eureka/registry")).unwrap();
    let (single, member) = (copy_of_fixture("paddock-0.1"), copy_of_fixture("paddock-member-1"));
    let mut homes = vec![(alone.path().to_owned(), ""), (single.path().join("data"), "")];
    if cfg!(feature = "cluster") {
        homes.push((member.path().join("data"), "--data-log-dir ../logs"));
    }
    for (home, flags) in homes {
        let verify = |bytes: &[u8]| {
            fs::create_dir_all(home.join("eureka")).unwrap();
            fs::write(home.join("eureka/registry"), bytes).unwrap();
            inspect_in(&home, &format!("verify . {flags}"))
        };
        assert_contains(&verify(&intact).succeeded().stdout, "eureka/registry       ok");
        let cut = verify(&intact[..intact.len() - 20]).failed("fails verification");
        assert_contains(&cut.stdout, "eureka/registry       damaged");
        let newer = verify(b"paddock-eureka 99\n").failed("fails verification");
        assert_contains(&newer.stdout, "would not start");
    }
}

#[test]
fn a_bad_checksum_is_shown_in_place_and_nothing_is_written() {
    let directory = Directory::with_three_logs();
    let offset = directory.offset_of(6);
    directory.corrupt("log.5", "value-4");
    let before = directory.contents();
    let problem = format!("log.5, offset {offset}: a record fails its checksum");

    let verify = directory.inspect("verify").failed("fails verification");
    assert_contains(&verify.stdout, &format!("would not start: ./version-2/{problem}"));
    let log = directory.inspect("log --from 5 --to 7").failed("damaged");
    let lines: Vec<_> = log.stdout.lines().collect();
    assert!(lines[1].starts_with(&format!("! {problem}")), "{log:?}");
    assert!(lines[2].ends_with("zxid 0x6 is missing"), "{log:?}");
    assert!(lines[3].ends_with(r#"create /n5 "value-5""#), "{log:?}");
    directory.inspect("tree").failed(&problem).failed("--zxid 0x5");
    directory.inspect("du --zxid 7").failed("the files do not cover zxid 0x7");
    assert_eq!(directory.inspect("tree --zxid 5 --path /n3 --json").column("data"), "value-3");
    directory.inspect("repair").failed("add --apply");
    assert_eq!(directory.contents(), before);
}

#[test]
fn log_goes_on_past_a_bad_header_a_bad_length_and_a_hole() {
    let directory = Directory::with_three_logs();
    let [second, sixth, seventh] = [2, 6, 7].map(|zxid| directory.offset_of(zxid));
    directory.edit("log.1", |bytes| bytes[second + 8] = 0x7f);
    directory.edit("log.5", |bytes| _ = bytes.splice(sixth..seventh, [0; 1000]));
    directory.corrupt("log.9", "ZKLG");
    let outcome = directory.inspect("log --json").failed("damaged");
    assert_eq!(outcome.column("zxid"), "0x1 0x3 0x4 0x5 0x7 0x8 0x9 0xa 0xb 0xc");
    assert_eq!(outcome.column("first_zxid"), "0x2 0x6");
    assert_eq!(outcome.column("type").matches("broken").count(), 3);
}

#[test]
fn a_missing_log_is_a_gap() {
    let directory = Directory::with_three_logs();
    fs::remove_file(directory.file("log.5")).unwrap();
    let text = directory.inspect("verify").failed("fails verification").stdout;
    assert_contains(&text, "offset 16: zxids 0x5 to 0x8 are missing");
    let text = directory.inspect("repair").stdout;
    assert_contains(&text, "Lost:   at least 8 transactions, zxid 0x5 to 0xc; 4 can be read.");
}

#[test]
fn a_misnamed_log_is_pointed_out() {
    let directory = Directory::with_three_logs();
    fs::rename(directory.file("log.5"), directory.file("log.3")).unwrap();
    let text = directory.inspect("log").failed("damaged").stdout;
    assert_contains(&text, "! log.3, offset 16: despite its name, the log begins with zxid 0x5");
}

#[test]
fn repair_says_what_is_lost_and_keeps_the_originals() {
    let directory = Directory::with_three_logs();
    directory.corrupt("log.5", "value-5");
    let original = fs::read(directory.file("log.5")).unwrap();

    let lines = directory.inspect("repair --apply --json").succeeded().json();
    assert_eq!(lines[1], json!({ "type": "kept", "last_zxid": "0x6", "exact": true }));
    assert_eq!((&lines[2]["at_least"], &lines[2]["readable"]), (&json!(6), &json!(5)));
    assert_eq!((&lines[3]["path"], &lines[7]["path"]), (&json!("/n6"), &json!("/n9")));
    let kept_as = directory.path().join(lines[8]["kept_as"].as_str().unwrap());
    assert_eq!(fs::read(kept_as).unwrap(), original);

    assert_eq!(directory.inspect("verify --json").succeeded().column("zxid"), "0x100000001");
    directory.serve(|client| {
        assert_eq!(client.data("/n4"), b"value-4");
        assert!(!client.exists("/n5") && !client.exists("/n9"));
    });
}

#[test]
fn repair_is_refused_beside_a_server_and_reading_is_not() {
    let directory = Directory::with_three_logs();
    let _server = Paddock::on_disk(directory.path(), "");
    directory.inspect("repair --apply").failed("in use by another process; stop the server");
    assert_eq!(directory.inspect("verify --json").succeeded().column("zxid"), "0xc");
}

#[test]
fn logs_without_a_snapshot_need_trust_as_for_the_server() {
    let directory = Directory::with_three_logs();
    fs::remove_file(directory.file("snapshot.0")).unwrap();
    assert_eq!(directory.inspect("verify").code, 1);
    directory.inspect("repair --apply").failed("there are logs but no snapshot");
    directory.inspect("verify -Dzookeeper.snapshot.trust.empty=true").succeeded();
}

#[test]
fn a_damaged_secret_fails_verification() {
    let directory = Directory::with_three_logs();
    fs::write(directory.path().join("paddock.secret"), "nonsense").unwrap();
    let outcome = directory.inspect("verify").failed("fails verification");
    assert_contains(&outcome.stdout, "would not start: ./paddock.secret");
}

#[test]
fn random_damage_never_causes_a_panic() {
    let directory = Directory::with_three_logs();
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["log.1", "log.5", "log.9", "snapshot.0"].repeat(5) {
        let original = fs::read(directory.file(name)).unwrap();
        directory.edit(name, |bytes| {
            let start = random.usize(..bytes.len().min(300));
            for byte in bytes[start..].iter_mut().take(random.usize(1..20)) {
                *byte = random.u8(..);
            }
        });
        for command in ["verify", "log", "tree", "repair"] {
            let outcome = directory.inspect(command);
            assert!(outcome.code <= 1, "{outcome:?}");
        }
        fs::write(directory.file(name), original).unwrap();
    }
}
