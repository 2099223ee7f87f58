//! The table of commands. Parsing, help and completion all come from it.

mod acl;
mod browse;
mod config;
mod data;
mod quota;
mod read;
mod session;
mod watch;
mod write;

use std::fmt::{Display, Write};
use std::str::FromStr;

use getopts::{Matches, Options};

use super::Shell;
use crate::cli::text::Escaped;
use crate::cli::{Exit, parse_flags};
pub use data::MAX_INPUT_BYTES;

const COMMANDS: &[Command] = &[
    browse::LS,
    browse::TREE,
    browse::FIND,
    read::GET,
    read::STAT,
    write::CREATE,
    write::SET,
    write::DELETE,
    write::DELETE_ALL,
    acl::GET_ACL,
    acl::SET_ACL,
    acl::ADD_AUTH,
    acl::WHO_AM_I,
    watch::ADD_WATCH,
    watch::REMOVE_WATCHES,
    read::GET_EPHEMERALS,
    read::GET_ALL_CHILDREN_NUMBER,
    quota::SET_QUOTA,
    quota::LIST_QUOTA,
    quota::DEL_QUOTA,
    config::CONFIG,
    config::RECONFIG,
    session::SYNC,
    session::CONNECT,
    session::HISTORY,
    session::QUIT,
];

struct Command {
    name: &'static str,
    /// A word for each, in brackets if it may be left out.
    arguments: &'static str,
    /// The first line is the summary.
    about: &'static str,
    /// The name, the name of the value if there is one, and the help. A flag whose value ends in
    /// `...` may be repeated.
    flags: &'static [(&'static str, &'static str, &'static str)],
    writes: bool,
    run: fn(&mut Shell, &Matches) -> Result<(), Exit>,
}

impl Command {
    fn named(name: &str) -> Result<&'static Self, Exit> {
        let name = if name == "exit" { "quit" } else { name };
        let command = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name));
        command.ok_or_else(|| Exit::Usage(format!("there is no command {name:?}")))
    }

    fn usage(&self) -> String {
        let flags = self.flags.iter().map(|(name, value, _)| match *value {
            "" => format!(" [-{name}]"),
            value => format!(" [-{name} {value}]"),
        });
        format!("{}{} {}", self.name, flags.collect::<String>(), self.arguments).trim_end().into()
    }

    fn options(&self) -> Options {
        let mut options = Options::new();
        // As in zkCli, a whole word follows a single dash.
        options.long_only(self.flags.iter().any(|(name, ..)| name.len() > 1));
        for &(name, value, help) in self.flags {
            let (short, long) = if name.len() == 1 { (name, "") } else { ("", name) };
            match value {
                "" => options.optflag(short, long, help),
                _ if value.ends_with("...") => options.optmulti(short, long, help, value),
                _ => options.optopt(short, long, help, value),
            };
        }
        options
    }

    fn parse(&'static self, args: &[String]) -> Result<Invocation, Exit> {
        let usage = self.usage();
        let mistake = |why: &str| Exit::Usage(format!("{why}; usage: {usage}"));
        let brief = format!("Usage: {usage}\n\n{}", self.about);
        let flags = parse_flags(self.options(), args, &brief).map_err(|exit| match exit {
            Exit::Usage(why) => mistake(&Escaped(why).to_string()),
            exit => exit,
        })?;
        match self.arguments.split_whitespace().nth(flags.free.len()) {
            Some(name) if !name.starts_with('[') => Err(mistake(&format!("{name} is missing"))),
            _ if flags.free.len() > self.arguments.split_whitespace().count() => {
                Err(mistake("too many arguments"))
            }
            _ => Ok(Invocation { command: self, flags }),
        }
    }
}

/// A command with the arguments that it requires, so it may index them.
pub struct Invocation {
    command: &'static Command,
    flags: Matches,
}

impl Invocation {
    /// `None` for no words. Help comes as [`Exit::Answer`].
    pub fn parse(words: &[String]) -> Result<Option<Self>, Exit> {
        match words {
            [] => Ok(None),
            [help, topic, ..] if help == "help" && topic != "help" => {
                Command::named(topic)?.parse(&["--help".into()]).map(Some)
            }
            [help, ..] if help == "help" => Err(Exit::Answer(summary())),
            [name, args @ ..] => Command::named(name)?.parse(args).map(Some),
        }
    }

    pub fn run(&self, shell: &mut Shell) -> Result<(), Exit> {
        let Command { name, writes, run, .. } = self.command;
        if *writes && shell.session.settings().is_read_only {
            return Err(Exit::Failed(format!("{name} is a write, which --read-only forbids")));
        }
        run(shell, &self.flags)
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|command| command.name).chain(["help"])
}

pub fn takes_no_arguments(name: &str) -> bool {
    Command::named(name).is_ok_and(|command| command.arguments.is_empty())
}

pub fn summary() -> String {
    let mut text = String::from("Commands:\n");
    for Command { name, about, .. } in COMMANDS {
        _ = writeln!(text, "    {name:22}{}", about.lines().next().unwrap_or_default());
    }
    text + "\n`help COMMAND` gives each one's arguments and flags. Quote a word that has\n\
            spaces, and put `--` before one that starts with a dash."
}

/// The value of `-name`, if it was given.
fn value<T: FromStr<Err: Display>>(flags: &Matches, name: &str) -> Result<Option<T>, Exit> {
    flags.opt_get(name).map_err(|error| {
        Exit::Usage(format!("-{name} {:?}: {error}", flags.opt_str(name).unwrap_or_default()))
    })
}

/// Which of some flags that exclude one another was given.
fn one_of(flags: &Matches, names: &[&'static str]) -> Result<Option<&'static str>, Exit> {
    let mut given = names.iter().copied().filter(|name| flags.opt_present(name));
    match (given.next(), given.next()) {
        (Some(one), Some(other)) => Err(Exit::Usage(format!("-{one} cannot go with -{other}"))),
        (only, _) => Ok(only),
    }
}

fn path_or_root(flags: &Matches) -> &str {
    flags.free.first().map_or("/", String::as_str)
}
