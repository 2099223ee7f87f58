//! The SASL login, between the reply to the handshake and everything else.
//!
//! The link stays in the `Dialling` state until the login is over. So no request is sent before it,
//! no watcher is told of the connection, and the attempt's deadline covers the login too.

use std::time::Instant;

use log::warn;

use super::Session;
use crate::client::hosts::Host;
use crate::client::{ErrorCode, Sasl};
use crate::protocol::{Malformed, Reader, ReplyHeader, Request};
use crate::sasl::client::{ServerProof, respond};
use crate::sasl::random_nonce;

pub struct Login {
    sasl: Sasl,
    host: Host,
    /// The proof that the server must give. `None` until its challenge has come.
    expected: Option<ServerProof>,
}

impl Session {
    pub(super) fn log_in(&mut self, host: Host, now: Instant) {
        match self.settings.sasl.clone() {
            Some(sasl) => self.send_token(b"", Login { sasl, host, expected: None }, now),
            None => self.finish_connecting(host, now),
        }
    }

    pub(super) fn handle_login_reply(
        &mut self,
        mut login: Login,
        frame: &[u8],
        now: Instant,
    ) -> Result<(), Malformed> {
        let mut body = Reader::new(frame);
        let ReplyHeader { xid, error, .. } = body.get()?;
        let Sasl { user, password, is_optional } = &login.sasl;
        let token: &[u8] = match ErrorCode::from_int(error) {
            Some(ErrorCode::AuthFailed | ErrorCode::AuthRequired) => {
                self.end_refused(format!("{} refused the SASL login of {user:?}", login.host));
                return Ok(());
            }
            _ if error != 0 || xid != self.last_xid => return Err(Malformed),
            _ => body.get::<Option<_>>()?.unwrap_or_default(),
        };
        self.note_answer(now);
        let failure = match &login.expected {
            None if token.is_empty() => "it has no SASL users",
            Some(_) if token.is_empty() => "it does not accept the password",
            None => match random_nonce().map(|nonce| respond(token, user, password, &nonce)) {
                Ok(Some((response, expected))) => {
                    login.expected = Some(expected);
                    self.send_token(&response, login, now);
                    return Ok(());
                }
                Ok(None) => "it does not offer DIGEST-MD5",
                Err(why) => why,
            },
            Some(proof) if proof.is_in(token) => {
                self.finish_connecting(login.host, now);
                return Ok(());
            }
            Some(_) => "it cannot prove that it knows the password",
        };
        let why = format!("the SASL login of {user:?} at {} failed: {failure}", login.host);
        if *is_optional && token.is_empty() {
            warn!("{why}; going on without it");
            self.finish_connecting(login.host, now);
        } else {
            self.end_refused(why);
        }
        Ok(())
    }

    fn send_token(&mut self, token: &[u8], login: Login, now: Instant) {
        let xid = self.next_xid();
        self.send((xid, Request::Sasl { token }), now);
        self.login = Some(login);
    }
}
