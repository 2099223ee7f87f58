//! A blocking socket that knows frames and nothing more.

use std::io::{self, BufReader, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;
use super::jute::Fields;

pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect(address)?)
    }

    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(socket)))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// The name by which the server's log knows this connection.
    pub fn name(&self) -> String {
        self.socket().local_addr().unwrap().to_string()
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut self.socket(), bytes)
    }

    pub fn receive(&mut self) -> io::Result<Fields> {
        let mut prefix = [0; 4];
        self.0.read_exact(&mut prefix)?;
        let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
        self.0.read_exact(&mut frame)?;
        Ok(Fields::new(frame))
    }

    /// Everything that arrives until the server closes or resets the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self.0.read_to_end(&mut bytes) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                panic!("the connection was not closed: {error}")
            }
            _ => bytes,
        }
    }
}

/// The answer to a four-letter word.
pub fn ask(address: SocketAddr, word: &str) -> String {
    let mut wire = Wire::connect(address).unwrap();
    wire.send(word.as_bytes()).unwrap();
    String::from_utf8(wire.read_until_closed()).unwrap()
}
