//! The shell's flags for TLS.

use std::env;

use getopts::{Matches, Options};

use crate::tls::{Settings, Store};

const FILE_FLAGS: [(&str, &str); 4] = [
    ("tls-trust-store", "whom to trust, PEM or PKCS#12 (the system's authorities)"),
    ("tls-trust-store-password-file", "holds its password ($PADDOCK_TRUST_STORE_PASSWORD)"),
    ("tls-key-store", "the key and certificate to show, PEM or PKCS#12"),
    ("tls-key-store-password-file", "holds its password ($PADDOCK_KEY_STORE_PASSWORD)"),
];

const ANY_HOST: &str = "tls-any-host";

pub fn declare(options: &mut Options) {
    options.optflag("", "tls", "connect with TLS, as each --tls-* flag does too");
    for (name, help) in FILE_FLAGS {
        options.optopt("", name, help, "FILE");
    }
    options.optflag("", ANY_HOST, "accept a trusted certificate that names another host");
}

pub fn settings(flags: &Matches) -> Option<Settings> {
    let store = |flag: &str, variable| Store {
        path: flags.opt_str(flag).map(Into::into),
        password: env::var(variable).ok(),
        password_path: flags.opt_str(&format!("{flag}-password-file")).map(Into::into),
        ..Store::default()
    };
    let mut names = FILE_FLAGS.iter().map(|(name, _)| *name).chain(["tls", ANY_HOST]);
    names.any(|name| flags.opt_present(name)).then(|| Settings {
        key_store: store("tls-key-store", "PADDOCK_KEY_STORE_PASSWORD"),
        trust_store: store("tls-trust-store", "PADDOCK_TRUST_STORE_PASSWORD"),
        verify_host_names: !flags.opt_present(ANY_HOST),
        ..Settings::default()
    })
}
