//! What a server needs to be a member of an ensemble.

use std::fmt;

use super::values::Parsed;
use super::{Config, MemberId, Membership};

/// Whoever sees one handshake can test guesses at the secret offline.
pub(super) const MIN_SECRET_BYTES: usize = 16;

/// How a server takes part in an ensemble. Start from [`Ensemble::new`], then set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ensemble {
    /// Which member this server is. `myid`.
    pub id: MemberId,
    /// The members to start from, this one among them. `server.N`.
    pub members: Membership,
    /// What members prove to each other that they know, at least 16 bytes. Without it, a peer is
    /// known by its address alone. `peerSecretFile`.
    pub secret: Option<Vec<u8>>,
    /// Whether the peer port is open on every interface. `quorumListenOnAllIPs`.
    pub listen_on_all_addresses: bool,
    /// Whether reads are served without a quorum, to clients that allow it. `readonlymode.enabled`.
    pub read_only_mode: bool,
    /// The fewest voters that `reconfig` may leave: 2, or 1 with `standaloneEnabled=false`.
    pub min_voters: usize,
}

impl Ensemble {
    /// Member `id` of `members`, with ZooKeeper's defaults and no secret.
    pub fn new(id: MemberId, members: Membership) -> Self {
        Self {
            id,
            members,
            secret: None,
            listen_on_all_addresses: false,
            read_only_mode: false,
            min_voters: 2,
        }
    }

    pub(super) fn check(&self, config: &Config) -> Parsed<()> {
        Self::check_host(config)?;
        self.members.check()?;
        let Some(own) = self.members.members.get(&self.id) else {
            let ids: Vec<_> = self.members.members.keys().map(MemberId::to_string).collect();
            return Err(format!(
                "the id {} is not among the members ({})",
                self.id,
                ids.join(", ")
            ));
        };
        if self.secret.as_ref().is_some_and(|secret| secret.len() < MIN_SECRET_BYTES) {
            Err(format!("the peer secret must have at least {MIN_SECRET_BYTES} bytes"))
        } else if self.min_voters == 0 {
            Err("min_voters must be above zero".into())
        } else if own.port == config.address.port() && own.has_wildcard_host() {
            Err(format!("port {} cannot be for both clients and peers", own.port))
        } else {
            Ok(())
        }
    }

    /// Whether a server with this `config` can be a member of any ensemble.
    pub(super) fn check_host(config: &Config) -> Parsed<()> {
        if !cfg!(feature = "cluster") {
            Err("an ensemble needs the `cluster` feature, which this build lacks".into())
        } else if !config.zookeeper {
            Err("an ensemble is of ZooKeeper servers, and ZooKeeper is turned off".into())
        } else if config.data_dir.is_none() {
            Err("a member of an ensemble must remember its votes, so it cannot run in memory"
                .into())
        } else {
            Ok(())
        }
    }
}

/// Leaves the secret out.
impl fmt::Debug for Ensemble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ensemble = f.debug_struct("Ensemble");
        ensemble.field("id", &self.id).field("members", &self.members).finish_non_exhaustive()
    }
}
