//! Answers `auth` and SASL requests, and turns away clients that must make one and have not.

use log::info;

use super::Worker;
use super::dispatch::Step;
use crate::protocol::{ErrorCode, OpCode, Put, ReplyHeader, Zxid};
use crate::zookeeper::auth::{authenticate, is_admitted, is_for_another_ensemble};
use crate::zookeeper::connection::Connection;

const NO_TOKEN: Option<&[u8]> = None;

impl Worker {
    pub(super) fn authenticate(
        &self,
        connection: &mut Connection,
        xid: i32,
        scheme: &str,
        credentials: &[u8],
    ) -> Step {
        // With no reply, the client tries its next host.
        if is_for_another_ensemble(scheme, credentials, &self.config) {
            connection.blame("it is looking for an ensemble of another name");
            return Step::Last;
        }
        match authenticate(&mut connection.identities, scheme, credentials, &self.config) {
            Ok(()) => {
                connection.output.put_frame(ReplyHeader::ok(xid, Zxid(0)));
                Step::Taken
            }
            Err(why) => {
                connection.blame(why);
                connection.output.put_frame(refusal(xid, ErrorCode::AuthFailed));
                Step::Last
            }
        }
    }

    pub(super) fn log_in(&self, connection: &mut Connection, xid: i32, token: &[u8]) -> Step {
        let (auth, ok) = (&self.config.auth, ReplyHeader::ok(xid, Zxid(0)));
        let is_required = auth.requires("sasl");
        if auth.sasl_users.is_empty() {
            // As from a ZooKeeper that has no SASL configured.
            connection.output.put_frame((ok, NO_TOKEN));
            return Step::Taken;
        }
        match connection.login.advance(token, &mut connection.identities, auth) {
            Ok((token, user)) => {
                user.inspect(|user| info!("{connection} has logged in as {user:?}"));
                connection.output.put_frame((ok, token.as_bytes()));
            }
            Err(why) if auth.allow_failed_sasl && !is_required => {
                connection.warn_once(format_args!("stays, though its SASL login failed: {why}"));
                connection.output.put_frame((ok, NO_TOKEN));
            }
            Err(why) => {
                connection.blame(format_args!("its SASL login failed: {why}"));
                let code =
                    if is_required { ErrorCode::AuthRequired } else { ErrorCode::AuthFailed };
                connection.output.put_frame((refusal(xid, code), NO_TOKEN));
                return Step::Last;
            }
        }
        Step::Taken
    }

    #[inline]
    pub(super) fn must_log_in_first(&self, connection: &Connection, opcode: i32) -> bool {
        !is_admitted(&connection.identities, &self.config)
            && !matches!(OpCode::from_int(opcode), Some(OpCode::Auth | OpCode::Sasl))
    }

    /// No earlier request can be waiting, since none was taken up.
    #[cold]
    pub(super) fn turn_away(&self, connection: &mut Connection, xid: i32) -> Step {
        let schemes = self.config.auth.required_schemes.join(" or ");
        connection.blame(format_args!("it has not authenticated with {schemes}"));
        connection.output.put_frame(refusal(xid, ErrorCode::AuthRequired));
        Step::Last
    }
}

fn refusal(xid: i32, code: ErrorCode) -> ReplyHeader {
    ReplyHeader::failed(xid, Zxid(0), code)
}
