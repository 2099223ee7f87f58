//! Commands for ACLs and authentication.

use serde_json::{Value, json};

use super::read::{STAT_FLAG, print_stat_if_asked, print_written, stat_json};
use super::{Command, Failure, Result, number, with};
use crate::cli::json;
use crate::cli::shell::walk::{Scope, Walk};
use crate::cli::text::Escaped;
use crate::client::op::{AddAuth, GetAcl, Identity, SetAcl, WhoAmI};
use crate::client::{Acl, ErrorCode};

pub fn parse(text: &str) -> Result<Vec<Acl>, &'static str> {
    let entries = text.split(',').map(str::parse::<Acl>).collect::<Result<_, _>>();
    entries.map_err(|_| "an ACL is scheme:id:perms, such as world:anyone:cdrwa (see `help setAcl`)")
}

pub const GET_ACL: Command = Command {
    name: "getAcl",
    arguments: "PATH",
    about: "Print a node's ACL, one entry a line.",
    flags: &[STAT_FLAG],
    writes: false,
    run: |shell, flags| {
        let path = &flags.free[0];
        let (acl, stat) = shell.session.run(GetAcl::new(path))?;
        shell.out.list(acl.iter().map(|entry| Escaped(entry.to_string())), || {
            let acl: Value = acl.iter().map(entry_json).collect();
            json::merge(stat_json(path, stat), json!({ "acl": acl }))
        });
        print_stat_if_asked(&mut shell.out, flags, stat);
        Ok(())
    },
};

fn entry_json(Acl { scheme, id, perms }: &Acl) -> Value {
    json!({ "scheme": scheme, "id": id, "perms": perms.to_string() })
}

pub const SET_ACL: Command = Command {
    name: "setAcl",
    arguments: "PATH ACL",
    about: "Replace a node's ACL.\n\
            An ACL is SCHEME:ID:PERMS[,...], such as world:anyone:r,ip:10.0.0.0/8:rw.\n\
            PERMS are create, delete, read, write and admin, by their first letters.\n\
            The schemes are world, ip, digest (whose ID is USER:BASE64_OF_SHA1), sasl and x509.\n\
            auth::cdrwa stands for the identities that this session has logged in with.",
    flags: &[
        STAT_FLAG,
        ("v", "VERSION", "only if its aclVersion is this"),
        ("R", "", "set it on the whole subtree"),
    ],
    writes: true,
    run: |shell, flags| {
        let (top, version) = (&flags.free[0], number(flags, "v")?);
        let acl = parse(&flags.free[1]).map_err(|rule| Failure::Usage(rule.into()))?;
        let set = |path: &str| with(SetAcl::new(path, &acl), version, SetAcl::if_version);
        let session = &shell.session;
        let mut walk = flags.opt_present("R").then(|| Walk::new(session, top, Scope::default()));
        // A node is listed before it is set, since the new ACL may forbid that.
        if let Some(walk) = &mut walk {
            walk.next()?;
        }
        let stat = session.run(set(top))?;
        if let Some(mut walk) = walk {
            while let Some(node) = walk.next()? {
                match session.run(set(&node.path)) {
                    Err(failure) if failure.has_code(ErrorCode::NoNode) => {}
                    outcome => _ = outcome?,
                }
            }
            walk.finish()?;
        }
        print_written(&mut shell.out, flags, top, stat);
        Ok(())
    },
};

pub const ADD_AUTH: Command = Command {
    name: "addauth",
    arguments: "SCHEME SECRET",
    about: "Log in, as in `addauth digest ann:secret`.\n\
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
