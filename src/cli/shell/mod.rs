//! `paddock shell`: zkCli's commands, at a prompt, on the command line or from a pipe.

mod commands;
mod completion;
mod ending;
mod events;
mod history;
mod output;
mod prompt;
mod sasl_flags;
mod script;
mod session;
mod tls_flags;
mod walk;
mod words;

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use getopts::{Matches, Options, ParsingStyle};

use super::{Exit, flag_value, parse_flags};
use crate::client::Watcher;
use crate::client::op::AddAuth;
use commands::Invocation;
use output::Output;
use session::{Session, Settings};

const BRIEF: &str = "\
Usage: paddock shell [OPTIONS] [COMMAND [ARGUMENTS]]

Browses and changes the nodes of a Paddock or ZooKeeper server. Runs one command,
or else those on standard input: at a prompt on a terminal, and otherwise one a
line until the first failure. A single command that sets a watch waits for its
events. OPTIONS go before the command. A TIME has a unit: 500ms, 10s, 2m.";

/// What commands work with.
struct Shell {
    session: Arc<Session>,
    out: Output,
    source: Source,
    /// How many events the latest watch is good for.
    events_due: usize,
    history: Vec<String>,
    has_quit: bool,
}

/// Where commands come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Arguments,
    Pipe,
    Prompt,
}

pub(super) fn run(args: &[String]) -> Result<(), Exit> {
    let flags = parse_flags(options(), args, &format!("{BRIEF}\n\n{}", commands::summary()))?;
    // Parsed first, so that help and most mistakes need no server.
    let invocation = Invocation::parse(&flags.free)?;
    let source = match invocation {
        Some(_) => Source::Arguments,
        None if io::stdin().is_terminal() => Source::Prompt,
        None => Source::Pipe,
    };
    let (watcher, events) = Watcher::channel();
    let session = Arc::new(Session::open(settings(&flags)?, watcher)?);
    let mut shell = Shell {
        session: session.clone(),
        out: Output::new(flags.opt_present("json")),
        source,
        events_due: 0,
        history: Vec::new(),
        has_quit: false,
    };
    ending::supervise(&session, source, move || match invocation {
        Some(invocation) => script::run_one(&mut shell, &invocation, events),
        None if source == Source::Prompt => prompt::run(&mut shell, events),
        None => script::run_piped(&mut shell, events),
    })
}

impl Shell {
    fn run_line(&mut self, line: &str) -> Result<(), Exit> {
        match words::split(line).and_then(|words| Invocation::parse(&words)) {
            Ok(Some(invocation)) => self.run(&invocation),
            Ok(None) => Ok(()),
            Err(Exit::Answer(help)) => {
                self.out.line(help.trim_end());
                self.out.flush()
            }
            Err(mistake) => Err(mistake),
        }
    }

    fn run(&mut self, invocation: &Invocation) -> Result<(), Exit> {
        let outcome = invocation.run(self);
        self.out.flush().and(outcome)
    }

    /// The watcher for a command's `-w`, if that was given.
    fn watcher_if_asked(&mut self, flags: &Matches) -> Option<Watcher> {
        self.events_due = flags.opt_present("w").into();
        flags.opt_present("w").then(|| self.session.watcher().clone())
    }
}

fn options() -> Options {
    let mut options = Options::new();
    options
        .parsing_style(ParsingStyle::StopAtFirstFree)
        .optopt("", "server", "HOST[:PORT][,...][/CHROOT] (127.0.0.1:2181)", "HOSTS")
        .optmulti("", "auth", "such as digest:ann:secret ($PADDOCK_AUTH)", "SCHEME:SECRET")
        .optflag("", "json", "print each result as a line of JSON")
        .optflag("r", "read-only", "refuse writes, and accept a read-only server")
        .optopt("", "connect-timeout", "give up on connecting after this long (5s)", "TIME")
        .optopt("", "session-timeout", "the session timeout to ask for (30s)", "TIME");
    sasl_flags::declare(&mut options);
    tls_flags::declare(&mut options);
    options
}

fn settings(flags: &Matches) -> Result<Settings, Exit> {
    let time = |name, default_s| -> Result<_, Exit> {
        let time = flag_value::<humantime::Duration>(flags, name)?;
        Ok(time.map_or(Duration::from_secs(default_s), Into::into))
    };
    let mut credentials = flags.opt_strs("auth");
    if credentials.is_empty() {
        credentials.extend(env::var("PADDOCK_AUTH").ok().filter(|text| !text.is_empty()));
    }
    let credentials = credentials.iter().map(|text| match text.split_once(':') {
        Some((scheme, secret)) => Ok(AddAuth::new(scheme, secret)),
        None => Err(Exit::Usage("credentials are SCHEME:SECRET, as in digest:ann:secret".into())),
    });
    Ok(Settings {
        hosts: flags.opt_str("server").unwrap_or_else(|| "127.0.0.1:2181".into()),
        credentials: credentials.collect::<Result<_, _>>()?,
        sasl: sasl_flags::read(flags)?,
        tls: tls_flags::settings(flags),
        is_read_only: flags.opt_present("read-only"),
        connect_timeout: time("connect-timeout", 5)?,
        session_timeout: time("session-timeout", 30)?,
    })
}
