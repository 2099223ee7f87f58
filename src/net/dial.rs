//! Starts outgoing connections.

use std::io;
use std::net::{IpAddr, SocketAddr};

use mio::net::TcpStream;
use socket2::{Domain, Socket, Type};

#[derive(Debug, PartialEq, Eq)]
pub struct Dial {
    /// The index of the service that the connection will belong to.
    pub service: usize,
    /// Comes back in [`Event::Dialled`](super::Event::Dialled).
    pub tag: u64,
    /// The source address, since the other side may authenticate by it.
    pub from: IpAddr,
    pub to: SocketAddr,
    /// What the other side's certificate must name, if the service has TLS.
    pub host: String,
}

impl Dial {
    /// The socket becomes writable when it has connected, and readable if that fails.
    pub(super) fn begin(&self) -> io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(self.to), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        // Otherwise a socket that was given a local server's port would keep it from restarting.
        socket.set_reuse_address(true)?;
        if !self.from.is_unspecified() && self.from.is_ipv4() == self.to.is_ipv4() {
            socket.bind(&SocketAddr::new(self.from, 0).into())?;
        }
        match socket.connect(&self.to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(TcpStream::from_std(socket.into())),
        }
    }
}
