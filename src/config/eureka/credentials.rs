//! The user and password that requests must present.

use std::path::Path;

use super::layers::{Entry, Layers};
use super::placeholders;
use crate::config::file::NOT_UTF8;
use crate::config::read_secret;
use crate::config::values::Parsed;
use crate::error::Result;
use crate::eureka::Credentials;

pub const USER: &str = "spring.security.user.name";
const PASSWORD: &str = "spring.security.user.password";

pub fn read(layers: &Layers, password_file: Option<&Path>) -> Result<Option<Credentials>> {
    let user = layers.find(USER);
    let password = match (password_file, layers.find(PASSWORD), user) {
        (Some(path), ..) => read_secret(path)?,
        (None, Some(entry), _) => decode(layers, entry)?,
        // Spring would make one up and log it.
        (None, None, Some(user)) => {
            let remedy = format!("set {PASSWORD} or --http-password-file");
            return Err(user.error(format!("the user has no password; {remedy}")));
        }
        (None, None, None) => return Ok(None),
    };
    let user = layers.parse(user, |name| match name.contains(':') {
        true => Err("a user's name cannot hold a colon".into()),
        false => Ok(name.to_owned()),
    })?;
    Ok(Some(Credentials::new(user.as_deref().unwrap_or("user"), password)))
}

/// Spring names a password's encoding in braces before it, and Jasypt wraps it in `ENC()`.
fn decode(layers: &Layers, entry: &Entry) -> Result<String> {
    let text = placeholders::resolve(layers, entry)?;
    let is_encoded = text.starts_with('{') && text.contains('}') || text.starts_with("ENC(");
    let password = match text.strip_prefix("{noop}") {
        Some(plain) => usable(plain),
        None if is_encoded => Err("Paddock does not support encoded passwords but {noop}".into()),
        None => usable(&text),
    };
    password.map_err(|problem| entry.error(problem))
}

fn usable(password: &str) -> Parsed<String> {
    if password.trim().is_empty() {
        Err("the password is empty".into())
    } else if password.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        Err(NOT_UTF8.into())
    } else if password.contains(['\r', '\n']) {
        Err("the password must be one line".into())
    } else {
        Ok(password.into())
    }
}
