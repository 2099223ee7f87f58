//! One connection's TLS, over a socket that does not block.

use std::io::{self, ErrorKind, Read, Write};

use rustls::{AlertDescription, CertificateError, Connection, Error, PeerMisbehaved};

use super::certificate::Certificate;
use crate::tls::{Decrypted, Names};

/// Bounds one call, so that a stream of empty records cannot hold the poll thread.
const MAX_READS_PER_CALL: usize = 32;

const UNSUPPORTED_CERTIFICATE: &str = "its own uses what Paddock lacks (P-521, ECDSA with \
    SHA-512, Ed448, DSA, SHA-1, or an RSA-PSS key before TLS 1.3)";

pub struct Session(pub(super) Connection);

impl Session {
    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    /// Whether there is something to [`send`](Self::send).
    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// The names in the client's certificate, on a server whose handshake is over.
    pub fn client_names(&self) -> Option<Names> {
        let Connection::Server(server) = &self.0 else { return None };
        Certificate::parse(server.peer_certificates()?.first()?).ok()?.names().ok()
    }

    /// A failure of TLS itself is of the kind `InvalidData`.
    pub fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        buffer: &mut [u8],
    ) -> io::Result<Decrypted> {
        let mut length = 0;
        for _ in 0..MAX_READS_PER_CALL {
            let outcome = self.0.process_new_packets();
            let has_ended = match self.0.reader().read(&mut buffer[length..]) {
                Ok(count @ 1..) => {
                    length += count;
                    if length == buffer.len() {
                        break;
                    }
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                // Many clients close without `close_notify`. That is safe to accept, since frames
                // and requests carry their own lengths.
                _ => true,
            };
            match outcome {
                // Return the data first. The next call meets the end or the error again.
                _ if length > 0 && (has_ended || outcome.is_err()) => break,
                Err(error) => {
                    // The alert tells the other side why.
                    _ = self.send(socket);
                    return Err(explain(error));
                }
                Ok(_) if has_ended => return Ok(Decrypted::End),
                Ok(_) => {}
            }
            match self.0.read_tls(socket) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(Decrypted::Bytes { length, is_drained: true });
                }
                Err(_) if length > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(Decrypted::Bytes { length, is_drained: false })
    }

    /// Takes as much of `bytes` as its bounded buffer holds, in new records. Fails if that is none.
    pub fn encrypt(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.writer().write(bytes)? {
            0 => Err(ErrorKind::WriteZero.into()),
            length => Ok(length),
        }
    }

    pub fn send(&mut self, socket: &mut impl Write) -> io::Result<usize> {
        self.0.write_tls(socket)
    }

    pub fn close(&mut self) {
        self.0.send_close_notify();
    }
}

/// Puts the usual mistakes in an operator's words.
pub(super) fn explain(error: Error) -> io::Error {
    use AlertDescription::{
        BadCertificate, CertificateRequired, CertificateUnknown, HandshakeFailure, UnknownCA,
    };
    let why = match &error {
        Error::InvalidMessage(_) => "it does not speak TLS".into(),
        // A client holds back a certificate that the server has not asked for.
        Error::NoCertificatesPresented => format!(
            "it has shown no certificate: it has none from an authority in the trust store, or \
             {UNSUPPORTED_CERTIFICATE}"
        ),
        Error::AlertReceived(HandshakeFailure) => format!(
            "it has refused the handshake: it has no cipher suite in common with this side, or \
             needs a certificate from it, or {UNSUPPORTED_CERTIFICATE}"
        ),
        Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm) => {
            "its key does not suit TLS 1.2; a server with an RSA-PSS key needs TLS 1.3".into()
        }
        Error::InvalidCertificate(CertificateError::Other(why)) => why.to_string(),
        Error::AlertReceived(CertificateRequired) => "it needs a certificate from this side".into(),
        Error::AlertReceived(BadCertificate | CertificateUnknown | UnknownCA) => {
            "it does not accept this side's certificate".into()
        }
        other => other.to_string(),
    };
    io::Error::new(ErrorKind::InvalidData, format!("TLS failed: {why}"))
}
