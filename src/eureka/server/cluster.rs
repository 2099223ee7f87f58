//! Who the peers are, who this server is among them, and the copy of their registry at the start.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use log::{debug, warn};

use super::{Joined, Message};
use crate::error::Result;
use crate::eureka::remote::{Method, Remote};
use crate::eureka::{Instance, Port, ServerConfig, ServiceUrl, wire};
use crate::resolver::look_up;

const COPY_RETRY: Duration = Duration::from_millis(500);

pub struct Members {
    own: Option<ServiceUrl>,
    pub others: Vec<ServiceUrl>,
}

impl Members {
    /// Looks names up, and so may block.
    pub fn sort_out(config: &ServerConfig, urls: Vec<ServiceUrl>) -> Self {
        let mut members = Self { own: config.own_url.clone(), others: Vec::new() };
        for url in urls {
            if is_own(config, &url) {
                members.own.get_or_insert(url);
            } else if !members.others.contains(&url) {
                members.others.push(url);
            }
        }
        members
    }
}

/// By host and port, so that several servers can share a machine.
fn is_own(config: &ServerConfig, url: &ServiceUrl) -> bool {
    let names_host = |host: &str| host.eq_ignore_ascii_case(url.host());
    let listens_on = |address: IpAddr| match config.address.ip() {
        // Only this machine's own addresses can be bound.
        any if any.is_unspecified() => UdpSocket::bind((address, 0)).is_ok(),
        bound => bound == address,
    };
    config.own_url.as_ref().is_some_and(|own| names_host(own.host()) && own.port() == url.port())
        || (url.port() == config.address.port()
            && (config.host_name.as_deref().is_some_and(names_host)
                || look_up(url.host()).into_iter().any(listens_on)))
}

/// A real peer counts this server as available if it lists an instance of the peer's own
/// application whose host name is the one in our URL.
pub fn own_instance(config: &ServerConfig, members: &Members, now_ms: i64) -> Instance {
    let bound = Some(config.address.ip()).filter(|address| !address.is_unspecified());
    let named = config.host_name.clone().or(members.own.as_ref().map(|url| url.host().to_owned()));
    let host = named.or(bound.map(|address| address.to_string()));
    let host = host.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    let address =
        bound.or_else(|| look_up(&host).first().copied()).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let (name, port) = (&config.app_name, config.address.port());
    let is_secure = config.tls.is_some();
    let scheme = if is_secure { "https" } else { "http" };
    let url = if host.contains(':') {
        format!("{scheme}://[{host}]:{port}")
    } else {
        format!("{scheme}://{host}:{port}")
    };
    let plain = Instance::new(name, &host, address.to_string());
    Instance {
        instance_id: config.instance_id.clone().or_else(|| Some(format!("{host}:{name}:{port}"))),
        port: Port { number: port.into(), enabled: !is_secure },
        secure_port: if is_secure {
            Port { number: port.into(), enabled: true }
        } else {
            plain.secure_port
        },
        vip_address: Some(name.clone()),
        secure_vip_address: Some(name.clone()),
        home_page_url: Some(format!("{url}/")),
        status_page_url: Some(format!("{url}/eureka/status")),
        health_check_url: Some(format!("{url}/actuator/health")),
        is_coordinating_server: true,
        last_dirty_ms: now_ms,
        last_updated_ms: now_ms,
        ..plain
    }
}

/// Dropping it ends the thread.
pub struct Watcher {
    _alive: mpsc::Sender<()>,
    _thread: Joined,
}

/// Copies a peer's registry, and from then on reads the list of peers again now and then.
pub fn watch(
    config: &ServerConfig,
    peers: Vec<ServiceUrl>,
    has_saved_state: bool,
    reporter: &mpsc::Sender<Message>,
) -> Result<Option<Watcher>> {
    if peers.is_empty() && config.peer_source.is_none() {
        return Ok(None);
    }
    let (config, reporter, (_alive, dropped)) = (config.clone(), reporter.clone(), mpsc::channel());
    let _thread = Joined::spawn("paddock-cluster", move || {
        let outlasts = |time| dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        let give_up_at = Instant::now() + config.wait_when_empty;
        while !peers.is_empty() {
            // So that a stop waits for one silent peer at most.
            let copied = copy(&config, peers.iter().take_while(|_| outlasts(Duration::ZERO)));
            let is_done = copied.is_some() || has_saved_state || Instant::now() >= give_up_at;
            _ = reporter.send(Message::Copied(copied));
            if is_done || !outlasts(COPY_RETRY) {
                break;
            }
        }
        while let Some(source) =
            config.peer_source.as_ref().filter(|_| outlasts(config.peer_refresh_interval))
        {
            match source() {
                Ok(urls) => {
                    _ = reporter.send(Message::Peers(Members::sort_out(&config, urls).others))
                }
                Err(error) => warn!("keeping the peers as they are: {error}"),
            }
        }
    })?;
    Ok(Some(Watcher { _alive, _thread }))
}

/// What the peers hold, up to the first that serves lists and has more than Eureka servers in them.
/// `None` if none answers.
fn copy<'a>(
    config: &ServerConfig,
    peers: impl Iterator<Item = &'a ServiceUrl>,
) -> Option<Vec<Instance>> {
    let own_app = config.app_name.to_uppercase();
    let mut copied: Option<Vec<_>> = None;
    for url in peers {
        // A server that is starting refuses a client. It gives a peer what it has, which may be part.
        let (listed, is_whole) = match fetch(config, url, false) {
            Ok(None) => (fetch(config, url, true), false),
            listed => (listed, true),
        };
        match listed.map(Option::unwrap_or_default) {
            Ok(instances) => {
                let is_enough = is_whole && instances.iter().any(|other| other.app != own_app);
                copied.get_or_insert_default().extend(instances);
                if is_enough {
                    break;
                }
            }
            Err(why) => debug!("cannot copy the registry of {url}: {why}"),
        }
    }
    copied
}

/// `None` if it refuses lists.
fn fetch(
    config: &ServerConfig,
    url: &ServiceUrl,
    as_peer: bool,
) -> wire::Decoded<Option<Vec<Instance>>> {
    let (connect, read) = (config.peer_connect_timeout, config.peer_read_timeout);
    let remote = Remote::new(url.clone(), &config.peer_tls, connect, read, as_peer);
    let answer = remote.request(Method::GET, &["apps", ""], &[], &[]);
    let answer = answer.map_err(|error| error.to_string())?;
    match answer.status {
        200 => wire::decode_listing(&answer.body).map(|listing| Some(listing.instances)),
        403 => Ok(None),
        status => Err(format!("it answers {status}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_knows_itself_by_host_and_port() {
        let urls = [
            "http://127.0.0.1:1/",
            "http://127.0.0.1:2/",
            "http://[::1]:2/",
            "http://127.0.0.1:1/x/",
        ];
        for bound in ["127.0.0.1:1", "0.0.0.0:1"] {
            let config =
                ServerConfig { address: bound.parse().unwrap(), ..ServerConfig::default() };
            let members = Members::sort_out(&config, urls.map(|url| url.parse().unwrap()).to_vec());
            assert!(members.others.iter().map(ToString::to_string).eq(urls[1..3].iter().copied()));
            assert_eq!(own_instance(&config, &members, 0).id(), "127.0.0.1:eureka:1");
        }
    }
}
