//! The ports for ZooKeeper's clients: plain, secure, or both.

use super::driver::{Message, listen};
use super::helpers::Reporter;
use crate::config::Config;
use crate::error::Result;
use crate::net::{Encryption, Events, Service};

/// Leaves in `config` the ports that were bound.
pub fn open(config: &mut Config, inbox: &Reporter) -> Result<Vec<Service>> {
    let max_frame_bytes = Some(config.max_request_bytes);
    let service = |listener, message: fn(Events) -> Message| {
        let inbox = inbox.clone();
        let report = Box::new(move |events| _ = inbox.send(message(events)));
        Service { listener, max_frame_bytes, report }
    };
    let (tls, mut services) = (&mut config.tls, Vec::new());
    if config.zookeeper && tls.has_plain_port() {
        let mut listener = listen(&mut config.address)?;
        if let Some(usage) = tls.for_clients().filter(|_| tls.unifies_client_port) {
            listener.encrypt(Encryption::load(&usage)?).accepts_plain = true;
        }
        services.push(service(listener, Message::Net));
    }
    if let Some((mut address, usage)) = tls.address().zip(tls.for_clients()) {
        let mut listener = listen(&mut address)?;
        listener.encrypt(Encryption::load(&usage)?);
        services.push(service(listener, Message::SecureNet));
        (tls.ip, tls.port) = (address.ip(), Some(address.port()));
        if !tls.has_plain_port() {
            config.address = address;
        }
    }
    Ok(services)
}
