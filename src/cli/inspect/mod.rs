//! `paddock inspect`: a data directory, offline.
//!
//! Only `repair --apply` writes to the directory. Nothing else creates so much as a folder in it.

mod du;
mod export;
mod flags;
mod json;
mod log;
mod output;
mod progress;
mod repair;
mod source;
mod text;
mod transaction;
mod tree;
mod verify;
mod walk;

use super::Exit;
use output::Output;

const BRIEF: &str = "\
Usage: paddock inspect COMMAND [DIR] [OPTIONS]

Reads a data directory of Paddock or ZooKeeper, with no server running.

Commands:
    verify    check every file, and say whether the server would start
    log       print transactions
    tree      print or export the tree, at any zxid that the files cover
    du        show the largest subtrees
    repair    make a damaged directory start again, saying what is lost

`paddock inspect COMMAND --help` gives each one's options.";

pub(super) fn run(args: &[String]) -> Result<(), Exit> {
    let Some((name, args)) = args.split_first() else {
        return Err(Exit::Usage("inspect needs a command: verify, log, tree, du or repair".into()));
    };
    let (command, brief, options): (Command, _, _) = match name.as_str() {
        "verify" => (verify::run, verify::BRIEF, getopts::Options::new()),
        "log" => (log::run, log::BRIEF, log::options()),
        "tree" => (tree::run, tree::BRIEF, tree::options()),
        "du" => (du::run, du::BRIEF, du::options()),
        "repair" => (repair::run, repair::BRIEF, repair::options()),
        "-h" | "--help" | "help" => return Err(Exit::Answer(BRIEF.into())),
        _ => return Err(Exit::Usage(format!("{name:?} is not verify, log, tree, du or repair"))),
    };
    let matches = super::parse_flags(flags::with_common(options), args, brief)?;
    let mut out = Output::new(matches.opt_present("json"))?;
    let outcome = command(&matches, &mut out);
    out.finish().and(outcome)
}

type Command = fn(&getopts::Matches, &mut Output) -> Result<(), Exit>;
