//! An HTTP proxy in front of a peer, which can refuse in the peer's place.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    refusal: Option<u16>,
    requests: usize,
}

impl Proxy {
    /// With `hides_paddock`, only the routes that Netflix's server has are passed on.
    pub fn to(target: SocketAddr, hides_paddock: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::downgrade(&proxy.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { break };
                _ = serve(&client, target, hides_paddock, &state);
            }
        });
        proxy
    }

    pub fn refuse_with(&self, status: Option<u16>) {
        self.state.lock().unwrap().refusal = status;
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }
}

/// One request, after which the connection closes.
fn serve(
    mut client: &TcpStream,
    target: SocketAddr,
    hides_paddock: bool,
    state: &Mutex<State>,
) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let is_hidden = hides_paddock && head.contains("/peerreplication/sync");
    let mut state = state.lock().unwrap();
    state.requests += 1;
    if let Some(status) = state.refusal.or(is_hidden.then_some(404)) {
        return write!(
            client,
            "HTTP/1.1 {status} \r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        );
    }
    let mut server = TcpStream::connect(target)?;
    write!(server, "{}\r\nConnection: close\r\n\r\n", head.trim_end())?;
    server.write_all(&body)?;
    io::copy(&mut server, &mut client).map(drop)
}
