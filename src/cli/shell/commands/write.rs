//! Commands that create, set and delete nodes.

use std::num::NonZeroUsize;
use std::time::Duration;

use getopts::Matches;

use super::data::{self, BASE64_FLAG, FILE_FLAG};
use super::read::{STAT_FLAG, print_stat_if_asked, stat_json};
use super::{Command, acl, one_of, value};
use crate::cli::Exit;
use crate::cli::shell::Shell;
use crate::cli::shell::walk::{Scope, Walk};
use crate::client::op::{Create, Created, Delete, SetData};
use crate::client::{self, ErrorCode};

const VERSION_FLAG: (&str, &str, &str) = ("v", "VERSION", "only if its dataVersion is this");

pub const CREATE: Command = Command {
    name: "create",
    arguments: "PATH [DATA] [ACL]",
    about: "Create a node, and print its path.\n\
            The ACL is written as for setAcl, and is world:anyone:cdrwa by default.",
    flags: &[
        ("s", "", "append a sequence number to the path"),
        ("e", "", "ephemeral: it goes when the shell ends"),
        ("c", "", "container: it goes after its last child"),
        ("t", "MS", "it goes once childless and unchanged for this long"),
        ("p", "", "create missing parents too"),
        BASE64_FLAG,
        FILE_FLAG,
    ],
    writes: true,
    run: create,
};

fn create(shell: &mut Shell, flags: &Matches) -> Result<(), Exit> {
    let mut create = Create::new(&flags.free[0]);
    create = match one_of(flags, &["e", "c", "t"])? {
        Some("e") => create.ephemeral(),
        Some("c") => create.container(),
        _ => value(flags, "t")?.map(Duration::from_millis).into_iter().fold(create, Create::ttl),
    };
    if flags.opt_present("s") {
        create = create.sequential();
    }
    let (data, rest) = data::take(flags, shell.source)?;
    let data = data.unwrap_or_default();
    let data_bytes = data.len();
    create = match rest {
        [] => create.data(data),
        [acl] => create.data(data).acl(&acl::parse(acl)?),
        _ => return Err(Exit::Usage("-f cannot go with DATA".into())),
    };
    let client = shell.session.client();
    let outcome = match flags.opt_present("p") {
        true => client.create_with_parents(create),
        false => shell.session.wait(client.submit(create))?,
    };
    let Created { path, stat } = outcome.map_err(|error| explain(error, data_bytes))?;
    shell.out.print(|| &path, || stat_json(&path, stat));
    Ok(())
}

pub const SET: Command = Command {
    name: "set",
    arguments: "PATH [DATA]",
    about: "Replace a node's data.",
    flags: &[STAT_FLAG, VERSION_FLAG, BASE64_FLAG, FILE_FLAG],
    writes: true,
    run: set,
};

fn set(shell: &mut Shell, flags: &Matches) -> Result<(), Exit> {
    let (path, version) = (&flags.free[0], value(flags, "v")?);
    let (Some(data), []) = data::take(flags, shell.source)? else {
        return Err(Exit::Usage("set needs either DATA or -f FILE".into()));
    };
    let data_bytes = data.len();
    let set = version.into_iter().fold(SetData::new(path, data), SetData::if_version);
    let outcome = shell.session.wait(shell.session.client().submit(set))?;
    let stat = outcome.map_err(|error| explain(error, data_bytes))?;
    if shell.out.is_json() {
        shell.out.json(&stat_json(path, stat));
    }
    print_stat_if_asked(&mut shell.out, flags, stat);
    Ok(())
}

/// A server answers a request that is too large by hanging up.
fn explain(error: client::Error, data_bytes: usize) -> Exit {
    match error.code() {
        ErrorCode::ConnectionLoss if data_bytes > 1_000_000 => Exit::Failed(format!(
            "{error}; {data_bytes} bytes may be more than the server's jute.maxbuffer allows"
        )),
        _ => error.into(),
    }
}

pub const DELETE: Command = Command {
    name: "delete",
    arguments: "PATH",
    about: "Delete a node that has no children.",
    flags: &[VERSION_FLAG],
    writes: true,
    run: |shell, flags| {
        let delete = Delete::new(&flags.free[0]);
        shell.session.run(value(flags, "v")?.into_iter().fold(delete, Delete::if_version))
    },
};

pub const DELETE_ALL: Command = Command {
    name: "deleteall",
    arguments: "PATH",
    about: "Delete a node and all below it.\nAfter a failure, part of the subtree may be gone.",
    flags: &[("b", "COUNT", "how many deletes to send at a time (1000)")],
    writes: true,
    run: delete_all,
};

/// Unlike the client's own, it goes in batches, so that Ctrl-C can stop it.
fn delete_all(shell: &mut Shell, flags: &Matches) -> Result<(), Exit> {
    let (top, batch_size) = (&flags.free[0], value(flags, "b")?.map_or(1000, NonZeroUsize::get));
    if top == "/" {
        return Err(Exit::Failed("the root cannot be deleted".into()));
    }
    let (session, client) = (&shell.session, shell.session.client());
    let (mut walk, mut paths) = (Walk::new(session, top, Scope::default()), Vec::new());
    // A node that cannot be listed may still be deleted, if it is childless.
    while let Some(node) = walk.next()? {
        paths.push(node.path);
    }
    paths.reverse();
    for batch in paths.chunks(batch_size) {
        let deletes: Vec<_> = batch.iter().map(|path| client.submit(Delete::new(path))).collect();
        for delete in deletes {
            match session.wait(delete)? {
                Err(error) if error.code() == ErrorCode::NoNode => {}
                outcome => outcome?,
            }
        }
    }
    Ok(())
}
