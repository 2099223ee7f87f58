//! An HTTP proxy that records requests, and can answer, drop or hold them itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use crate::support::wait_until;

#[derive(Clone, PartialEq)]
pub enum Rule {
    Answer(u16, &'static str),
    HangUp,
    /// Keeps the request waiting until the rule changes.
    Hold,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Applies to the requests that begin with the text. The others pass.
    rule: Option<(&'static str, Rule)>,
    hides_paddock: bool,
    heads: Vec<String>,
    has_ended: bool,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let own = shared.clone();
        let acceptor = thread::spawn(move || {
            let is_open = |_: &_| !own.state.lock().unwrap().has_ended;
            thread::scope(|scope| {
                for socket in listener.incoming().flatten().take_while(is_open) {
                    scope.spawn(|| own.serve(socket, server));
                }
            });
        });
        Self { address, shared, acceptor: Some(acceptor) }
    }

    /// With `hides_paddock` the peer seems to be Netflix's server, which lacks Paddock's own route.
    pub fn to_peer(peer: SocketAddr, hides_paddock: bool) -> Self {
        let proxy = Self::to(peer);
        proxy.change(|state| state.hides_paddock = hides_paddock);
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}/eureka/", self.address)
    }

    pub fn on(&self, prefix: &'static str, rule: Rule) {
        self.change(|state| state.rule = Some((prefix, rule)));
    }

    pub fn pass_all(&self) {
        self.change(|state| state.rule = None);
    }

    /// The heads of the requests since the last call.
    pub fn take_heads(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.state.lock().unwrap().heads)
    }

    /// As [`take_heads`](Self::take_heads), with only each method and path.
    pub fn take_requests(&self) -> Vec<String> {
        let request = |head: &String| head.split_once(" HTTP/").unwrap().0.to_owned();
        self.take_heads().iter().map(request).collect()
    }

    /// Waits for `count` more requests that begin with `prefix`, and forgets all so far.
    #[track_caller]
    pub fn await_requests(&self, prefix: &str, count: usize) {
        let mut seen = 0;
        wait_until(prefix, || {
            seen += self.take_heads().iter().filter(|head| head.starts_with(prefix)).count();
            seen >= count
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.pass_all();
        self.change(|state| state.has_ended = true);
        _ = TcpStream::connect(self.address);
        _ = self.acceptor.take().unwrap().join();
    }
}

impl Shared {
    /// One request a connection, so that an answer ends where its stream does.
    fn serve(&self, mut socket: TcpStream, server: SocketAddr) -> io::Result<()> {
        let (head, body) = read_request(&socket)?;
        let rule_in = |state: &State| match &state.rule {
            Some((prefix, rule)) if head.starts_with(prefix) => Some(rule.clone()),
            _ if state.hides_paddock && head.contains("/peerreplication/sync") => {
                Some(Rule::Answer(404, ""))
            }
            _ => None,
        };
        let rule = {
            let mut state = self.state.lock().unwrap();
            state.heads.push(head.clone());
            let is_held = |state: &mut State| rule_in(state) == Some(Rule::Hold);
            rule_in(&self.changed.wait_while(state, is_held).unwrap())
        };
        match rule {
            Some(Rule::Answer(status, body)) => {
                let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
                write!(socket, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}")
            }
            Some(_) => Ok(()),
            None => {
                let mut upstream = TcpStream::connect(server)?;
                let request = [head.as_bytes(), b"Connection: close\r\n\r\n", &body].concat();
                upstream.write_all(&request)?;
                io::copy(&mut upstream, &mut socket).map(drop)
            }
        }
    }
}

/// The head lacks its empty last line.
fn read_request(socket: &TcpStream) -> io::Result<(String, Vec<u8>)> {
    let (mut reader, mut head, mut length) = (BufReader::new(socket), String::new(), 0);
    loop {
        let line = (&mut reader).lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        if line.is_empty() {
            let mut body = vec![0; length];
            return reader.read_exact(&mut body).map(|()| (head, body));
        }
        if let Some(value) = line.to_lowercase().strip_prefix("content-length: ") {
            length = value.parse().unwrap();
        }
        head += &(line + "\r\n");
    }
}
