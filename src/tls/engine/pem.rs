//! PEM files: certificates and a key, in any order, among any other text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::PrivateKeyDer;

use super::store::{Contents, Key};
use super::{Loaded, password};

pub const BEGIN: &str = "-----BEGIN ";

pub fn read(text: &str, password: &str) -> Loaded<Contents> {
    let mut contents = Contents::default();
    for block in text.split(BEGIN).skip(1) {
        let (label, rest) = block.split_once("-----").ok_or("it is cut short")?;
        let (body, _) = rest.split_once("-----END ").ok_or("it is cut short")?;
        if body.contains("Proc-Type:") {
            return Err("its key is encrypted in OpenSSL's old way; convert it with \
                        `openssl pkcs8 -topk8 -in OLD.pem -out NEW.pem`"
                .into());
        }
        let bytes = || {
            let digits: String = body.split_whitespace().collect();
            BASE64.decode(digits).map_err(|_| "a block of it is not valid base64")
        };
        let der = match label {
            "CERTIFICATE" | "X509 CERTIFICATE" => {
                contents.certificates.push(bytes()?.into());
                continue;
            }
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(bytes()?.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(bytes()?.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(bytes()?.into()),
            "ENCRYPTED PRIVATE KEY" => {
                PrivateKeyDer::Pkcs8(password::decrypt_key(&bytes()?, password)?.into())
            }
            _ => continue,
        };
        contents.keys.push(Key { alias: None, der });
    }
    contents.trusted.clone_from(&contents.certificates);
    Ok(contents)
}
