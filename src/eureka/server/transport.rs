//! The two ways to a peer: HTTP, and the links between an ensemble's members. Both block.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::peer::PeerId;
use crate::eureka::ServerConfig;
use crate::eureka::http_client::{HttpClient, Method, Response};
use crate::membership::MemberId;
use crate::membership::calls::Caller;

pub enum Transport {
    Http(HttpClient),
    Member { caller: Arc<dyn Caller>, id: MemberId, patience: Duration },
}

impl Transport {
    /// `None` for a member, if this server is none.
    pub fn to(
        peer: &PeerId,
        config: &ServerConfig,
        caller: &Option<Arc<dyn Caller>>,
    ) -> Option<Self> {
        let (connect, read) = (config.peer_connect_timeout, config.peer_read_timeout);
        Some(match peer {
            PeerId::Url(url) => {
                Self::Http(HttpClient::new(url.clone(), &config.peer_tls, connect, read, true))
            }
            PeerId::Member(id) => {
                Self::Member { caller: caller.clone()?, id: *id, patience: connect + read }
            }
        })
    }

    /// Sends a message of Paddock's own protocol.
    pub fn sync(&self, request: Vec<u8>) -> io::Result<Response> {
        match self {
            Self::Http(client) => {
                client.request(Method::POST, &["peerreplication", "sync"], &[], &request)
            }
            Self::Member { caller, id, patience } => {
                caller.call(*id, request, *patience).map(|body| Response { status: 200, body })
            }
        }
    }
}
