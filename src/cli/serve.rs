//! `paddock serve`.

use std::io::{self, Write};
use std::path::Path;
use std::{process, thread};

use getopts::{Matches, Options};
use log::{info, warn};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::{Exit, parse_flags};
use crate::config::{KEYS, Settings};
use crate::{Config, Server};

const BRIEF: &str = "\
Usage: paddock [serve] [OPTIONS]
       paddock shell [COMMAND]      browse and change the nodes of any server
       paddock inspect COMMAND      read or repair a data directory, offline
       paddock bench [OPTIONS]      load any ZooKeeper server

Runs a ZooKeeper server until SIGTERM or Ctrl-C. Once serving, it prints
`zookeeper listening on ADDRESS:PORT`. It logs to standard error; RUST_LOG
sets the level. A flag beats -D, which beats the config file. Each flag's
name in a zoo.cfg is in brackets.";

pub(super) fn run(args: &[String]) -> Result<(), Exit> {
    let matches = parse_flags(options(), args, BRIEF)?;
    if matches.opt_present("version") {
        return Err(Exit::Answer(format!("paddock {}", env!("CARGO_PKG_VERSION"))));
    }
    let config = config(&matches)?;
    // The JVM does the same, so deployments count on the hard limit.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!("cannot raise the limit on open files: {error}");
    }
    // Catching SIGXFSZ turns a limit on file size into an ordinary write error.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ])?;
    let server = Server::start(config)?;
    let stopper = server.stopper();
    thread::Builder::new().name("paddock-signals".into()).spawn(move || {
        let mut requests = signals.forever().filter(|&signal| signal != SIGXFSZ);
        requests.next();
        info!("stopping");
        stopper.stop();
        requests.next();
        warn!("asked again, so not waiting for the disk");
        process::exit(1);
    })?;
    // Nobody may be listening, and that is no reason to stop.
    _ = writeln!(io::stdout(), "zookeeper listening on {}", server.address());
    Ok(server.wait()?)
}

fn options() -> Options {
    let mut options = Options::new();
    options.optopt("", "config", "read settings from a zoo.cfg", "FILE");
    options.optflag("", "in-memory", "keep nothing on disk");
    options.optmulti("D", "", "set a zoo.cfg key or a ZooKeeper system property", "KEY=VALUE");
    for key in KEYS {
        let help = format!("{} [{}]", key.help, key.name);
        match key.hint {
            Some(hint) => options.optopt("", key.flag, &help, hint),
            None => options.optflag("", key.flag, &help),
        };
    }
    options.optflag("V", "version", "print the version");
    options
}

fn config(matches: &Matches) -> Result<Config, Exit> {
    if let Some(word) = matches.free.first() {
        return Err(Exit::Usage(format!("{word:?} is neither a command nor a flag")));
    }
    let mut settings = match matches.opt_str("config") {
        Some(path) => Settings::from_zoo_cfg(Path::new(&path))?,
        None => Settings::default(),
    };
    matches.opt_strs("D").iter().for_each(|definition| settings.define(definition));
    for key in KEYS {
        if let Some(value) = matches.opt_default(key.flag, "true") {
            settings.set(key.name, &value, format!("--{}", key.flag));
        }
    }
    settings.in_memory = matches.opt_present("in-memory");
    if settings.in_memory && ["data-dir", "data-log-dir"].iter().any(|f| matches.opt_present(f)) {
        return Err(Exit::Usage("--in-memory cannot go with a data directory".into()));
    }
    Ok(settings.into_config()?)
}
