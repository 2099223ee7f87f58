//! The requests that a [`Client`](super::Client) can make.
//!
//! Each is built with `new` and its options, and then given to
//! [`run`](super::Client::run), [`submit`](super::Client::submit) or
//! [`submit_with`](super::Client::submit_with).

mod config;
mod multi;
mod read;
mod session;
mod write;

pub use config::{GetConfig, Reconfig};
pub use multi::{Check, Multi, MultiRead, Outcome, Part, ReadOutcome};
pub use read::{Exists, GetAcl, GetAllChildrenNumber, GetChildren, GetData, GetEphemerals};
pub use session::{AddAuth, AddWatch, Identity, RemoveWatches, SyncPath, WhoAmI};
pub use write::{Create, Created, Delete, SetAcl, SetData};

pub(super) use sealed::Context;

use super::error::Cause;
use super::hosts::Chroot;
use super::session::{Effect, Reply};
use crate::protocol::Request;

/// A request, and the type of its result. Only this module's types are operations.
pub trait Operation: Send + 'static {
    /// What a success gives.
    type Output: Send + 'static;

    /// The name and the path for an error, given the part of a multi that failed.
    #[doc(hidden)]
    fn describe(&self, part: Option<usize>) -> (&'static str, &str);

    /// What to send, and what the session must do besides. A watcher moves into the effect.
    #[doc(hidden)]
    fn plan(&mut self, context: Context) -> Plan<'_>;

    #[doc(hidden)]
    fn decode(&self, reply: Reply, chroot: &Chroot) -> Result<Self::Output, Cause>;
}

type Plan<'a> = Result<(Request<'a>, Effect), Cause>;

mod sealed {
    use super::super::callbacks::Callbacks;
    use super::super::session::{Effect, Watch};
    use super::super::watcher::{Listener, Watcher};
    use super::Chroot;

    #[derive(Clone, Copy)]
    pub struct Context<'a> {
        pub chroot: &'a Chroot,
        pub callbacks: &'a Callbacks,
    }

    impl Context<'_> {
        pub fn watch(self, watcher: Option<Watcher>, kind: Watch, server_path: &str) -> Effect {
            watcher.map_or(Effect::None, |watcher| {
                Effect::Watch(kind, server_path.into(), Listener::new(watcher, self.callbacks))
            })
        }
    }
}
