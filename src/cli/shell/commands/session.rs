//! Commands about the session, its watches and the shell itself.

use serde_json::json;

use super::{Command, Failure, one_of, path_or_root};
use crate::client::WatchKind;
use crate::client::op::{AddWatch, RemoveWatches, SyncPath};

pub const ADD_WATCH: Command = Command {
    name: "addWatch",
    arguments: "PATH",
    about: "Print every change to a subtree, or to one node.\n\
            As a single command, it runs until it is stopped. Changes made while the\n\
            connection is down are missed.",
    flags: &[("m", "MODE", "PERSISTENT_RECURSIVE, the default, or PERSISTENT for one node")],
    writes: false,
    run: |shell, flags| {
        let (path, watcher) = (&flags.free[0], &shell.session.watcher);
        let watch = match flags.opt_str("m").map(|mode| mode.to_ascii_uppercase()).as_deref() {
            None | Some("PERSISTENT_RECURSIVE") => AddWatch::recursive(path, watcher),
            Some("PERSISTENT") => AddWatch::persistent(path, watcher),
            Some(_) => {
                return Err(Failure::Usage("-m is PERSISTENT or PERSISTENT_RECURSIVE".into()));
            }
        };
        shell.events_due = usize::MAX;
        shell.session.run(watch)
    },
};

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
    run: |shell, flags| {
        let kind = match one_of(flags, &["c", "d", "p", "r", "a"])? {
            Some("c") => WatchKind::Children,
            Some("d") => WatchKind::Data,
            Some("p") => WatchKind::Persistent,
            Some("r") => WatchKind::Recursive,
            _ => WatchKind::Any,
        };
        shell.session.run(RemoveWatches::new(&flags.free[0], kind))
    },
};

pub const SYNC: Command = Command {
    name: "sync",
    arguments: "[PATH]",
    about: "Wait until the server has caught up with its ensemble.",
    flags: &[],
    writes: false,
    run: |shell, flags| shell.session.run(SyncPath::new(path_or_root(flags))),
};

pub const CONNECT: Command = Command {
    name: "connect",
    arguments: "[HOSTS]",
    about: "Open a new session in place of this one.\n\
            Watches, ephemeral nodes and addauth's identities do not carry over. The\n\
            credentials of --auth and SASL do, unless the hosts are others.",
    flags: &[],
    writes: false,
    run: |shell, flags| {
        let mut settings = shell.session.settings();
        if let Some(hosts) = flags.free.first().filter(|hosts| **hosts != settings.hosts) {
            settings.hosts = hosts.clone();
            settings.credentials.clear();
            settings.sasl = None;
        }
        shell.session.replace(settings)
    },
};

pub const HISTORY: Command = Command {
    name: "history",
    arguments: "",
    about: "List the lines typed at the prompt.\n\
            They are kept, without passwords, in $PADDOCK_HISTORY or ~/.paddock_history.",
    flags: &[],
    writes: false,
    run: |shell, _| {
        let lines = (1..).zip(&shell.history).map(|(number, line)| format!("{number:4}  {line}"));
        shell.out.list(lines, || json!({ "history": shell.history }));
        Ok(())
    },
};

pub const QUIT: Command = Command {
    name: "quit",
    arguments: "",
    about: "Close the session and leave.",
    flags: &[],
    writes: false,
    run: |shell, _| {
        shell.has_quit = true;
        Ok(())
    },
};
