//! The ports for ZooKeeper's clients: plain, secure, or both.

use super::driver::{Message, listen};
use super::helpers::Reporter;
use crate::config::Config;
use crate::error::Result;
use crate::net::{Encryption, Service};

/// Leaves in `config` the ports that were bound.
pub fn open(config: &mut Config, inbox: &Reporter) -> Result<Service> {
    let (tls, mut listeners) = (&mut config.tls, Vec::new());
    if config.zookeeper && tls.has_plain_port() {
        let mut listener = listen(&mut config.address)?;
        if let Some(usage) = tls.for_clients().filter(|_| tls.unifies_client_port) {
            listener.encrypt(Encryption::load(&usage)?).accepts_plain = true;
        }
        listeners.push(listener);
    }
    if let Some((mut address, usage)) = tls.address().zip(tls.for_clients()) {
        let mut listener = listen(&mut address)?;
        listener.encrypt(Encryption::load(&usage)?);
        listeners.push(listener);
        (tls.ip, tls.port) = (address.ip(), Some(address.port()));
        if !tls.has_plain_port() {
            config.address = address;
        }
    }
    let inbox = inbox.clone();
    let report = Box::new(move |events| _ = inbox.send(Message::Net(events)));
    Ok(Service { listeners, max_frame_bytes: Some(config.max_request_bytes), report })
}

/// Whether this one of the listeners that [`open`] made is the secure port, which comes last.
pub fn is_secure(config: &Config, listener: usize) -> bool {
    listener > 0 || !config.tls.has_plain_port()
}
