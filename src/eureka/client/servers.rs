//! Requests that fail over from one server to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use log::warn;

use super::failover::Rotation;
use super::{ClientError, ClientErrorKind, Result};
use crate::eureka::http_client::{HttpClient, Method, Response};

const MAX_QUOTED_CHARS: usize = 200;

pub struct Servers {
    clients: Vec<HttpClient>,
    rotation: Rotation,
    is_stopping: Arc<AtomicBool>,
}

/// The server whose turn it is.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub number: usize,
    client: &'a HttpClient,
}

impl Servers {
    pub fn new(clients: Vec<HttpClient>, is_stopping: Arc<AtomicBool>) -> Self {
        Self { rotation: Rotation::new(clients.len()), clients, is_stopping }
    }

    /// Asks each server until one succeeds, or the client stops. `action` completes "cannot ...".
    pub fn ask<T>(&mut self, action: &str, ask: impl FnMut(Server) -> Result<T>) -> Result<T> {
        let is_stopping = self.is_stopping.clone();
        self.ask_while(action, ask, || !is_stopping.load(Ordering::Relaxed))
    }

    pub fn ask_while<T>(
        &mut self,
        action: &str,
        mut ask: impl FnMut(Server) -> Result<T>,
        may_continue: impl Fn() -> bool,
    ) -> Result<T> {
        let (clients, mut first_failure) = (&self.clients, None);
        let attempt = |number| {
            let client = &clients[number];
            let answer = ask(Server { number, client });
            match (&first_failure, &answer) {
                (None, Err(why)) => first_failure = Some(format!("{}: {why}", client.url())),
                (Some(why), Ok(_)) => warn!("cannot {action} at {why}; now using {}", client.url()),
                _ => {}
            }
            answer
        };
        self.rotation.try_each(attempt, may_continue).map_err(|failures| {
            let mut kinds = failures.iter().map(|(_, failure)| failure.kind());
            let kind = kinds.find(|&kind| kind != ClientErrorKind::Unreachable);
            let reasons = failures.iter().map(|(at, why)| format!("{}: {why}", clients[*at].url()));
            let message = format!("cannot {action}: {}", reasons.collect::<Vec<_>>().join("; "));
            ClientError::new(kind.unwrap_or(ClientErrorKind::Unreachable), message)
        })
    }
}

impl Server<'_> {
    /// Fails unless the status is a success or among those `expected`.
    pub fn request(
        self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        json: &[u8],
        expected: &[u16],
    ) -> Result<Response> {
        let answer = self.client.request(method, path, query, json);
        let answer = answer
            .map_err(|cause| ClientError::new(ClientErrorKind::Unreachable, cause.to_string()))?;
        match answer.status {
            status if (200..300).contains(&status) || expected.contains(&status) => Ok(answer),
            status => {
                let message = format!("status {status}{}", explanation(&answer));
                Err(ClientError::new(ClientErrorKind::Refused(status), message))
            }
        }
    }
}

fn explanation(answer: &Response) -> String {
    match answer.status {
        400 | 413 => {
            let text = String::from_utf8_lossy(&answer.body);
            format!(" {:?}", text.trim().chars().take(MAX_QUOTED_CHARS).collect::<String>())
        }
        401 => " (the URL's user and password are missing or wrong)".into(),
        403 => " (it may still be starting)".into(),
        404 => " (the URL usually ends in /eureka/)".into(),
        _ => String::new(),
    }
}
