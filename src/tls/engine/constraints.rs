//! An authority's name constraints (RFC 5280, section 4.2.1.10).

use std::net::IpAddr;

use der::asn1::Ia5String;
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;

use super::certificate::{self, Certificate};
use super::{Checked, subject};

/// Holds the names in `issued` to the constraints of an authority above it. The error completes a
/// sentence whose subject is `issued`.
pub fn check(
    constraints: &NameConstraints,
    issued: &Certificate,
    includes_common_name: bool,
) -> Checked<()> {
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    if permitted.iter().chain(excluded).any(|tree| tree.minimum != 0 || tree.maximum.is_some()) {
        return Err("is under name constraints with distances, which Paddock cannot check".into());
    }
    for name in names(issued, includes_common_name)? {
        let of_its_kind = |tree: &&GeneralSubtree| is_same_kind(&tree.base, &name);
        let mut is_allowed = !permitted.iter().any(|tree| of_its_kind(&tree));
        for tree in permitted.iter().filter(of_its_kind) {
            is_allowed |= contains(&tree.base, &name)?;
        }
        for tree in excluded.iter().filter(of_its_kind) {
            is_allowed &= !overlaps(&tree.base, &name)?;
        }
        if !is_allowed {
            return Err(format!(
                "names {:?}, which is outside the name constraints of an authority",
                text(&name)
            ));
        }
    }
    Ok(())
}

/// As in Java, parts of the subject count where there is no alternative name of their kind.
fn names(issued: &Certificate, includes_common_name: bool) -> Checked<Vec<GeneralName>> {
    let ascii = |text: &str| Ia5String::new(text).map_err(|_| "has a damaged subject");
    let subject = issued.fields().subject();
    let mut names = issued.alternative_names()?;
    if names.is_empty() {
        for address in subject::email_addresses(subject) {
            names.push(GeneralName::Rfc822Name(ascii(&address)?));
        }
    }
    if includes_common_name && let Some(host) = issued.common_name_as_host() {
        let name = match host.parse::<IpAddr>() {
            Ok(address) => address.into(),
            Err(_) => GeneralName::DnsName(ascii(&host)?),
        };
        if !names.iter().any(|other| is_same_kind(other, &name)) {
            names.push(name);
        }
    }
    if !subject.is_empty() {
        names.push(GeneralName::DirectoryName(subject.clone()));
    }
    Ok(names)
}

fn is_same_kind(one: &GeneralName, other: &GeneralName) -> bool {
    std::mem::discriminant(one) == std::mem::discriminant(other)
}

/// Whether all that `name` stands for lies within `base`.
fn contains(base: &GeneralName, name: &GeneralName) -> Checked<bool> {
    use GeneralName::{DirectoryName, DnsName, IpAddress, Rfc822Name};
    Ok(match (base, name) {
        (DnsName(base), DnsName(name)) => is_in_domain(name.as_str(), base.as_str()),
        (Rfc822Name(base), Rfc822Name(name)) => {
            let (base, name) = (base.as_str(), name.as_str());
            let host = name.rsplit('@').next().unwrap_or(name);
            name.eq_ignore_ascii_case(base)
                || host.eq_ignore_ascii_case(base)
                || base.starts_with('.') && is_in_domain(host, base)
        }
        (IpAddress(base), IpAddress(address)) => {
            let (base, address) = (base.as_bytes(), address.as_bytes());
            if ![8, 32].contains(&base.len()) {
                return Err("is under a damaged constraint on addresses".into());
            }
            let (network, mask) = base.split_at(base.len() / 2);
            network.len() == address.len()
                && (0..mask.len()).all(|at| (network[at] ^ address[at]) & mask[at] == 0)
        }
        (DirectoryName(base), DirectoryName(name)) => {
            base.iter_rdn().eq(name.iter_rdn().take(base.len()))
        }
        _ => return Err(unsupported("a URI or another rare kind of name")),
    })
}

/// Whether anything that `name` stands for lies within `base`.
fn overlaps(base: &GeneralName, name: &GeneralName) -> Checked<bool> {
    match (base, name) {
        (GeneralName::DnsName(base), GeneralName::DnsName(name)) => {
            let (base, name) = (base.as_str(), name.as_str());
            let wildcard_matches = match (name.strip_prefix("*."), base.split_once('.')) {
                (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
                _ => false,
            };
            Ok(base.is_empty() || wildcard_matches || is_in_domain(name, base))
        }
        // Names are compared byte by byte, so another spelling would escape an exclusion.
        (GeneralName::DirectoryName(_), _) => Err(unsupported("excluded subjects")),
        _ => contains(base, name),
    }
}

/// A `domain` that starts with a dot holds only the names below it.
fn is_in_domain(name: &str, domain: &str) -> bool {
    let start = name.len().saturating_sub(domain.len());
    name.split_at_checked(start).is_some_and(|(rest, end)| {
        end.eq_ignore_ascii_case(domain)
            && (rest.is_empty() || rest.ends_with('.') != domain.starts_with('.'))
    })
}

fn unsupported(what: &str) -> String {
    format!("is under name constraints on {what}, which Paddock cannot check")
}

fn text(name: &GeneralName) -> String {
    match name {
        GeneralName::DnsName(text) | GeneralName::Rfc822Name(text) => text.to_string(),
        GeneralName::IpAddress(bytes) => {
            certificate::address(bytes.as_bytes()).map(|it| it.to_string()).unwrap_or_default()
        }
        GeneralName::DirectoryName(name) => name.to_string(),
        _ => String::new(),
    }
}
