//! PKCS#12 files, as keytool and openssl write them.

use rustls::pki_types::PrivateKeyDer;

use super::der::{self, Decoded, EXPLICIT, Reader, SEQUENCE, SET};
use super::store::{Contents, Key};
use super::{Loaded, password};

const DATA: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_DATA: &str = "1.2.840.113549.1.7.6";
const ENCRYPTED_CONTENT: u8 = 0x80;

const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const SHROUDED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";

const FRIENDLY_NAME: &str = "1.2.840.113549.1.9.20";
const LOCAL_KEY_ID: &str = "1.2.840.113549.1.9.21";
const TRUSTED_BY_JAVA: &str = "2.16.840.1.113894.746875.1.1";

pub fn read(file: &[u8], password: &str) -> Loaded<Contents> {
    let mut fields = Reader(file).enter(SEQUENCE)?;
    fields.number()?;
    let safes = fields.labelled()?.1.enter(EXPLICIT)?.octets()?;
    if fields.has_more() {
        password::check_mac(fields.enter(SEQUENCE)?, password, safes)?;
    }
    let (mut safes, mut contents) = (Reader(safes).enter(SEQUENCE)?, Contents::default());
    while safes.has_more() {
        let (kind, mut safe) = safes.labelled()?;
        let mut safe = safe.enter(EXPLICIT)?;
        let bags = match kind.as_str() {
            DATA => safe.octets()?.to_vec(),
            ENCRYPTED_DATA => decrypt(safe.enter(SEQUENCE)?, password)?,
            _ => return Err("it is encrypted to a public key, not with a password".into()),
        };
        let mut bags = Reader(&bags).enter(SEQUENCE)?;
        while bags.has_more() {
            read_bag(&mut bags, password, &mut contents)?;
        }
    }
    // As in Java, the authorities above a key are not trusted for being there.
    if contents.keys.is_empty() {
        contents.trusted.clone_from(&contents.certificates);
    }
    Ok(contents)
}

fn decrypt(mut fields: Reader, password: &str) -> Loaded<Vec<u8>> {
    fields.number()?;
    let (_, mut content) = fields.labelled()?;
    let algorithm = content.take(SEQUENCE)?.whole;
    password::decrypt(&mut Reader(algorithm), password, content.take(ENCRYPTED_CONTENT)?.content)
}

fn read_bag(bags: &mut Reader, password: &str, contents: &mut Contents) -> Loaded<()> {
    let (kind, mut bag) = bags.labelled()?;
    let mut value = bag.enter(EXPLICIT)?;
    let attributes = attributes(bag)?;
    let find = |oid: &str| attributes.iter().find(|(name, _)| name == oid).map(|&(_, set)| set);
    let key = match kind.as_str() {
        KEY_BAG => value.0.to_vec(),
        SHROUDED_KEY_BAG => password::decrypt_key(value.0, password)?,
        CERTIFICATE_BAG => {
            let certificate = value.labelled()?.1.enter(EXPLICIT)?.octets()?;
            if find(TRUSTED_BY_JAVA).or(find(LOCAL_KEY_ID)).is_some() {
                contents.trusted.push(certificate.to_vec().into());
            }
            contents.certificates.push(certificate.to_vec().into());
            return Ok(());
        }
        _ => return Ok(()),
    };
    let alias = find(FRIENDLY_NAME).map(|mut set| set.any()).transpose()?;
    let alias = alias.map(|name| der::utf16(name.content));
    contents.keys.push(Key { alias, der: PrivateKeyDer::Pkcs8(key.into()) });
    Ok(())
}

fn attributes(mut bag: Reader<'_>) -> Decoded<Vec<(String, Reader<'_>)>> {
    let mut set = Reader(bag.optional(SET)?.map_or(&[], |set| set.content));
    let mut attributes = Vec::new();
    while set.has_more() {
        let (oid, mut values) = set.labelled()?;
        attributes.push((oid, values.enter(SET)?));
    }
    Ok(attributes)
}
