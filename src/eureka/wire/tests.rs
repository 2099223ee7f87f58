use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::eureka::{DataCenter, Instance, Port, Status};
use crate::protocol::arbitrary;

const FORMATS: [Format; 2] = [Format::Json, Format::Xml];

fn awkward(rng: &mut Rng) -> String {
    let pieces =
        ["a", "Z", "9", "_", "$", ".", "-", ":", "/", "<", "&", "\"", "é", "🐎", "_.0041", "]]>"];
    (0..rng.u8(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

fn awkward_instance(rng: &mut Rng) -> Instance {
    let mut instance = Instance::new(&awkward(rng), awkward(rng), awkward(rng));
    instance.instance_id = rng.bool().then(|| awkward(rng));
    instance.vip_address = rng.bool().then(|| awkward(rng));
    instance.metadata = (0..rng.u8(..4)).map(|_| (awkward(rng), awkward(rng))).collect();
    instance.secure_port = Port { number: rng.i32(..), enabled: rng.bool() };
    (instance.last_dirty_ms, instance.overridden_status) = (rng.i64(..), Status::OutOfService);
    if rng.bool() {
        instance.data_center = DataCenter::Amazon(instance.metadata.clone());
    }
    instance
}

#[test]
fn any_instance_survives_a_round_trip() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2_000 {
        let instance = awkward_instance(&mut rng);
        for format in FORMATS {
            let bytes = encode_instance(&instance, format);
            assert_eq!(decode_instance(&bytes, format, 0).as_ref(), Ok(&instance));
        }
    }
}

#[test]
fn a_batch_and_its_verdicts_survive_a_round_trip() {
    let instance = Arc::new(awkward_instance(&mut Rng::with_seed(2)));
    let changes = [
        Change::about(ChangeKind::Register, &instance),
        Change::about(ChangeKind::DeleteStatusOverride, &instance),
        Change::new(ChangeKind::Cancel, "app", "id"),
    ];
    assert_eq!(decode_batch(&encode_batch(&changes), 0), Ok(changes.map(Ok).to_vec()));
    let verdicts = vec![200.into(), Verdict { status: 409, instance: Some(instance) }];
    assert_eq!(decode_verdicts(&encode_verdicts(&verdicts)), Ok(verdicts));
}

#[test]
fn what_clients_leave_out_or_misquote_gets_eurekas_meaning() {
    let json = br#"{"instance":{"app":"shop","hostName":"h","ipAddr":"1","status":"odd",
        "port":{"$":"80","@enabled":false},"dataCenterInfo":{"name":"MyOwn"},"extra":[1],
        "leaseInfo":{"durationInSecs":0},"metadata":{"@class":"x","n":1}}}"#;
    let instance = decode_instance(json, Format::Json, 7).unwrap();
    assert_eq!(
        (instance.app.as_str(), instance.id(), instance.status),
        ("SHOP", "h", Status::Unknown)
    );
    assert_eq!(
        (instance.port, instance.lease.duration_secs),
        (Port { number: 80, enabled: false }, 90)
    );
    assert_eq!((instance.last_dirty_ms, instance.metadata), (7, [("n".into(), "1".into())].into()));
}

#[test]
fn control_characters_cannot_break_the_xml() {
    let instance = Instance::new("app", "a\0b\u{ffff}", "1");
    let decoded = decode_instance(&encode_instance(&instance, Format::Xml), Format::Xml, 0);
    assert_eq!(decoded.unwrap().host_name, "a\u{fffd}b\u{fffd}");
}

#[test]
fn hostile_documents_are_refused_with_the_cause() {
    for (format, text, cause) in [
        (Format::Json, "[".repeat(100_000), "recursion limit"),
        (Format::Xml, "<a>".repeat(100_000), "nested"),
        (Format::Xml, r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#.into(), "document type"),
        (Format::Xml, "<instance>&b;</instance>".into(), "malformed"),
        (Format::Xml, "<instance><app>".into(), "ends within"),
        (Format::Json, r#"{"instance":{"app":"a"}}"#.into(), "`hostName` is missing"),
    ] {
        let error = decode_instance(text.as_bytes(), format, 0).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn whatever_is_accepted_can_be_listed_and_read_again() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..arbitrary::rounds(10_000) {
        let format = FORMATS[rng.usize(..2)];
        let mut bytes = encode_instance(&awkward_instance(&mut rng), format);
        arbitrary::damage(&mut rng, &mut bytes);
        let Ok(instance) = decode_instance(&bytes, format, 0) else { continue };
        for format in FORMATS {
            decode_instance(&encode_instance(&instance, format), format, 0).unwrap();
        }
    }
}

#[test]
fn a_key_that_only_eureka_takes_does_not_spoil_its_listing() {
    let instance = r#"{"app":"A","hostName":"h","ipAddr":"1","dataCenterInfo":{"name":"MyOwn"},
        "metadata":{"":"x","zone":"b"}}"#;
    let text = format!(r#"{{"applications":{{"application":[{{"instance":[{instance}]}}]}}}}"#);
    let listing = decode_listing(text.as_bytes()).unwrap();
    assert_eq!(listing.instances[0].metadata, [("zone".into(), "b".into())].into());
}
