//! Commands about the session and the shell itself.

use serde_json::json;

use super::{Command, path_or_root};
use crate::client::op;

pub const SYNC: Command = Command {
    name: "sync",
    arguments: "[PATH]",
    about: "Wait until the server has caught up with its ensemble.",
    flags: &[],
    writes: false,
    run: |shell, flags| shell.session.run(op::SyncPath::new(path_or_root(flags))),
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
