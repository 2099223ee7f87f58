//! Finds a path from a certificate up to a trusted authority, and holds it to Java's rules.
//!
//! rustls's own checks follow the rules of the public web. They ignore key usage and common names,
//! and refuse leaves that private authorities often make: those of version 1, and those marked as
//! authorities. `tests/certificates/verdicts.txt` shows each rule beside the JDK's verdict.

use std::collections::HashSet;
use std::net::IpAddr;

use der::asn1::{BitString, ObjectIdentifier};
use der::oid::AssociatedOid;
use der::oid::db::rfc5280;
use rustls::pki_types::UnixTime;
use x509_cert::Version;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, ExtendedKeyUsage, KeyUsage, NameConstraints, PolicyConstraints,
    PolicyMappings, SubjectAltName, SubjectKeyIdentifier,
};

use super::certificate::{BasicConstraints, Certificate, quoted};
use super::{Checked, asn1, constraints};

/// Java has the same limit.
const MAX_INTERMEDIATES: usize = 5;
const MAX_SIGNATURE_CHECKS: usize = 32;
/// Each name is compared with each constraint, so the work is counted as the product of the two
/// certificates' lengths.
const MAX_CONSTRAINT_WORK: usize = (8 << 10) * (8 << 10);

/// Any other extension that is marked critical is a reason to refuse.
const UNDERSTOOD: [ObjectIdentifier; 5] = [
    BasicConstraints::OID,
    ExtendedKeyUsage::OID,
    KeyUsage::OID,
    NameConstraints::OID,
    SubjectAltName::OID,
];

const ANY_POLICY: ObjectIdentifier = asn1::oid("2.5.29.32.0");
const NETSCAPE_TYPE: ObjectIdentifier = asn1::oid("2.16.840.1.113730.1.1");

/// What the other side is in this connection.
#[derive(Clone, Copy)]
pub enum Purpose {
    Client,
    Server,
}

/// What the other side has sent, and what it is judged by.
pub struct Chain<'a> {
    pub leaf: &'a Certificate,
    pub intermediates: &'a [Certificate],
    pub trusted: &'a [Certificate],
    pub purpose: Purpose,
    /// Whether the leaf's names will be compared with a host.
    pub checks_host: bool,
    pub now: UnixTime,
}

/// The work that one chain may still cause, over all the paths that are tried. A stranger chooses
/// the chain, and every other connection waits while it is checked.
struct Budget {
    signature_checks: usize,
    constraint_work: usize,
}

impl<'a> Chain<'a> {
    pub fn verify(&self) -> Checked<()> {
        let leaf = self.leaf;
        leaf.check_dates(self.now).and(leaf.public_key()).map_err(self.about(leaf))?;
        // As in Java, a certificate that is itself trusted may serve any purpose.
        if self.trusted.iter().any(|trusted| trusted.der == leaf.der) {
            return Ok(());
        }
        let mut budget =
            Budget { signature_checks: MAX_SIGNATURE_CHECKS, constraint_work: MAX_CONSTRAINT_WORK };
        self.extend(&[leaf], &mut budget)
    }

