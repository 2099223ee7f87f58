//! The page's questions about Eureka's registry.

use serde_json::{Value, json};

use super::{Answer, not_privileged, not_served, refusal, search_text};
use crate::admin::{Backend, Caller};
use crate::eureka::Status;
use crate::eureka::server::{Node, Search, Showing};
use crate::http::{Request, Response};

/// Eureka's own port tells anyone that it admits. The AdminServer's may be open more widely.
fn may_look(caller: &Caller) -> bool {
    caller.is_privileged || caller.is_on_http_port
}

/// Null without Eureka, and for a caller who may not look.
pub fn summary(caller: &Caller, backend: &Backend) -> Answer {
    if !may_look(caller) {
        return Ok(Value::Null);
    }
    Ok(json!(backend.with_eureka(Node::summary)?))
}

pub fn answer(name: &str, request: &Request, caller: &Caller, backend: &Backend) -> Answer {
    if !may_look(caller) {
        return Err(not_privileged());
    }
    match name {
        "eureka/changes" => backend.with_eureka(Node::recent_changes)?.ok_or_else(not_served),
        "eureka/instances" => {
            let search = search(request)?;
            backend.with_eureka(move |node| node.search(&search))?.ok_or_else(not_served)
        }
        "eureka/instance" => {
            let text = |name| request.parameter(name).unwrap_or_default().into_owned();
            let (app, id) = (text("app").to_uppercase(), text("id"));
            let found = backend.with_eureka(move |node| node.describe(&app, &id))?.flatten();
            found.ok_or_else(|| refusal(404, "missing", "there is no such instance"))
        }
        _ => Err(not_served()),
    }
}

fn search(request: &Request) -> Result<Search, Response> {
    let number = |name| match request.parameter(name) {
        Some(text) => text
            .parse()
            .map_err(|_| refusal(400, "request", &format!("{name} is not a whole number"))),
        None => Ok(0),
    };
    let showing = match request.parameter("show").as_deref() {
        None | Some("") => Showing::All,
        Some("overdue") => Showing::Overdue,
        Some(name) => Status::from_name(name)
            .map(Showing::Status)
            .ok_or_else(|| refusal(400, "request", "show must be a status, or overdue"))?,
    };
    Ok(Search {
        text: search_text(request, "search")?,
        showing,
        app: request.parameter("app").filter(|app| !app.is_empty()).map(|app| app.to_uppercase()),
        page: number("page")?,
        app_page: number("appPage")?,
    })
}
