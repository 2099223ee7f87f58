//! The server's half of a login.

use std::collections::BTreeMap;

use super::directives::Directives;
use super::{NONCE_COUNT, ProofInputs, REALM, URI, latin1_or_utf8};
use crate::secrecy::is_same_secret;

pub fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",charset=utf-8,algorithm=md5-sess"#)
}

/// Returns the user whose password `response` proves, and the server's last token.
pub fn verify(
    response: &[u8],
    nonce: &str,
    passwords: &BTreeMap<String, String>,
) -> Result<(String, String), String> {
    let directives = Directives::parse(response).ok_or("its response is not DIGEST-MD5")?;
    let needed = |name| directives.get(name).ok_or_else(|| format!("its response has no {name}"));
    let (user, proof, uri) = (needed("username")?, needed("response")?, needed("digest-uri")?);
    let realm = directives.get("realm").unwrap_or_default();
    let expectations = [
        ("nonce", needed("nonce")? == nonce.as_bytes()),
        ("nc", needed("nc")? == NONCE_COUNT.as_bytes()),
        ("digest-uri", uri.eq_ignore_ascii_case(URI.as_bytes())),
        ("realm", realm.is_empty() || realm == REALM.as_bytes()),
        ("qop", directives.get("qop").is_none_or(|quality| quality == b"auth")),
    ];
    if let Some((name, _)) = expectations.iter().find(|(_, is_met)| !is_met) {
        return Err(format!("its response has the wrong {name}"));
    }
    let user = match str::from_utf8(user) {
        Ok(utf8) => utf8.to_owned(),
        Err(_) => user.iter().copied().map(char::from).collect(),
    };
    // An unknown user costs the same work, so that the time taken does not tell who is known.
    let known = passwords.get(&user);
    let password = known.map_or("", String::as_str);
    let in_utf8 = ProofInputs {
        user: user.as_bytes(),
        realm,
        password: password.as_bytes(),
        nonce: nonce.as_bytes(),
        client_nonce: needed("cnonce")?,
        uri,
        authorization_id: directives.get("authzid"),
    };
    // Java follows the RFC. Python's pure-sasl hashes UTF-8 whatever the text.
    let by_rfc = ProofInputs {
        user: &latin1_or_utf8(&user),
        password: &latin1_or_utf8(password),
        ..in_utf8
    };
    let mut candidates = [by_rfc, in_utf8].into_iter();
    match (known, candidates.find(|inputs| is_same_secret(proof, inputs.client_proof()))) {
        (Some(_), Some(inputs)) => Ok((user.clone(), format!("rspauth={}", inputs.server_proof()))),
        (Some(_), None) => Err(format!("the password for {user:?} is wrong")),
        // The name is left out, since it may be a password in the wrong place.
        (None, _) => Err("there is no such user".into()),
    }
}
