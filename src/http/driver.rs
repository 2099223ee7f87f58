//! Serves the HTTP ports of one thread.
//!
//! The thread's loop passes each [`Input`] to [`Driver::handle`], and then calls [`Driver::serve`]
//! for each port with the [`Handler`] of that port's routes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connections::{Connections, Refusals};
use super::{Deferred, Handler, Outcome, Request, Response};
use crate::net::{Commands, ConnectionId, Event, Events, Listener, Service};

/// How often the connections of a port are checked for timeouts.
const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// What other threads send to a driver's thread.
pub enum Input {
    Net(Events),
    /// The response to a request that was not answered at once.
    Response(ConnectionId, Response),
}

type Report = Arc<dyn Fn(Input) + Send + Sync>;

/// Routes that another thread answers. On a port that has them, they come before the handler's.
pub trait Mount: Send {
    fn serves(&self, request: &Request) -> bool;

    /// As [`Handler::admit`].
    fn admit(&self, request: &Request) -> Result<usize, Response>;

    /// Must not block.
    fn submit(&self, request: Deferred, responder: Responder);
}

/// Takes the response to one request, on any thread. If it is dropped unused it responds with an
/// error, since the connection would otherwise wait for ever.
pub struct Responder(Option<(ConnectionId, Report)>);

impl Responder {
    pub fn send(mut self, response: Response) {
        self.send_once(|| response);
    }

    fn send_once(&mut self, response: impl FnOnce() -> Response) {
        if let Some((id, report)) = self.0.take() {
            report(Input::Response(id, response()));
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.send_once(|| {
            Response::refusal(500, "the request has failed; the server's log says why")
        });
    }
}

struct Port {
    connections: Connections,
    mount: Option<Box<dyn Mount>>,
    next_timeout_check: Instant,
}

pub struct Driver {
    /// In the order of the service's listeners.
    ports: Vec<Port>,
    report: Report,
}

impl Driver {
    /// `report` puts an input into the queue of the driver's thread.
    pub fn new(report: impl Fn(Input) + Send + Sync + 'static) -> Self {
        Self { ports: Vec::new(), report: Arc::new(report) }
    }

    /// The port's connections may take one part in `share` of the process's file descriptors.
    pub fn add_port(&mut self, share: u64, mount: Option<Box<dyn Mount>>, now: Instant) {
        let connections = Connections::with_share(share);
        self.ports.push(Port { connections, mount, next_timeout_check: now });
    }

    /// For the poll loop. The listeners are in the order in which their ports were added.
    pub fn service(&self, listeners: Vec<Listener>) -> Service {
        let report = self.report.clone();
        let report = Box::new(move |events| report(Input::Net(events)));
        Service { listeners, max_frame_bytes: None, report }
    }

    /// When a port must be served even if no input comes.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let busy = self.ports.iter().filter(|port| !port.connections.is_idle());
        busy.map(|port| if port.connections.has_work() { now } else { port.next_timeout_check })
            .min()
    }

    pub fn refusals(&self, port: usize) -> &Refusals {
        self.ports[port].connections.refusals()
    }

    pub fn handle(&mut self, input: Input, now: Instant) {
        match input {
            Input::Net(events) => {
                for (id, event) in events {
                    let port = match event {
                        Event::Accepted { listener, .. } => listener,
                        _ => self.port_of(id),
                    };
                    self.ports[port].connections.handle_event(id, event, now);
                }
            }
            Input::Response(id, response) => {
                let port = self.port_of(id);
                self.ports[port].connections.answer(id, response, now);
            }
        }
    }

    /// The first port is the busy one, so it is assumed without a lookup. It ignores a connection
    /// that it does not have.
    fn port_of(&self, id: ConnectionId) -> usize {
        (1..self.ports.len()).find(|&port| self.ports[port].connections.has(id)).unwrap_or(0)
    }

    /// Answers the requests that are waiting on one port, and ends connections that have timed out.
    pub fn serve(&mut self, port: usize, handler: &mut impl Handler, now: Instant) -> Commands {
        let Port { connections, mount, next_timeout_check } = &mut self.ports[port];
        let mount = mount.as_deref();
        let mut commands = connections.take_turn(&mut Routes { mount, handler }, now);
        if let Some(mount) = mount {
            for (id, request) in connections.take_deferred() {
                mount.submit(request, Responder(Some((id, self.report.clone()))));
            }
        }
        if now >= *next_timeout_check {
            *next_timeout_check = now + TIMEOUT_CHECK_INTERVAL;
            commands.extend(connections.close_timed_out(now));
        }
        commands
    }
}

/// All the routes of a port.
struct Routes<'a, H> {
    mount: Option<&'a dyn Mount>,
    handler: &'a mut H,
}

impl<H: Handler> Handler for Routes<'_, H> {
    fn admit(&self, request: &Request) -> Result<usize, Response> {
        match self.mount {
            Some(mount) if mount.serves(request) => mount.admit(request),
            _ => self.handler.admit(request),
        }
    }

    fn respond(&mut self, id: ConnectionId, request: &Request) -> Outcome {
        match self.mount {
            Some(mount) if mount.serves(request) => Outcome::Deferred,
            _ => self.handler.respond(id, request),
        }
    }
}

/// The handler of a port that has only mounted routes.
pub struct NoRoutes;

impl Handler for NoRoutes {
    fn admit(&self, _: &Request) -> Result<usize, Response> {
        Err(Response::refusal(404, "there is no such route"))
    }

    fn respond(&mut self, _: ConnectionId, _: &Request) -> Outcome {
        unreachable!("no request is admitted")
    }
}
