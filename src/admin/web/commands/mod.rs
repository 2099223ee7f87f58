//! The AdminServer's commands: their names, who may run each, and the form of an answer.

mod ensemble;
mod listings;
mod server;

use std::fmt::Write;

use serde_json::{Value, json};

use super::{Backend, Caller};
use crate::admin::{Mode, NOT_SERVING, Status};
use crate::config::Config;
use crate::http::{Request, Response};

/// What a command is given.
struct Call<'a> {
    request: &'a Request<'a>,
    backend: &'a Backend,
    status: Status,
}

/// The fields of the answer, as an object.
type Fields = Result<Value, Response>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Anyone,
    /// It lists paths or sessions, or changes something.
    Privileged,
}

struct Command {
    /// The first is the one that answers carry.
    names: &'static [&'static str],
    access: Access,
    needs_service: bool,
    run: fn(&Call) -> Fields,
}

const fn open(names: &'static [&'static str], run: fn(&Call) -> Fields) -> Command {
    Command { names, access: Access::Anyone, needs_service: true, run }
}

impl Command {
    const fn privileged(self) -> Self {
        Self { access: Access::Privileged, ..self }
    }

    const fn even_without_quorum(self) -> Self {
        Self { needs_service: false, ..self }
    }
}

const COMMANDS: &[Command] = &[
    open(&["configuration", "conf", "config"], server::configuration),
    open(&["connection_stat_reset", "crst"], server::reset_connections).privileged(),
    open(&["connections", "cons"], listings::connections).privileged(),
    open(&["dirs"], server::directories),
    open(&["dump"], listings::dump).privileged(),
    open(&["environment", "env", "envi"], server::environment).even_without_quorum(),
    open(&["get_trace_mask", "gtmk"], server::trace_mask).even_without_quorum(),
    open(&["hash"], |_| Ok(json!({ "digests": [] }))),
    open(&["initial_configuration", "icfg"], server::initial_configuration),
    open(&["is_read_only", "isro"], |call| Ok(json!({ "read_only": call.is_read_only() }))),
    open(&["last_snapshot", "lsnp"], server::last_snapshot),
    open(&["leader", "lead"], ensemble::leader),
    open(&["monitor", "mntr"], server::monitor),
    // Nothing is counted for observers, so there is nothing to reset.
    open(&["observer_connection_stat_reset", "orst"], |_| Ok(json!({}))).privileged(),
    open(&["observers", "obsr"], ensemble::observers),
    open(&["ruok"], |_| Ok(json!({}))),
    open(&["server_stats", "srvr"], server::summary),
    open(&["set_trace_mask", "stmk"], server::set_trace_mask).privileged().even_without_quorum(),
    open(&["stat_reset", "srst"], server::reset_traffic).privileged(),
    open(&["stats", "stat"], listings::summary_with_clients),
    open(&["system_properties", "sysp"], server::system_properties).even_without_quorum(),
    open(&["voting_view"], ensemble::voting_view),
    open(&["watch_summary", "wchs"], listings::watch_summary),
    open(&["watches", "wchc"], listings::watches_by_session).privileged(),
    open(&["watches_by_path", "wchp"], listings::watches_by_path).privileged(),
    open(&["zabstate"], ensemble::state).even_without_quorum(),
];

impl Call<'_> {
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
    if command.access == Access::Privileged {
        caller.require_privilege()?;
    }
    let status = backend.status()?;
    if command.needs_service && status.mode.is_none() {
        return Err(failure(200, name, NOT_SERVING));
    }
    Ok(answer(200, command.names[0], (command.run)(&Call { request, backend, status })?))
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

/// In Jackson's layout, since probes grep for `"error" : null`.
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
