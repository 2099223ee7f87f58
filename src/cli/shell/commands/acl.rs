//! Commands about who may do what.

use getopts::Matches;
use serde_json::{Value, json};

use super::read::{STAT_FLAG, print_stat_if_asked, stat_json};
use super::{Command, value};
use crate::cli::shell::Shell;
use crate::cli::shell::walk::{Scope, Walk};
use crate::cli::text::Escaped;
use crate::cli::{Exit, json};
use crate::client::op::{AddAuth, GetAcl, Identity, SetAcl, WhoAmI};
use crate::client::{Acl, ErrorCode};

pub fn parse(text: &str) -> Result<Vec<Acl>, Exit> {
    let entries = text.split(',').map(str::parse::<Acl>);
    entries.collect::<Result<_, _>>().map_err(|error| Exit::Usage(error.to_string()))
}

pub const GET_ACL: Command = Command {
    name: "getAcl",
    arguments: "PATH",
    about: "Print a node's ACL, one entry a line.",
    flags: &[STAT_FLAG],
    writes: false,
    run: get_acl,
};

fn get_acl(shell: &mut Shell, flags: &Matches) -> Result<(), Exit> {
    let path = &flags.free[0];
    let (acl, stat) = shell.session.run(GetAcl::new(path))?;
    shell.out.list(acl.iter().map(|entry| Escaped(entry.to_string())), || {
        let acl: Value = acl.iter().map(entry_json).collect();
        json::merge(stat_json(path, stat), json!({ "acl": acl }))
    });
    print_stat_if_asked(&mut shell.out, flags, stat);
    Ok(())
}

fn entry_json(Acl { scheme, id, perms }: &Acl) -> Value {
    json!({ "scheme": scheme, "id": id, "perms": perms.to_string() })
}

pub const SET_ACL: Command = Command {
    name: "setAcl",
    arguments: "PATH ACL",
    about: "Replace a node's ACL.\n\
            An ACL is SCHEME:ID:PERMS[,...], such as world:anyone:r,ip:10.0.0.0/8:rw.\n\
            PERMS are create, delete, read, write and admin, by their first letters.\n\
            auth::cdrwa stands for the identities that addauth has proved.",
    flags: &[
        STAT_FLAG,
        ("v", "VERSION", "only if its aclVersion is this"),
        ("R", "", "set it on the whole subtree"),
    ],
    writes: true,
    run: set_acl,
};

fn set_acl(shell: &mut Shell, flags: &Matches) -> Result<(), Exit> {
    let (top, acl, version) = (&flags.free[0], parse(&flags.free[1])?, value(flags, "v")?);
    let set = |path: &str| version.into_iter().fold(SetAcl::new(path, &acl), SetAcl::if_version);
    let session = &shell.session;
    let mut walk = flags.opt_present("R").then(|| Walk::new(session, top, Scope::default()));
    // A node is listed before it is set, since the new ACL may forbid that.
    walk.as_mut().map(Walk::next).transpose()?;
    let stat = session.run(set(top))?;
    if let Some(mut walk) = walk {
        while let Some(node) = walk.next()? {
            match session.wait(session.client().submit(set(&node.path)))? {
                Err(error) if error.code() == ErrorCode::NoNode => {}
                outcome => _ = outcome?,
            }
        }
        walk.finish()?;
    }
    if shell.out.is_json() {
        shell.out.json(&stat_json(top, stat));
    }
    print_stat_if_asked(&mut shell.out, flags, stat);
    Ok(())
}

pub const ADD_AUTH: Command = Command {
    name: "addauth",
    arguments: "SCHEME SECRET",
    about: "Prove an identity, as in `addauth digest ann:secret`.\n\
            It lasts as long as the session. For a single command, use --auth.",
    flags: &[],
    writes: false,
    run: |shell, flags| shell.session.run(AddAuth::new(&flags.free[0], flags.free[1].as_str())),
};

pub const WHO_AM_I: Command = Command {
    name: "whoami",
    arguments: "",
    about: "List this session's identities.",
    flags: &[],
    writes: false,
    run: |shell, _| {
        let identities = shell.session.run(WhoAmI)?;
        let text = |Identity { scheme, user }: &_| Escaped(format!("{scheme}:{user}"));
        let json = |Identity { scheme, user }: &_| json!({ "scheme": scheme, "user": user });
        let all_json = || json!({ "identities": identities.iter().map(json).collect::<Value>() });
        shell.out.list(identities.iter().map(text), all_json);
        Ok(())
    },
};
