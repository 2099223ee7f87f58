//! Turns credentials into identities.

use crate::Config;
use crate::database::{Identities, Identity};
use crate::protocol::digest_id;

/// About 400 users with short names. Each can cost a lookup in every ACL check.
const MAX_IDENTITY_BYTES: usize = 16 << 10;

/// A wrong digest password is no failure: it proves an identity that no ACL names.
pub fn authenticate(
    identities: &mut Identities,
    scheme: &str,
    credentials: &[u8],
    super_digest: Option<&str>,
) -> Result<(), &'static str> {
    let id = match scheme {
        "digest" => digest_id(&String::from_utf8_lossy(credentials)),
        // Every connection has this one already.
        "ip" => return Ok(()),
        // The certificate counts from the TLS handshake on, so there is nothing to add.
        "x509" if identities.proven.iter().any(|proven| proven.scheme == "x509") => return Ok(()),
        "x509" => return Err("it has shown no certificate"),
        _ => return Err("its authentication scheme is not digest, ip or x509"),
    };
    identities.is_super_user |= Some(id.as_str()) == super_digest;
    let identity = Identity { scheme: "digest", id };
    if !identities.proven.contains(&identity) {
        identities.proven.push(identity);
    }
    match identities.proven.iter().map(|identity| identity.id.len()).sum() {
        0..=MAX_IDENTITY_BYTES => Ok(()),
        _ => Err("it has added too many identities"),
    }
}

/// `subject` is that of a verified client certificate, as RFC 2253 writes it.
pub fn accept_certificate(identities: &mut Identities, subject: String, config: &Config) {
    identities.is_super_user |= config.auth.x509_super_user.as_ref() == Some(&subject);
    identities.proven.push(Identity { scheme: "x509", id: subject });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anonymous() -> Identities {
        Identities::of(std::net::Ipv4Addr::LOCALHOST.into())
    }

    #[test]
    fn only_the_right_password_makes_the_super_user() {
        let super_digest = Some("super:D/InIHSb7yEEbrWz8b9l71RjZJU=");
        let mut caller = anonymous();
        authenticate(&mut caller, "digest", b"super:guess", super_digest).unwrap();
        assert!(!caller.is_super_user);
        authenticate(&mut caller, "digest", b"super:test", super_digest).unwrap();
        assert!(caller.is_super_user);
    }

    #[test]
    fn identities_are_bounded_and_repeats_are_free() {
        let mut caller = anonymous();
        let mut add = |user: u32| authenticate(&mut caller, "digest", &user.to_be_bytes(), None);
        assert!((0..10_000).all(|_| add(1).is_ok()));
        assert!((0..10_000).any(|user| add(user << 8).is_err()));
    }
}
