//! The AdminServer's commands: their names, who may run each, and the form of an answer.

mod ensemble;
mod listings;
mod server;

use std::fmt::Write;

use serde_json::{Value, json};

use self::Access::{Members, SuperUser, Word};
use super::{Backend, Caller};
use crate::admin::NOT_SERVING;
use crate::config::Config;
use crate::http::{Request, Response};
use crate::status::Mode;
use crate::zookeeper::status::Status;

/// What a command is given.
struct Call<'a> {
    request: &'a Request<'a>,
    caller: &'a Caller<'a>,
    backend: &'a Backend,
    status: Status,
}

/// The fields of the answer, as an object.
type Fields = Result<Value, Response>;

#[derive(Clone, Copy)]
enum Access {
    /// It tells of health, or gives figures.
    Anyone,
    /// It shows what this four-letter word does.
    Word(&'static str),
    /// It shows the members' addresses.
    Members,
    /// It lists paths or sessions whatever their ACLs say, or changes something.
    SuperUser,
}

struct Command {
    /// The first is the one that answers carry.
    names: &'static [&'static str],
    access: Access,
    needs_quorum: bool,
    run: fn(&Call) -> Fields,
}

/// A command that anyone may run, on a server that is serving.
const fn command(names: &'static [&'static str], run: fn(&Call) -> Fields) -> Command {
    Command { names, access: Access::Anyone, needs_quorum: true, run }
}

impl Command {
    const fn needs(self, access: Access) -> Self {
        Self { access, ..self }
    }

    const fn even_without_quorum(self) -> Self {
        Self { needs_quorum: false, ..self }
    }
}

const COMMANDS: &[Command] = &[
    command(&["configuration", "conf", "config"], server::configuration).needs(Word("conf")),
    command(&["connection_stat_reset", "crst"], server::reset_connections).needs(SuperUser),
    command(&["connections", "cons"], listings::connections).needs(SuperUser),
    command(&["dirs"], server::directories),
    command(&["dump"], listings::dump).needs(SuperUser),
    command(&["environment", "env", "envi"], server::environment)
        .needs(Word("envi"))
        .even_without_quorum(),
    command(&["get_trace_mask", "gtmk"], server::trace_mask).even_without_quorum(),
    command(&["hash"], |_| Ok(json!({ "digests": [] }))),
    command(&["initial_configuration", "icfg"], server::initial_configuration).needs(Word("conf")),
    command(&["is_read_only", "isro"], |call| Ok(json!({ "read_only": call.is_read_only() }))),
    command(&["last_snapshot", "lsnp"], server::last_snapshot),
    command(&["leader", "lead"], ensemble::leader),
    command(&["monitor", "mntr"], server::monitor),
    // Nothing is counted for observers, so there is nothing to reset.
    command(&["observer_connection_stat_reset", "orst"], |_| Ok(json!({}))).needs(SuperUser),
    command(&["observers", "obsr"], ensemble::observers).needs(Members),
    command(&["ruok"], |_| Ok(json!({}))),
    command(&["server_stats", "srvr"], server::summary),
    command(&["set_trace_mask", "stmk"], server::set_trace_mask)
        .needs(SuperUser)
        .even_without_quorum(),
    command(&["stat_reset", "srst"], server::reset_traffic).needs(SuperUser),
    command(&["stats", "stat"], listings::summary_with_clients),
    command(&["system_properties", "sysp"], server::system_properties)
        .needs(Word("envi"))
        .even_without_quorum(),
    command(&["voting_view"], ensemble::voting_view).needs(Members),
    command(&["watch_summary", "wchs"], listings::watch_summary),
    command(&["watches", "wchc"], listings::watches_by_session).needs(SuperUser),
    command(&["watches_by_path", "wchp"], listings::watches_by_path).needs(SuperUser),
    command(&["zabstate"], ensemble::state).even_without_quorum(),
];

impl Call<'_> {
    fn may_see_members(&self) -> Result<bool, Response> {
        Ok(self.caller.check_members(self.backend)?.is_ok())
    }

    fn is_read_only(&self) -> bool {
        self.status.mode == Some(Mode::ReadOnly)
    }
}

/// As in ZooKeeper, an unknown command and a server without a quorum get a 200 with an `error`.
pub fn respond(
    name: &str,
    request: &Request,
    caller: &Caller,
    backend: &Backend,
) -> Result<Response, Response> {
    let Some(command) = COMMANDS.iter().find(|command| command.names.contains(&name)) else {
        return Err(failure(200, name, &format!("Unknown command: {name}")));
    };
    let allowed = match command.access {
        Access::Anyone => Ok(()),
        Word(word) => caller.check_word(word),
        Members => caller.check_members(backend)?,
        SuperUser => caller.check_super_user(),
    };
    allowed.map_err(|why| failure(403, command.names[0], &why))?;
    // Health probes use it on a server that runs only Eureka, too.
    if name == "ruok" && !backend.config.zookeeper {
        return Ok(answer(200, name, json!({})));
    }
    let status = backend.status()?;
    if command.needs_quorum && status.mode.is_none() {
        return Err(failure(200, name, NOT_SERVING));
    }
    Ok(answer(200, command.names[0], (command.run)(&Call { request, caller, backend, status })?))
}

pub fn index(config: &Config) -> Response {
    let mut names: Vec<_> = COMMANDS.iter().map(|command| command.names[0]).collect();
    names.extend(["restore", "snapshot"]);
    names.sort_unstable();
    // The path was checked to hold nothing that HTML gives a meaning to.
    let link = |name| format!("<a href=\"{}/{name}\">{name}</a><br/>\n", config.admin.command_path);
    let page: String = names.into_iter().map(link).collect();
    Response::new(200, "text/html; charset=utf-8", page.into_bytes())
}

pub fn failure(status: u16, name: &str, error: &str) -> Response {
    answer(status, name, json!({ "error": error }))
}

pub fn answer(status: u16, name: &str, mut fields: Value) -> Response {
    fields["command"] = name.into();
    fields["error"] = fields["error"].take();
    let mut text = String::new();
    print(&fields, 0, &mut text);
    Response::new(status, "application/json", text.into_bytes())
        .with("X-Content-Type-Options", "nosniff")
}

/// Prints JSON in Jackson's layout, since probes grep for `"error" : null`.
fn print(value: &Value, depth: usize, out: &mut String) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, field)) in fields.iter().enumerate() {
                let (before, indent) = (if index == 0 { '{' } else { ',' }, "  ".repeat(depth + 1));
                _ = write!(out, "{before}\n{indent}{} : ", Value::from(key.as_str()));
                print(field, depth + 1, out);
            }
            _ = write!(out, "\n{}}}", "  ".repeat(depth));
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "[ " } else { ", " });
                print(item, depth, out);
            }
            out.push_str(" ]");
        }
        _ => _ = write!(out, "{value}"),
    }
}
