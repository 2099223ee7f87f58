//! Answers `auth` and SASL requests, and refuses clients that must log in and have not.

use log::info;

use super::Frontend;
use super::auth::{authenticate, is_admitted, is_for_another_ensemble};
use super::connection::Connection;
use super::dispatch::Step;
use crate::protocol::{ErrorCode, OpCode, Put, ReplyHeader, Zxid};

const NO_TOKEN: Option<&[u8]> = None;

impl Frontend {
    pub(super) fn authenticate(
        &self,
        connection: &mut Connection,
        xid: i32,
        scheme: &str,
        credentials: &[u8],
    ) -> Step {
        // With no reply, the client tries its next host.
        if is_for_another_ensemble(scheme, credentials, &self.config) {
            connection.log_closing("it is looking for an ensemble of another name");
            return Step::Close;
        }
        match authenticate(&mut connection.identities, scheme, credentials, &self.config) {
            Ok(()) => {
                connection.output.put_frame(ReplyHeader::ok(xid, Zxid(0)));
                Step::Done
            }
            Err(why) => {
                connection.log_closing(why);
                connection.output.put_frame(refusal(xid, ErrorCode::AuthFailed));
                Step::Close
            }
        }
    }

    pub(super) fn log_in(&self, connection: &mut Connection, xid: i32, token: &[u8]) -> Step {
        let (auth, ok) = (&self.config.auth, ReplyHeader::ok(xid, Zxid(0)));
        let is_required = auth.requires("sasl");
        if auth.sasl_users.is_empty() {
            // A ZooKeeper without SASL answers in the same way.
            connection.output.put_frame((ok, NO_TOKEN));
            return Step::Done;
        }
        match connection.login.advance(token, &mut connection.identities, auth) {
            Ok((token, user)) => {
                if let Some(user) = user {
                    info!("{connection} has logged in as {user:?}");
                }
                connection.output.put_frame((ok, token.as_bytes()));
            }
            Err(why) if auth.allow_failed_sasl && !is_required => {
                connection.warn_once(format_args!("stays, though its SASL login failed: {why}"));
                connection.output.put_frame((ok, NO_TOKEN));
            }
            Err(why) => {
                connection.log_closing(format_args!("its SASL login failed: {why}"));
                let code =
                    if is_required { ErrorCode::AuthRequired } else { ErrorCode::AuthFailed };
                connection.output.put_frame((refusal(xid, code), NO_TOKEN));
                return Step::Close;
            }
        }
        Step::Done
    }

    #[inline]
    pub(super) fn must_log_in_first(&self, connection: &Connection, opcode: i32) -> bool {
        !is_admitted(&connection.identities, &self.config)
            && !matches!(OpCode::from_int(opcode), Some(OpCode::Auth | OpCode::Sasl))
    }

    /// No earlier request can be waiting, since each would have been refused in the same way.
    #[cold]
    pub(super) fn refuse_unauthenticated(&self, connection: &mut Connection, xid: i32) -> Step {
        let schemes = self.config.auth.required_schemes.join(" or ");
        connection.log_closing(format_args!("it has not authenticated with {schemes}"));
        connection.output.put_frame(refusal(xid, ErrorCode::AuthRequired));
        Step::Close
    }
}

fn refusal(xid: i32, code: ErrorCode) -> ReplyHeader {
    ReplyHeader::failed(xid, Zxid(0), code)
}
