//! `paddock serve`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::{env, process, thread};

use getopts::{Matches, Options};
use log::{info, warn};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::{Exit, flag_value, http_flags, parse_flags};
use crate::config::{ENSEMBLE_KEYS, KEY_GROUPS, Key, Settings, is_eureka_key, is_secret};
use crate::membership::MemberId;
use crate::{Config, Error, Server};

const BRIEF: &str = "\
Usage: paddock [serve] [OPTIONS]
       paddock shell [COMMAND]      browse and change the nodes of any server
       paddock inspect COMMAND      read or repair a data directory, offline
       paddock bench [OPTIONS]      load any ZooKeeper or Eureka server

Runs a ZooKeeper and Eureka server until SIGTERM or Ctrl-C. Once serving, it
prints `zookeeper listening on ADDRESS:PORT`, `http listening on ADDRESS:PORT`
and `dashboard at LINK`, whose key opens the tree. It logs to standard error;
RUST_LOG sets the level. A flag beats -D, which beats the config files, which
for ZooKeeper beat the -D in variables such as $JVMFLAGS and
$JAVA_TOOL_OPTIONS. Each flag's name in a file is in brackets.";

pub(super) fn run(args: &[String]) -> Result<(), Exit> {
    #[cfg(target_env = "gnu")]
    super::allocator::use_one_arena();
    let matches = parse_flags(options(), args, BRIEF)?;
    if matches.opt_present("version") {
        return Err(Exit::Answer(format!("paddock {}", env!("CARGO_PKG_VERSION"))));
    }
    let config = config(&matches)?;
    if matches.opt_present("check") {
        config.check_stores()?;
        let ports = ("portsRequire".into(), config.port_requirements());
        let lines = config.effective_settings().into_iter().chain([ports]);
        return Err(Exit::Answer(lines.map(|(key, value)| key + "=" + &value + "\n").collect()));
    }
    // The JVM does the same, so deployments count on the hard limit.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!("cannot raise the limit on open files: {error}");
    }
    // Catching SIGXFSZ turns a limit on file size into an ordinary write error.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ])?;
    let server = start(config)?;
    info!("the ports require: {}", server.config().port_requirements());
    #[cfg(target_env = "gnu")]
    spawn("paddock-trim", super::allocator::trim_for_ever)?;
    let stopper = server.stopper();
    spawn("paddock-signals", move || {
        let mut requests = signals.forever().filter(|&signal| signal != SIGXFSZ);
        requests.next();
        info!("stopping");
        stopper.stop();
        requests.next();
        warn!("asked again, so not waiting for the disk");
        process::exit(1);
    })?;
    // Nobody may be listening, and that is no reason to stop.
    _ = io::stdout().write_all(announcement(&server).as_bytes());
    Ok(server.wait()?)
}

/// The lines for standard output, in one piece so that a script that sees the first sees them all.
fn announcement(server: &Server) -> String {
    let (config, mut lines) = (server.config(), Vec::new());
    if config.zookeeper && config.tls.has_plain_port() {
        lines.push(format!("zookeeper listening on {}\n", server.address()));
    }
    lines.extend(server.secure_address().map(|it| format!("zookeeper-tls listening on {it}\n")));
    #[cfg(feature = "eureka")]
    lines.extend(server.http_address().map(|it| format!("http listening on {it}\n")));
    #[cfg(feature = "admin")]
    lines.extend(server.dashboard_link().map(|link| format!("dashboard at {link}\n")));
    lines.concat()
}

/// Runs one of the program's own threads. If it panics, the process ends, as for the server's.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let work =
        move || panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| process::exit(1));
    thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// Starts the server, or says which flag moves the address that it cannot have.
fn start(config: Config) -> Result<Server, Exit> {
    let zookeeper = config.zookeeper.then_some(config.address);
    #[cfg(feature = "eureka")]
    let http = config.eureka.as_ref().map(|eureka| eureka.address);
    #[cfg(not(feature = "eureka"))]
    let http = None;
    let secure = config.tls.address();
    let is_member = config.ensemble.is_some();
    Server::start(config).map_err(|error| {
        let Error::Listen { address, cause } = &error else { return error.into() };
        let is_for_clients = zookeeper == Some(*address);
        let is_for_peers = is_member && http != Some(*address);
        let remedy = match cause.kind() {
            ErrorKind::AddrNotAvailable if secure == Some(*address) => "--secure-bind moves it",
            _ if secure == Some(*address) => "--secure-port moves it",
            ErrorKind::AddrNotAvailable if is_for_clients => "--bind moves it",
            _ if is_for_clients => "--port moves it",
            ErrorKind::AddrNotAvailable if is_for_peers => {
                "this member's host is not this machine, so check its id, or if the address is \
                 forwarded here, use --peer-bind-all"
            }
            _ if is_for_peers => "it is the peer port, which --member or the server.N line gives",
            ErrorKind::AddrNotAvailable => "--http-bind moves it",
            _ if zookeeper.is_none() => "--http-port moves it",
            _ => "--http-port moves it, and --no-http does without it",
        };
        Exit::Failed(format!("{error}; {remedy}"))
    })
}

