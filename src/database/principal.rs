//! The forms of the names in `sasl` and `x509` ACL entries.

/// The attribute names that Java's `X500Principal` knows. Others are written as numbers.
const KEYWORDS: &str = "CN C L S ST O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME INITIALS \
                        GENERATION EMAIL EMAILADDRESS UID SERIALNUMBER";

/// Any name without an `@`, or else `service[/host]@REALM`.
pub fn is_sasl_name(name: &str) -> bool {
    name.split_once('@')
        .is_none_or(|(user, realm)| user.matches('/').count() <= 1 && !realm.contains(['/', '@']))
}

/// Whether `name` is a list of `attribute=value`, as a certificate's subject is written.
pub fn is_distinguished_name(name: &str) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let parts = name.split(|character| {
        let separates = !is_quoted && !is_escaped && matches!(character, ',' | ';' | '+');
        is_quoted ^= !is_escaped && character == '"';
        is_escaped = !is_escaped && character == '\\';
        separates
    });
    let mut attributes = parts.map(|part| part.split_once('=').map(|(name, _)| name.trim()));
    let are_known = attributes.all(|attribute| attribute.is_some_and(is_attribute));
    name.is_empty() || are_known && !is_quoted && !is_escaped
}

fn is_attribute(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let arcs = name.strip_prefix("OID.").unwrap_or(&name);
    let is_number = |arc: &str| !arc.is_empty() && arc.bytes().all(|byte| byte.is_ascii_digit());
    KEYWORDS.split(' ').any(|keyword| keyword == name)
        || arcs.contains('.') && arcs.split('.').all(is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sasl_names_are_simple_or_principals() {
        assert!(["ann", "a/b/c", "ann@REALM", "zk/host@REALM"].into_iter().all(is_sasl_name));
        assert!(!["a@b@c", "a/b/c@d", "a@b/c"].into_iter().any(is_sasl_name));
    }

    #[test]
    fn subjects_are_lists_of_known_attributes() {
        let good = ["CN=ann", r"cn=a\,b, O=c+OU=d", r#"O="a,b""#, "1.2.840.113549.1.9.1=#1600", ""];
        assert!(good.into_iter().all(is_distinguished_name));
        let bad = ["ann", "CN=a,b", "CN=a,", "NAME=a", "CN=\"a", r"CN=a\", "1=a"];
        assert!(!bad.into_iter().any(is_distinguished_name));
    }
}
