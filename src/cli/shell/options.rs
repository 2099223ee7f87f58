//! The shell's own options, which say where and how to connect.

use std::env;
use std::time::Duration;

use getopts::{Matches, Options, ParsingStyle};

use super::output::notice;
use crate::cli::{Exit, flag_value};
use crate::client::op::AddAuth;
use crate::client::{self, Builder, Client, Sasl};
use crate::tls::{self, Store};

const TLS_FILE_OPTIONS: [(&str, &str); 4] = [
    ("tls-trust-store", "whom to trust, PEM or PKCS#12 (the system's authorities)"),
    ("tls-trust-store-password-file", "holds its password ($PADDOCK_TRUST_STORE_PASSWORD)"),
    ("tls-key-store", "the key and certificate to show, PEM or PKCS#12"),
    ("tls-key-store-password-file", "holds its password ($PADDOCK_KEY_STORE_PASSWORD)"),
];

pub fn declare() -> Options {
    let mut options = Options::new();
    options
        .parsing_style(ParsingStyle::StopAtFirstFree)
        .optopt("", "server", "HOST[:PORT][,...][/CHROOT] (127.0.0.1:2181)", "HOSTS")
        .optmulti("", "auth", "such as digest:ann:secret ($PADDOCK_AUTH)", "SCHEME:SECRET")
        .optflag("", "json", "print each result as a line of JSON")
        .optflag("r", "read-only", "refuse writes, and accept a read-only server")
        .optopt("", "connect-timeout", "give up on connecting after this long (5s)", "TIME")
        .optopt("", "session-timeout", "the session timeout to ask for (30s)", "TIME")
        .optopt("", "jaas", "log in with SASL, as the user in this JAAS file", "FILE")
        .optopt("", "jaas-section", "the section of that file to read (Client)", "NAME")
        .optopt("", "sasl-user", "log in with SASL, as this user", "NAME")
        .optopt("", "sasl-password-file", "holds that user's password", "FILE")
        .optflag("", "sasl-optional", "continue unauthenticated if the server has no SASL")
        .optflag("", "tls", "connect with TLS, as each --tls-* flag does too")
        .optflag("", "tls-any-host", "accept a trusted certificate that names another host");
    for (name, help) in TLS_FILE_OPTIONS {
        options.optopt("", name, help, "FILE");
    }
    options
}

#[derive(Clone)]
pub struct Settings {
    pub hosts: String,
    pub credentials: Vec<AddAuth>,
    pub sasl: Option<Sasl>,
    pub is_read_only: bool,
    tls: Option<tls::Settings>,
    connect_timeout: Duration,
    session_timeout: Duration,
}

impl Settings {
    pub fn read(flags: &Matches) -> Result<Self, Exit> {
        let time = |name, default_s| -> Result<_, Exit> {
            let time = flag_value::<humantime::Duration>(flags, name)?;
            Ok(time.map_or(Duration::from_secs(default_s), Into::into))
        };
        Ok(Self {
            hosts: flags.opt_str("server").unwrap_or_else(|| "127.0.0.1:2181".into()),
            credentials: credentials(flags)?,
            sasl: sasl(flags)?,
            is_read_only: flags.opt_present("read-only"),
            tls: tls(flags),
            connect_timeout: time("connect-timeout", 5)?,
            session_timeout: time("session-timeout", 30)?,
        })
    }

    /// Opens a session. A failure is shown as soon as every host has been tried, but the attempts
    /// go on, since a script may have started its server only a moment ago.
    pub fn connect(&self) -> client::Result<Client> {
        let mut builder = Client::builder(&self.hosts)
            .allow_read_only(self.is_read_only)
            .connect_timeout(self.connect_timeout)
            .session_timeout(self.session_timeout);
        if let Some(tls) = &self.tls {
            builder = builder.tls(tls.clone());
        }
        if let Some(sasl) = &self.sasl {
            builder = builder.sasl(sasl.clone());
        }
        let limit = humantime::format_duration(self.connect_timeout);
        self.credentials.iter().cloned().fold(builder, Builder::auth).connect_reporting(|error| {
            notice(format_args!("paddock: {error}; trying for {limit} (--connect-timeout)"));
        })
    }
}

fn credentials(flags: &Matches) -> Result<Vec<AddAuth>, Exit> {
    let mut given = flags.opt_strs("auth");
    if given.is_empty() {
        given.extend(env::var("PADDOCK_AUTH").ok().filter(|text| !text.is_empty()));
    }
    let parsed = given
        .iter()
        .map(|text| text.split_once(':').map(|(scheme, secret)| AddAuth::new(scheme, secret)));
    let rule = "--auth and PADDOCK_AUTH take SCHEME:SECRET, as in digest:ann:secret";
    parsed.collect::<Option<_>>().ok_or_else(|| Exit::Usage(rule.into()))
}

fn sasl(flags: &Matches) -> Result<Option<Sasl>, Exit> {
    let is_optional = flags.opt_present("sasl-optional");
    let names = ["jaas", "jaas-section", "sasl-user", "sasl-password-file"];
    let sasl = match names.map(|name| flags.opt_str(name)) {
        [None, None, None, None] if !is_optional => return Ok(None),
        [Some(file), section, None, None] => {
            Sasl::from_jaas(file, section.as_deref().unwrap_or("Client"))?
        }
        [None, None, Some(user), Some(file)] => Sasl::from_password_file(&user, file)?,
        _ => {
            let why = "SASL takes either --jaas, or --sasl-user with --sasl-password-file";
            return Err(Exit::Usage(why.into()));
        }
    };
    Ok(Some(sasl.optional(is_optional)))
}

fn tls(flags: &Matches) -> Option<tls::Settings> {
    let store = |flag: &str, variable| Store {
        path: flags.opt_str(flag).map(Into::into),
        password: env::var(variable).ok(),
        password_path: flags.opt_str(&format!("{flag}-password-file")).map(Into::into),
        ..Store::default()
    };
    let mut names = TLS_FILE_OPTIONS.iter().map(|(name, _)| *name).chain(["tls", "tls-any-host"]);
    names.any(|name| flags.opt_present(name)).then(|| tls::Settings {
        key_store: store("tls-key-store", "PADDOCK_KEY_STORE_PASSWORD"),
        trust_store: store("tls-trust-store", "PADDOCK_TRUST_STORE_PASSWORD"),
        verify_host_names: !flags.opt_present("tls-any-host"),
        ..tls::Settings::default()
    })
}
