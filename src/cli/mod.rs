//! The subcommands of the `paddock` program.

#[cfg(target_env = "gnu")]
mod allocator;
#[cfg(feature = "bench")]
mod bench;
mod http_flags;
#[cfg(feature = "inspect")]
mod inspect;
#[cfg(any(feature = "inspect", feature = "shell"))]
mod json;
mod serve;
#[cfg(feature = "shell")]
mod shell;
#[cfg(any(feature = "inspect", feature = "shell"))]
mod text;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::str::FromStr;
use std::time::SystemTime;

use getopts::{Fail, Matches, Options};

use crate::config::spelling;

/// Why a subcommand ended early.
enum Exit {
    /// Help or the version was asked for.
    Answer(String),
    /// The command line is wrong.
    Usage(String),
    /// The work itself failed.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Exit {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let args: Result<Vec<_>, _> = std::env::args_os().skip(1).map(OsString::into_string).collect();
    let outcome = args
        .map_err(|arg| Exit::Usage(format!("the argument {arg:?} is not UTF-8")))
        .and_then(|args| run(&args));
    // A closed pipe is no reason to panic on the way out.
    let (_, status) = match outcome {
        Ok(()) => (Ok(()), 0),
        Err(Exit::Answer(text)) => (writeln!(io::stdout(), "{}", text.trim_end()), 0),
        Err(Exit::Failed(why)) => (writeln!(io::stderr(), "paddock: {why}"), 1),
        Err(Exit::Usage(why)) => (writeln!(io::stderr(), "paddock: {why} (try --help)"), 2),
    };
    ExitCode::from(status)
}

fn run(args: &[String]) -> Result<(), Exit> {
    // The shell tells of its connection in its own words.
    let is_shell = args.first().is_some_and(|command| command == "shell");
    install_logger(if is_shell { "error" } else { "info" });
    match args.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        #[cfg(feature = "bench")]
        Some(("bench", rest)) => bench::run(rest),
        #[cfg(not(feature = "bench"))]
        Some(("bench", _)) => Err(Exit::Failed("this build lacks the bench feature".into())),
        #[cfg(feature = "inspect")]
        Some(("inspect", rest)) => inspect::run(rest),
        #[cfg(not(feature = "inspect"))]
        Some(("inspect", _)) => Err(Exit::Failed("this build lacks the inspect feature".into())),
        Some(("serve", rest)) => serve::run(rest),
        #[cfg(feature = "shell")]
        Some(("shell", rest)) => shell::run(rest),
        #[cfg(not(feature = "shell"))]
        Some(("shell", _)) => Err(Exit::Failed("this build lacks the shell feature".into())),
        _ => serve::run(args),
    }
}

/// Parses a subcommand's flags, and answers `--help` with `brief` followed by all of them.
fn parse_flags(mut options: Options, args: &[String], brief: &str) -> Result<Matches, Exit> {
    options.optflag("h", "help", "print this help");
    let matches = options.parse(args).map_err(|error| match &error {
        Fail::UnrecognizedOption(name) => {
            let help = options.usage("");
            let flags = help.split_whitespace().filter(|word| word.starts_with("--"));
            Exit::Usage(format!("{error}{}", did_you_mean(&format!("--{name}"), flags)))
        }
        _ => Exit::Usage(error.to_string()),
    })?;
    if matches.opt_present("help") {
        return Err(Exit::Answer(options.usage(brief)));
    }
    Ok(matches)
}

/// An ending for the message about an unknown word: `; did you mean NAME?` if one of `names` is
/// near to `typed`, and otherwise nothing.
fn did_you_mean<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    spelling::nearest(typed, names)
        .map_or_else(String::new, |name| format!("; did you mean {name}?"))
}

/// The value of `--name`, if it was given.
fn flag_value<T: FromStr<Err: Display>>(matches: &Matches, name: &str) -> Result<Option<T>, Exit> {
    matches.opt_get(name).map_err(|error| {
        let value = matches.opt_str(name).unwrap_or_default();
        Exit::Usage(format!("--{name} {value:?}: {error}"))
    })
}

fn install_logger(default_level: &str) {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(default_level))
        // Its trace shows the bytes of each request, credentials and all.
        .filter_module("ureq_proto", log::LevelFilter::Off)
        // It is asked for by a setting of its own.
        .filter_module("audit", log::LevelFilter::Info)
        .format(|out, record| {
            let time = humantime::format_rfc3339_millis(SystemTime::now());
            writeln!(out, "{time} {:5} {}", record.level(), record.args())
        })
        .init();
}
