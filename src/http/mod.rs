//! An HTTP/1.1 server over `net`'s events and commands. It touches no socket and no clock.

mod connections;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub use connections::{Connections, Handler, Outcome};
pub use request::{Deferred, Request};
pub use response::{Body, Number, Response};
