//! Commands that create, set and delete nodes.

use std::num::NonZeroUsize;
use std::time::Duration;

use getopts::Matches;

use super::data::{self, BASE64_FLAG, FILE_FLAG};
use super::read::{STAT_FLAG, print_written, stat_json};
use super::{Command, Failure, Flag, Result, Shell, acl, number, one_of, with};
use crate::cli::shell::walk::{Scope, Walk};
use crate::client::ErrorCode;
use crate::client::op::{Create, Created, Delete, SetData};

const VERSION_FLAG: Flag = ("v", "VERSION", "only if its dataVersion is this");

pub const CREATE: Command = Command {
    name: "create",
    arguments: "PATH [DATA] [ACL]",
    about: "Create a node, and print its path.\n\
            The ACL is written as for setAcl, and is world:anyone:cdrwa by default.",
    flags: &[
        ("s", "", "append a sequence number to the path"),
        ("e", "", "ephemeral: deleted when the shell ends"),
        ("c", "", "container: deleted after its last child"),
        ("t", "MS", "deleted once childless and unchanged for this long"),
        ("p", "", "create missing parents too"),
        BASE64_FLAG,
        FILE_FLAG,
    ],
    writes: true,
    run: create,
};

fn create(shell: &mut Shell, flags: &Matches) -> Result {
    let mut create = Create::new(&flags.free[0]);
    create = match one_of(flags, &["e", "c", "t"])? {
        Some("e") => create.ephemeral(),
        Some("c") => create.container(),
        _ => with(create, number(flags, "t")?.map(Duration::from_millis), Create::ttl),
    };
    if flags.opt_present("s") {
        create = create.sequential();
    }
    let (data, rest) = data::take(flags, shell.source)?;
    let data = data.unwrap_or_default();
    let data_bytes = data.len();
    create = match rest {
        [] => create.data(data),
        [acl] => create.data(data).acl(&acl::parse(acl).map_err(|rule| {
            Failure::Usage(format!(
                "the word after DATA is an ACL, so quote DATA that has spaces; {rule}"
            ))
        })?),
        _ => return Err(Failure::Usage("-f cannot go with DATA".into())),
    };
    let outcome = if flags.opt_present("p") {
        shell.session.client().create_with_parents(create).map_err(Failure::from)
    } else {
        shell.session.run(create)
    };
    let Created { path, stat } = outcome.map_err(|failure| blame_size(failure, data_bytes))?;
    shell.out.print(|| &path, || stat_json(&path, stat));
    Ok(())
}

pub const SET: Command = Command {
    name: "set",
    arguments: "PATH [DATA]",
    about: "Replace a node's data.",
    flags: &[STAT_FLAG, VERSION_FLAG, BASE64_FLAG, FILE_FLAG],
    writes: true,
    run: |shell, flags| {
        let (path, version) = (&flags.free[0], number(flags, "v")?);
        let (Some(data), []) = data::take(flags, shell.source)? else {
            return Err(Failure::Usage("set needs either DATA or -f FILE".into()));
        };
        let data_bytes = data.len();
        let outcome =
            shell.session.run(with(SetData::new(path, data), version, SetData::if_version));
        let stat = outcome.map_err(|failure| blame_size(failure, data_bytes))?;
        print_written(&mut shell.out, flags, path, stat);
        Ok(())
    },
};

/// A server closes the connection on a request that is too large, without saying why.
fn blame_size(failure: Failure, data_bytes: usize) -> Failure {
    if data_bytes <= 1_000_000 || !failure.has_code(ErrorCode::ConnectionLoss) {
        return failure;
    }
    Failure::Other(format!(
        "the connection was lost: {data_bytes} bytes may be more than the server's \
         --max-request-size (jute.maxbuffer) allows"
    ))
}

pub const DELETE: Command = Command {
    name: "delete",
    arguments: "PATH",
    about: "Delete a node that has no children.",
    flags: &[VERSION_FLAG],
    writes: true,
    run: |shell, flags| {
        let delete = Delete::new(&flags.free[0]);
        shell.session.run(with(delete, number(flags, "v")?, Delete::if_version))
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

/// Unlike `Client::delete_all`, this deletes in batches, so that Ctrl-C can stop it.
fn delete_all(shell: &mut Shell, flags: &Matches) -> Result {
    let (top, batch_size) = (&flags.free[0], number(flags, "b")?.map_or(1000, NonZeroUsize::get));
    if top == "/" {
        return Err(Failure::Other("the root cannot be deleted; name one of its children".into()));
    }
    let (session, client) = (&shell.session, shell.session.client());
    let (mut walk, mut paths) = (Walk::new(session, top, Scope::default()), Vec::new());
    while let Some(node) = walk.next()? {
        paths.push(node.path);
    }
    paths.reverse();
    for batch in paths.chunks(batch_size) {
        let deletes: Vec<_> = batch.iter().map(|path| client.submit(Delete::new(path))).collect();
        for (path, delete) in batch.iter().zip(deletes) {
            match session.wait(delete) {
                Err(failure) if failure.has_code(ErrorCode::NoNode) => {}
                // A node that may not be listed can still be deleted if it is childless. If it is
                // not, the denied listing is the cause.
                Err(failure) if failure.has_code(ErrorCode::NotEmpty) => {
                    let denied = walk.denied.into_iter().find(|error| error.path() == path);
                    return Err(denied.map_or(failure, Failure::Request));
                }
                outcome => outcome?,
            }
        }
    }
    Ok(())
}
