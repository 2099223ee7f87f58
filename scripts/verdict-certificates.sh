#!/usr/bin/env bash
# Makes the chains in tests/certificates/verdicts again: one for each row of verdicts.txt. Needs
# OpenSSL 3.0 or 3.1, since later ones make no certificate of version 1.
set -euo pipefail

out=$(cd "$(dirname "$0")/../tests/certificates" && pwd)/verdicts
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$out"
mkdir "$out"
cd "$work"
touch issued
printf '%s\n' '[ca]' default_ca=own '[own]' database=issued new_certs_dir=. rand_serial=yes \
    unique_subject=no default_md=sha256 policy=policy default_startdate=20200101000000Z \
    default_enddate=21200101000000Z '[policy]' >ca.cnf

CA=basicConstraints=critical,CA:true
LOCAL=subjectAltName=DNS:localhost

new_key() {
    local name=$1 algorithm=$2
    shift 2
    openssl genpkey -quiet -algorithm "$algorithm" -out "$name.key" "${@/#/-pkeyopt=}"
}

# sign NAME ISSUER [EXTENSION...] writes NAME.crt, and NAME.pem with the intermediates above it.
# $subject replaces /CN=NAME, and $flags go to `openssl ca`. NAME.key is made if it is missing.
sign() {
    local name=$1 issuer=$2 options
    shift 2
    read -ra options <<<"${flags:-}"
    [ -f "$name.key" ] || new_key "$name" EC group:P-256
    if [ "$name" = "$issuer" ]; then options+=(-selfsign); else options+=(-cert "$issuer.crt"); fi
    if [ $# -gt 0 ]; then
        printf '%s\n' "$@" '[acme]' O=Acme >extensions
        options+=(-extfile extensions)
    fi
    openssl req -new -key "$name.key" -subj "${subject:-/CN=$name}" -out request
    openssl ca -batch -notext -preserveDN -config ca.cnf -keyfile "$issuer.key" -in request \
        -out "$name.crt" "${options[@]}" 2>log || { cat log >&2 && exit 1; }
    cp "$name.crt" "$name.pem"
    if [ "$name" != "$issuer" ]; then cat "$issuer.pem" >>"$name.pem"; fi
}

# trusted NAME [EXTENSION...] signs itself, and goes in the trust store.
trusted() {
    sign "$1" "$@"
    cat "$1.crt" >>"$out/trusted.crt"
    : >"$1.pem"
}

# row NAME ISSUER [EXTENSION...] is for localhost, and has leaf.key unless it has its own.
row() {
    [ -f "$1.key" ] || cp leaf.key "$1.key"
    subject=${subject:-/CN=localhost} sign "$@"
    cp "$1.pem" "$out"
}

# The space keeps an authority's common name from being taken for a host.
intermediate() {
    subject=${subject:-/CN=the $1} sign "$@"
}

# under NAME [EXTENSION...] is a plain row below an intermediate that has the extensions.
under() {
    local name=$1
    shift
    intermediate "$name-ca" root "$@"
    subject='' flags='' row "$name" "$name-ca" "$LOCAL"
}

new_key leaf EC group:P-256
trusted root "$CA"
intermediate middle root "$CA" keyUsage=critical,keyCertSign

# The leaf.
row plain root "$LOCAL"
row strict middle "$LOCAL" keyUsage=critical,digitalSignature basicConstraints=critical,CA:false \
    extendedKeyUsage=critical,clientAuth,serverAuth
row version-1 root
row version-1-below-middle middle
# What `openssl req -x509 -CA` adds.
row marked-as-authority root "$LOCAL" "$CA" authorityKeyIdentifier=keyid:always,issuer
row marked-below-middle middle "$LOCAL" "$CA" authorityKeyIdentifier=keyid:always,issuer
row no-digital-signature root "$LOCAL" keyUsage=keyAgreement
row damaged-key-usage root "$LOCAL" keyUsage=critical,DER:0500
row client-only root "$LOCAL" extendedKeyUsage=clientAuth
row server-only root "$LOCAL" extendedKeyUsage=serverAuth
row any-usage root "$LOCAL" extendedKeyUsage=anyExtendedKeyUsage
row netscape-client root "$LOCAL" nsCertType=client
row netscape-server root "$LOCAL" nsCertType=server
row unknown-extension root "$LOCAL" 1.2.3.4=DER:0500
row unknown-critical root "$LOCAL" 1.2.3.4=critical,DER:0500
row critical-revocation-list root "$LOCAL" crlDistributionPoints=critical,URI:http://localhost/
row huge-identifier root "$LOCAL" 2.25.18446744073709551616=DER:0500
row default-spelled-out root "$LOCAL" basicConstraints=DER:3003010100
subject=/ row no-subject root "$LOCAL"
subject=/ row no-subject-critical-names root subjectAltName=critical,DNS:localhost
flags='-enddate 20210101000000Z' row expired root "$LOCAL"
flags='-startdate 21190101000000Z' row not-yet-valid root "$LOCAL"
row other-host root subjectAltName=DNS:elsewhere.test

# Authorities.
under no-key-cert-sign "$CA" keyUsage=digitalSignature,cRLSign
under no-authority basicConstraints=CA:false
under version-1-authority
flags='-enddate 20210101000000Z' under expired-authority "$CA"
under server-only-authority "$CA" extendedKeyUsage=serverAuth
under critical-authority "$CA" 1.2.3.4=critical,DER:0500
under explicit-policy "$CA" policyConstraints=requireExplicitPolicy:0
under any-policy-mapped "$CA" certificatePolicies=1.2.3.4 policyMappings=2.5.29.32.0:1.2.3.4
under path-length-0 "$CA,pathlen:0"
under path-length-1000 "$CA,pathlen:1000"
intermediate too-deep path-length-0-ca "$CA"
row path-too-long too-deep "$LOCAL"
subject='/CN=the path-length-0-ca' sign new-key path-length-0-ca "$CA"
row authority-with-new-key new-key "$LOCAL"
intermediate lower middle "$CA"
row out-of-order lower "$LOCAL"
cat out-of-order.crt root.crt middle.crt lower.crt >"$out/out-of-order.pem"
row intermediate-missing middle "$LOCAL"
cp intermediate-missing.crt "$out/intermediate-missing.pem"
cp middle.key stale.key
subject='/CN=the middle' flags='-enddate 20210101000000Z' sign stale root "$CA"
row renewed-authority middle "$LOCAL"
cat renewed-authority.crt stale.crt middle.crt >"$out/renewed-authority.pem"
subject=/CN=root sign false-root false-root "$CA"
row same-name-other-key false-root "$LOCAL"
row other-key-identifier root "$LOCAL" authorityKeyIdentifier=DER:3003800107
row other-issuer-serial root "$LOCAL" authorityKeyIdentifier=DER:3003820107

# The trust store.
trusted old-root
row version-1-root old-root "$LOCAL"
trusted signing-root "$CA" keyUsage=digitalSignature
row root-without-key-cert-sign signing-root "$LOCAL"
flags='-enddate 20210101000000Z' trusted expired-root "$CA"
row root-expired expired-root "$LOCAL"
trusted short-root "$CA,pathlen:0"
row marked-below-short-root short-root "$LOCAL" "$CA"
intermediate marked short-root "$CA"
row root-forbids-intermediate marked "$LOCAL"
trusted pinned "$LOCAL" keyUsage=keyAgreement extendedKeyUsage=codeSigning
row signed-by-pinned pinned "$LOCAL"
flags='-enddate 20210101000000Z' trusted pinned-expired "$LOCAL"
cp pinned.crt "$out/pinned.pem"
cp pinned-expired.crt "$out/pinned-expired.pem"

# Name constraints.
LIMIT=nameConstraints=critical
under name-permitted "$CA" "$LIMIT,permitted;DNS:LocalHost"
under name-not-permitted "$CA" "$LIMIT,permitted;DNS:host"
under name-excluded "$CA" "$LIMIT,excluded;DNS:localhost"
row subdomain-permitted name-permitted-ca "$LOCAL,DNS:a.localhost"
row common-name-permitted name-permitted-ca
row common-name-not-permitted name-not-permitted-ca basicConstraints=CA:false
row common-name-excluded name-excluded-ca basicConstraints=CA:false
row common-name-beside-address name-not-permitted-ca subjectAltName=IP:127.0.0.1
subject='/CN=Ann Lee' row person name-not-permitted-ca basicConstraints=CA:false
intermediate secret root "$CA" "$LIMIT,excluded;DNS:secret.a.test"
row wildcard-over-excluded secret "$LOCAL,DNS:*.a.test"
intermediate network root "$CA" "$LIMIT,permitted;IP:10.0.0.0/255.0.0.0"
row address-permitted network "$LOCAL,IP:10.1.2.3"
row address-not-permitted network "$LOCAL,IP:11.1.2.3"
row address-of-version-6 network "$LOCAL,IP:::1"
subject=/CN=127.0.0.1 row address-as-common-name network "$LOCAL"
intermediate mail root "$CA" "$LIMIT,permitted;email:a.test"
row email-permitted mail "$LOCAL,email:ann@a.test"
subject=/CN=localhost/emailAddress=ann@b.test row email-in-subject mail basicConstraints=CA:false
intermediate acme root "$CA" "$LIMIT,permitted;dirName:acme"
subject=/O=Acme/CN=localhost row subject-permitted acme "$LOCAL"
subject=/O=Other/CN=localhost row subject-not-permitted acme "$LOCAL"
intermediate not-acme root "$CA" "$LIMIT,excluded;dirName:acme"
subject=/O=ACME/CN=localhost row subject-excluded not-acme "$LOCAL"
intermediate web root "$CA" "$LIMIT,permitted;URI:a.test"
row uri-permitted web "$LOCAL,URI:spiffe://a.test/ann"
intermediate inner name-not-permitted-ca "$CA"
row constrained-from-above inner "$LOCAL"
intermediate long-list root "$CA" "$LIMIT$(printf ',permitted;DNS:localhost%.0s' {1..700})"
row long-constraints long-list "$LOCAL"
row long-constraints-and-names long-list "$LOCAL$(printf ',DNS:localhost%.0s' {1..700})"
trusted narrow-root "$CA" "$LIMIT,permitted;DNS:test,permitted;IP:10.0.0.0/255.0.0.0"
row root-forbids-name narrow-root "$LOCAL"
row root-forbids-common-name narrow-root basicConstraints=CA:false
subject=/CN=127.0.0.1 row root-forbids-address narrow-root basicConstraints=CA:false

# Algorithms.
key_row() {
    new_key "$@"
    row "$1" root "$LOCAL"
}
key_row p-384-key EC group:P-384
key_row p-521-key EC group:P-521
key_row ed25519-key ED25519
key_row ed448-key ED448
key_row rsa-key RSA
key_row rsa-1024-key RSA rsa_keygen_bits:1024
key_row rsa-512-key RSA rsa_keygen_bits:512
key_row rsa-pss-key RSA-PSS
flags='-md sha384' row ecdsa-sha-384 root "$LOCAL"
flags='-md sha512' row ecdsa-sha-512 root "$LOCAL"
flags='-md sha1' row ecdsa-sha-1 root "$LOCAL"
new_key p-521-authority-ca EC group:P-521
under p-521-authority "$CA"
new_key ed25519-authority-ca ED25519
under ed25519-authority "$CA"
new_key rsa-root RSA
flags='-md sha1' trusted rsa-root "$CA"
flags='-md sha512' row rsa-sha-512 rsa-root "$LOCAL"
flags='-md md5' row rsa-md5 rsa-root "$LOCAL"
PSS='-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen'
flags="$PSS:digest" row pss rsa-root "$LOCAL"
flags="$PSS:max" row pss-longest-salt rsa-root "$LOCAL"
new_key pss-root RSA-PSS rsa_pss_keygen_md:sha256 rsa_pss_keygen_mgf1_md:sha256 \
    rsa_pss_keygen_saltlen:32
trusted pss-root "$CA"
row pss-authority pss-root "$LOCAL"

cp leaf.key p-521-key.key rsa-pss-key.key "$out"
