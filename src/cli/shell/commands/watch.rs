//! Commands that set persistent watches, and remove watches of any kind.

use getopts::Matches;

use super::{Command, Failure, Result, Shell, one_of};
use crate::client::WatchKind;
use crate::client::op::{AddWatch, RemoveWatches};

pub const ADD_WATCH: Command = Command {
    name: "addWatch",
    arguments: "PATH",
    about: "Print every change to a subtree, or to one node.\n\
            As a single command, it runs until it is stopped. Changes made while the\n\
            connection is down are missed.",
    flags: &[("m", "MODE", "PERSISTENT_RECURSIVE, the default, or PERSISTENT for one node")],
    writes: false,
    run: add_watch,
};

fn add_watch(shell: &mut Shell, flags: &Matches) -> Result {
    let (path, watcher) = (&flags.free[0], shell.session.watcher());
    let watch = match flags.opt_str("m").map(|mode| mode.to_ascii_uppercase()).as_deref() {
        None | Some("PERSISTENT_RECURSIVE") => AddWatch::recursive(path, watcher),
        Some("PERSISTENT") => AddWatch::persistent(path, watcher),
        Some(_) => return Err(Failure::Usage("-m is PERSISTENT or PERSISTENT_RECURSIVE".into())),
    };
    shell.events_due = usize::MAX;
    shell.session.run(watch)
}

pub const REMOVE_WATCHES: Command = Command {
    name: "removewatches",
    arguments: "PATH",
    about: "Remove this session's watches from a path.",
    flags: &[
        ("c", "", "only those of ls -w"),
        ("d", "", "only those of get -w and stat -w"),
        ("p", "", "only a persistent one"),
        ("r", "", "only a recursive one"),
        ("a", "", "all of them, which is the default"),
        ("l", "", "accepted for zkCli's sake: watches are removed even when offline"),
    ],
    writes: false,
    run: remove_watches,
};

fn remove_watches(shell: &mut Shell, flags: &Matches) -> Result {
    let kind = match one_of(flags, &["c", "d", "p", "r", "a"])? {
        Some("c") => WatchKind::Children,
        Some("d") => WatchKind::Data,
        Some("p") => WatchKind::Persistent,
        Some("r") => WatchKind::Recursive,
        _ => WatchKind::Any,
    };
    shell.session.run(RemoveWatches::new(&flags.free[0], kind))
}