    /// Tries each issuer of the last certificate in `path`, which starts at the leaf. Several may
    /// have one name, as when an authority has been renewed.
    fn extend(&self, path: &[&'a Certificate], budget: &mut Budget) -> Checked<()> {
        let last = path[path.len() - 1];
        let anchors = self.trusted.iter().filter(|it| it.is_authority()).map(|it| (it, true));
        let unused = |it: &&Certificate| !path.iter().any(|used| used.der == it.der);
        let intermediates = self.intermediates.iter().filter(unused).map(|it| (it, false));
        // If every path fails, the most useful error is from an issuer whose signature is right.
        let (mut refusal, mut wrong_signature) = (None, None);
        for (issuer, is_anchor) in anchors.chain(intermediates) {
            if issuer.subject != last.issuer {
                continue;
            }
            budget.signature_checks = budget
                .signature_checks
                .checked_sub(1)
                .ok_or("its chain is too tangled to check")?;
            if let Err(why) = self.check_signature(last, issuer) {
                wrong_signature.get_or_insert(why);
                continue;
            }
            let longer = [path, &[issuer]].concat();
            let outcome = if is_anchor {
                self.check_path(&longer, budget)
            } else if path.len() > MAX_INTERMEDIATES {
                Err(format!("its chain has more than {MAX_INTERMEDIATES} intermediates"))
            } else {
                self.extend(&longer, budget)
            };
            let Err(why) = outcome else { return Ok(()) };
            refusal.get_or_insert(why);
        }
        Err(refusal.or(wrong_signature).unwrap_or_else(|| unknown_issuer(last, "is not in it")))
    }

    fn check_signature(&self, issued: &Certificate, issuer: &Certificate) -> Checked<()> {
        let key = issuer.public_key().map_err(self.about(issuer))?;
        let algorithm = issued.signature_algorithm().map_err(self.about(issued))?;
        if issued.is_signed_with(&key, algorithm) {
            Ok(())
        } else {
            Err(unknown_issuer(issued, "has another key than the authority of that name"))
        }
    }

    /// `path` runs from the leaf to a trusted authority, and all of its signatures are right.
    fn check_path(&self, path: &[&Certificate], budget: &mut Budget) -> Checked<()> {
        let anchor_depth = path.len() - 1;
        let sent = self.intermediates.iter().map(|it| &it.der);
        let is_in_order =
            path[1..anchor_depth].iter().map(|it| &it.der).eq(sent.take(anchor_depth - 1));
        check_leaf(self.leaf, self.purpose).map_err(self.about(self.leaf))?;
        for (depth, pair) in path.windows(2).enumerate() {
            let (issued, issuer, is_anchor) = (pair[0], pair[1], depth + 1 == anchor_depth);
            self.check_issued(issued).map_err(self.about(issued))?;
            check_issuer(issuer, is_anchor, &path[1..=depth]).map_err(self.about(issuer))?;
            // Java looks at these identifiers only where it has to search for the issuer.
            if is_anchor || !is_in_order {
                check_identifiers(issued, issuer).map_err(self.about(issued))?;
            }
            self.check_names(issuer, is_anchor, &path[..=depth], budget)?;
        }
        Ok(())
    }

    /// The rules for every certificate below the trusted one.
    fn check_issued(&self, certificate: &Certificate) -> Checked<()> {
        certificate.check_dates(self.now)?;
        check_form(certificate)?;
        check_policies(certificate)?;
        let (needed, name) = match self.purpose {
            Purpose::Client => (rfc5280::ID_KP_CLIENT_AUTH, "clientAuth"),
            Purpose::Server => (rfc5280::ID_KP_SERVER_AUTH, "serverAuth"),
        };
        // Java asks this only of the leaf. OpenSSL and rustls hold intermediates to it too.
        if let Some(ExtendedKeyUsage(usages)) = certificate.extension()?
            && !usages.contains(&needed)
            && !usages.contains(&rfc5280::ANY_EXTENDED_KEY_USAGE)
        {
            return Err(format!("lacks {name} in its extended key usage"));
        }
        Ok(())
    }

    /// Holds the certificates `below` an issuer, leaf first, to that issuer's name constraints.
    fn check_names(
        &self,
        issuer: &Certificate,
        is_anchor: bool,
        below: &[&Certificate],
        budget: &mut Budget,
    ) -> Checked<()> {
        let Some(limits) = issuer.extension().map_err(self.about(issuer))? else { return Ok(()) };
        let is_address = |name: String| name.parse::<IpAddr>().is_ok();
        let common_name_is_host = self.leaf.goes_by_common_name().map_err(self.about(self.leaf))?
            && (self.checks_host || self.leaf.common_name_as_host().is_some_and(is_address));
        for (depth, issued) in below.iter().enumerate() {
            let work = issuer.der.len().saturating_mul(issued.der.len());
            budget.constraint_work = (budget.constraint_work.checked_sub(work))
                .ok_or("its certificates are too long to check against name constraints")?;
            // Java holds every common name to an intermediate's constraints, and ignores those of a
            // trusted authority. Here they bind a common name where it stands for a host, so that
            // a user called "ann" can still log in under a root that is limited to one domain.
            let is_host = depth == 0 && common_name_is_host;
            constraints::check(&limits, issued, !is_anchor || is_host)
                .map_err(self.about(issued))?;
        }
        Ok(())
    }

    /// Turns a problem, such as "has expired", into a sentence that names the certificate.
    fn about(&self, certificate: &Certificate) -> impl Fn(String) -> String {
        let is_leaf = certificate.der == self.leaf.der;
        move |problem| {
            if is_leaf {
                format!("its certificate {problem}")
            } else {
                format!("its authority {} {problem}", quoted(&certificate.subject))
            }
        }
    }
}

fn unknown_issuer(issued: &Certificate, why: &str) -> String {
    let issuer = quoted(&issued.issuer);
    format!("nothing in the trust store vouches for its certificate: the issuer {issuer} {why}")
}

fn check_leaf(leaf: &Certificate, purpose: Purpose) -> Checked<()> {
    // Every suite that Paddock has proves the key by a signature.
    if leaf.extension::<KeyUsage>()?.is_some_and(|usage| !usage.digital_signature()) {
        return Err("lacks digitalSignature in its key usage".into());
    }
    let (bit, name) = match purpose {
        Purpose::Client => (0, "client"),
        Purpose::Server => (1, "server"),
    };
    if let Some(found) = leaf.extensions().iter().find(|it| it.extn_id == NETSCAPE_TYPE) {
        let types = asn1::decode::<BitString>(found.extn_value.as_bytes());
        if !types.is_ok_and(|types| types.bits().nth(bit) == Some(true)) {
            return Err(format!("lacks {name} in its nsCertType"));
        }
    }
    Ok(())
}

/// Java ignores the path length of a trusted authority. It counts here, since it is what keeps the
/// holder of a leaf that is marked as an authority from signing any name.
fn check_issuer(
    issuer: &Certificate,
    is_anchor: bool,
    intermediates_below: &[&Certificate],
) -> Checked<()> {
    let limits: BasicConstraints = issuer.extension()?.unwrap_or_default();
    // A trusted root of version 1 has no extensions.
    if !limits.is_authority && !is_anchor {
        return Err("may not sign certificates: it lacks CA:TRUE".into());
    }
    // An authority that signs a new key of its own adds no level (RFC 5280, section 6.1.4).
    let levels = intermediates_below.iter().filter(|it| it.subject != it.issuer).count();
    if limits.path_length.is_some_and(|limit| levels > limit as usize) {
        return Err("has more authorities below it than its path length allows".into());
    }
    if issuer.extension::<KeyUsage>()?.is_some_and(|usage| !usage.key_cert_sign()) {
        return Err("lacks keyCertSign in its key usage".into());
    }
    Ok(())
}

/// Identifiers that cannot be read are ignored, as in Java. They only help to find an issuer.
fn check_identifiers(issued: &Certificate, issuer: &Certificate) -> Checked<()> {
    let Ok(Some(wanted)) = issued.extension::<AuthorityKeyIdentifier>() else { return Ok(()) };
    let has_other_key = match (wanted.key_identifier, issuer.extension()) {
        (Some(wanted), Ok(Some(SubjectKeyIdentifier(found)))) => wanted != found,
        _ => false,
    };
    let serial = issuer.fields().serial_number().as_bytes();
    let has_other_serial = issuer.fields().version() == Version::V3
        && wanted.authority_cert_serial_number.is_some_and(|wanted| wanted.as_bytes() != serial);
    if has_other_key || has_other_serial {
        return Err(
            "names another certificate of its issuer in its authority key identifier".into()
        );
    }
    Ok(())
}

fn check_form(certificate: &Certificate) -> Checked<()> {
    let (fields, extensions) = (certificate.fields(), certificate.extensions());
    if fields.version() != Version::V3 && fields.extensions().is_some() {
        return Err("has extensions, but is not of version 3".into());
    }
    let mut seen = HashSet::new();
    for extension in extensions {
        let id = extension.extn_id;
        if !seen.insert(id) {
            return Err(format!("has the extension {id} twice"));
        }
        if extension.critical && !UNDERSTOOD.contains(&id) {
            return Err(format!("has a critical extension that Paddock does not know ({id})"));
        }
    }
    let has_critical_names =
        extensions.iter().any(|it| it.extn_id == SubjectAltName::OID && it.critical);
    if fields.issuer().is_empty() || fields.subject().is_empty() && !has_critical_names {
        return Err("has an empty subject or issuer".into());
    }
    Ok(())
}

/// Policies are not tracked, so the two cases in which they can fail a path in Java are refused.
fn check_policies(certificate: &Certificate) -> Checked<()> {
    let limits = certificate.extension::<PolicyConstraints>()?;
    let mappings = certificate.extension::<PolicyMappings>()?.map(|it| it.0).unwrap_or_default();
    if limits.is_some_and(|limits| limits.require_explicit_policy.is_some())
        || mappings
            .iter()
            .any(|it| [it.issuer_domain_policy, it.subject_domain_policy].contains(&ANY_POLICY))
    {
        return Err("makes demands on certificate policies, which Paddock cannot check".into());
    }
    Ok(())
}