fn options() -> Options {
    let mut options = Options::new();
    options.optopt("", "config", "read settings from a zoo.cfg", "FILE");
    options.optflag("", "check", "print the settings in force, without secrets, and stop");
    options.optflag("", "in-memory", "keep nothing on disk");
    options.optmulti("D", "", "set a key of ZooKeeper, Eureka or Spring", "KEY=VALUE");
    http_flags::declare(&mut options);
    KEY_GROUPS.iter().for_each(|keys| declare(&mut options, keys));
    options.optopt("", "id", "which member this is (default: myid in the data directory)", "N");
    let member = "a member of the ensemble and its port for peers, or a whole line as in a \
                  zoo.cfg; repeatable [server.N]";
    options.optmulti("", "member", member, "N=HOST:PORT");
    declare(&mut options, ENSEMBLE_KEYS);
    options.optflag("V", "version", "print the version");
    options
}

fn declare<T>(options: &mut Options, keys: &[Key<T>]) {
    for key in keys {
        let help = format!("{} [{}]", key.help, key.name);
        match key.hint {
            Some(hint) => options.optopt("", key.flag, &help, hint),
            None => options.optflag("", key.flag, &help),
        };
    }
}

fn config(matches: &Matches) -> Result<Config, Exit> {
    if let Some(word) = matches.free.first() {
        // It may be the rest of a password that has a space in it.
        let mut keys = KEY_GROUPS.iter().copied().flatten();
        let has_secret = keys.any(|key| is_secret(key.name) && matches.opt_present(key.flag));
        let word = if has_secret || matches.opt_present("D") {
            "a word".into()
        } else {
            format!("{word:?}")
        };
        return Err(Exit::Usage(format!("{word} is neither a command nor a flag")));
    }
    let asks_for_http = http_flags::is_asked_for(matches)?;
    let mut settings = match matches.opt_str("config") {
        Some(path) => Settings::from_zoo_cfg(Path::new(&path))?,
        None => Settings::default(),
    };
    // A password that is not UTF-8 must be refused, not passed over.
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    let variables: Vec<_> =
        env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect();
    // With Eureka alone, there is no port for ZooKeeper's properties to protect.
    let serves_zookeeper = !matches.opt_present("no-zookeeper");
    if serves_zookeeper {
        settings.define_from_variables(&variables)?;
    }
    for definition in matches.opt_strs("D").iter().filter(|text| !is_eureka_key(text)) {
        settings.define(definition);
    }
    KEY_GROUPS.iter().for_each(|keys| set_keys(&mut settings, matches, keys));
    set_keys(&mut settings, matches, ENSEMBLE_KEYS);
    set_members(&mut settings, matches)?;
    http_flags::close_admin_ports(matches, &mut settings);
    settings.id = flag_value(matches, "id")?;
    settings.without_zookeeper = !serves_zookeeper;
    settings.in_memory = matches.opt_present("in-memory");
    if settings.in_memory && ["data-dir", "data-log-dir"].iter().any(|f| matches.opt_present(f)) {
        return Err(Exit::Usage("--in-memory cannot go with a data directory".into()));
    }
    if let Some(path) = matches.opt_str("config").filter(|_| serves_zookeeper) {
        settings.check_scripts(Path::new(&path), &variables)?;
    }
    let config = settings.into_config()?;
    if asks_for_http || http_flags::is_default(matches, &config) {
        return http_flags::apply(matches, variables, config);
    }
    Ok(config)
}

fn set_keys<T>(settings: &mut Settings, matches: &Matches, keys: &[Key<T>]) {
    for key in keys {
        if let Some(value) = matches.opt_default(key.flag, "true") {
            settings.set(key.name, &value, format!("--{}", key.flag));
        }
    }
}

fn set_members(settings: &mut Settings, matches: &Matches) -> Result<(), Exit> {
    let mut ids = BTreeSet::new();
    for text in matches.opt_strs("member") {
        let mistake = |why: &str| Exit::Usage(format!("--member {text:?}: {why}"));
        let (id, line) = text.split_once('=').ok_or_else(|| mistake("expected N=HOST:PORT"))?;
        let id = id.strip_prefix("server.").unwrap_or(id).parse::<MemberId>();
        let id = id.map_err(|why| mistake(&why))?;
        if line.contains('=') {
            return Err(mistake("each member takes a --member of its own"));
        }
        if !ids.insert(id) {
            return Err(mistake(&format!("there is already a --member {id}")));
        }
        settings.set_member(id, line);
    }
    Ok(())
}
