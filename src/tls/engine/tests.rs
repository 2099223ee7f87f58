//! Damaged stores and certificates.

use std::fs;
use std::path::Path;

use super::certificate::Certificate;
use super::store::{self, Contents};

fn read(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/certificates").join(name)).unwrap()
}

fn open(bytes: &[u8]) -> Result<Contents, String> {
    store::parse(Path::new("store"), bytes, "secret")
}

#[test]
fn a_certificate_is_read_or_refused_whatever_byte_is_changed() {
    let whole = open(&read("ann.pem")).unwrap().certificates.remove(0).to_vec();
    let names = |der: &[u8]| Certificate::parse(der).and_then(|found| found.names()).ok();
    assert_eq!(names(&whole).unwrap().hosts, ["elsewhere.test"]);
    for index in 0..whole.len() {
        assert_eq!(names(&whole[..index]), None);
        for byte in [0, 0x1e, 0x30, 0x7f, 0x84, 0xff] {
            let mut changed = whole.clone();
            changed[index] = byte;
            names(&changed);
        }
    }
}

#[test]
fn a_damaged_pkcs12_file_is_refused() {
    let whole = read("openssl.p12");
    assert!((0..whole.len()).all(|length| open(&whole[..length]).is_err()));
    for index in (40..whole.len() - 80).step_by(150) {
        let mut changed = whole.clone();
        changed[index] ^= 1;
        assert!(open(&changed).is_err(), "{index}");
    }
}

#[test]
fn the_authorities_above_a_key_are_not_trusted_for_being_in_its_store() {
    let contents = open(&read("openssl.p12")).unwrap();
    assert_eq!((contents.certificates.len(), &*contents.trusted), (2, &contents.certificates[..1]));
}
