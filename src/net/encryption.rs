//! TLS on a port, and on the connections that are dialled for its service.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use log::{debug, warn};

use super::FramedStream;
use crate::error::Result;
use crate::tls::{Context, Names, Role, Usage};

/// Anyone can fail a handshake, so only so many failures are logged in this time.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_COMPLAINTS: usize = 20;

pub struct Encryption {
    pub(super) context: Context,
    /// Whether a client may do without TLS. Its first byte tells.
    pub accepts_plain: bool,
    pub dials_plain: bool,
    /// Whether a client's certificate must name the address that it comes from.
    checks_addresses: bool,
    /// When the count began, and the count.
    complaints: (Instant, usize),
}

impl Encryption {
    /// Reads the stores.
    pub fn load(usage: &Usage) -> Result<Self> {
        let (context, Usage { settings, role, .. }) = (usage.load()?, usage);
        Ok(Self {
            context,
            accepts_plain: false,
            dials_plain: false,
            // Peers are checked once they have said who they are.
            checks_addresses: *role == Role::Server && settings.checks_client_hosts(),
            complaints: (Instant::now(), 0),
        })
    }

    /// `dialled` is the host, unless the connection was accepted.
    pub(super) fn begin(&self, stream: &mut FramedStream, dialled: Option<&str>) -> io::Result<()> {
        match dialled {
            Some(_) if self.dials_plain => {}
            Some(host) => stream.encrypt(self.context.connect(host)?, false),
            None => stream.encrypt(self.context.accept()?, self.accepts_plain),
        }
        Ok(())
    }

    pub(super) fn check(&self, names: &Names, peer: SocketAddr) -> io::Result<()> {
        let address = peer.ip().to_string();
        match self.checks_addresses && !names.includes(&address) {
            true => Err(io::Error::new(io::ErrorKind::InvalidData, names.mismatch(&address))),
            false => Ok(()),
        }
    }

    pub(super) fn complain(&mut self, peer: SocketAddr, why: impl std::fmt::Display) {
        let (now, (since, count)) = (Instant::now(), &mut self.complaints);
        if now >= *since + COMPLAINT_INTERVAL {
            (*since, *count) = (now, 0);
        }
        *count += 1;
        match *count {
            ..MAX_COMPLAINTS => warn!("closing {peer}: {why}"),
            MAX_COMPLAINTS => warn!("closing {peer}: {why}; the next few like it go unlogged"),
            _ => debug!("closing {peer}: {why}"),
        }
    }
}
