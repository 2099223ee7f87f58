//! The user and password that requests must present.

use std::path::Path;

use super::layers::{Entry, Layers};
use super::placeholders;
use crate::config::eureka::Credentials;
use crate::config::secrets::{read_secret, secret};
use crate::error::Result;

const USER: &str = "spring.security.user.name";
const PASSWORD: &str = "spring.security.user.password";
/// The names of those two before Spring Boot 2.
const OLD_USER: &str = "security.user.name";
const OLD_PASSWORD: &str = "security.user.password";
/// Turned Basic authentication on or off before Spring Boot 2.
const OLD_SWITCH: &str = "security.basic.enabled";
/// Was never Spring's, but many files have it beside the newer keys.
const MISTAKEN_SWITCH: &str = "spring.security.basic.enabled";

/// `None` only if nothing suggests that Spring required a password.
pub fn read(layers: &Layers, password_file: Option<&Path>) -> Result<Option<Credentials>> {
    let uses_old_keys = layers.boolean(OLD_SWITCH)? != Some(false);
    let find = |key, old_key| layers.find(key).or(layers.find(old_key).filter(|_| uses_old_keys));
    let user = find(USER, OLD_USER);
    let password = match (password_file, find(PASSWORD, OLD_PASSWORD)) {
        (Some(path), _) => read_secret(path)?,
        (None, Some(entry)) => decode(layers, entry)?,
        (None, None) => return check_none_is_expected(layers, user).map(|()| None),
    };
    let user = layers.parse(user, |name| {
        if name.contains(':') {
            return Err("a user's name cannot hold a colon".into());
        }
        Ok(name.to_owned())
    })?;
    Ok(Some(Credentials::new(user.as_deref().unwrap_or("user"), password)))
}

/// Fails if no password is in force, but other keys show that the port had one.
fn check_none_is_expected(layers: &Layers, user: Option<&Entry>) -> Result {
    // Spring would make a password up, and log it.
    let no_password = format!("the user has no password; set {PASSWORD} or --http-password-file");
    if let Some(user) = user {
        return Err(user.error(no_password));
    }
    // Java code often turned Spring's own check off, and then checked this password itself.
    if let Some(entry) = layers.find(OLD_PASSWORD).filter(|it| !it.value.is_empty()) {
        return Err(entry.error(format!(
            "{OLD_SWITCH} is false, but the program may have checked this password itself; \
             -D{OLD_SWITCH}=true requires it, and -D{OLD_PASSWORD}= starts without it"
        )));
    }
    match layers.find_true(&[OLD_SWITCH, MISTAKEN_SWITCH])? {
        Some(entry) => Err(entry.error(no_password)),
        None => Ok(()),
    }
}

/// The plain password. An encoded one is refused, or its hash would become the password: Spring
/// names the encoding in braces before it, and Jasypt wraps it in `ENC()`.
fn decode(layers: &Layers, entry: &Entry) -> Result<String> {
    let text = placeholders::resolve(layers, entry)?;
    let is_encoded = text.starts_with('{') && text.contains('}') || text.starts_with("ENC(");
    let password = match text.strip_prefix("{noop}") {
        Some(plain) => secret(plain),
        None if is_encoded => Err("Paddock cannot read an encoded password; give it plain".into()),
        None => secret(&text),
    };
    password.map_err(|problem| entry.error(problem))
}
