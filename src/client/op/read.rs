//! Reads.

use super::{Cause, Chroot, Context, Effect, Operation, Plan, Reply};
use crate::client::session::Watch;
use crate::client::{Acl, ErrorCode, Stat, Watcher};
use crate::protocol::{AclList, Read, Request};

/// Declares a read of one node that can leave a one-shot watch.
macro_rules! watching_read {
    ($(#[$meta:meta])* $name:ident, $(#[$watch_doc:meta])* watch) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            path: String,
            watcher: Option<Watcher>,
        }

        impl $name {
            /// Reads the node at `path`.
            pub fn new(path: impl Into<String>) -> Self {
                Self { path: path.into(), watcher: None }
            }

            $(#[$watch_doc])*
            pub fn watch(self, watcher: &Watcher) -> Self {
                Self { watcher: Some(watcher.clone()), ..self }
            }
        }
    };
}

watching_read! {
    /// Gives a node's [`Stat`], or `None` if there is no such node.
    Exists,
    /// Tells `watcher`, once, when the node is created, set or deleted.
    watch
}

impl Operation for Exists {
    type Output = Option<Stat>;

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("exists", &self.path)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let (path, watch) = (context.chroot.resolve(&self.path)?, self.watcher.is_some());
        let effect = context.watch(self.watcher.take(), Watch::Exists, &path);
        Ok((Request::Read(Read::Exists { path: path.into(), watch }), effect))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        match reply {
            Err(cause) if cause.code == ErrorCode::NoNode => Ok(None),
            reply => Ok(Some(reply?.get()?)),
        }
    }
}

watching_read! {
    /// Gives a node's data and [`Stat`]. Null data comes as empty.
    GetData,
    /// Tells `watcher`, once, when the node is set or deleted. A failed read sets no watch.
    watch
}

impl Operation for GetData {
    type Output = (Vec<u8>, Stat);

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("getData", &self.path)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let (path, watch) = (context.chroot.resolve(&self.path)?, self.watcher.is_some());
        let effect = context.watch(self.watcher.take(), Watch::Data, &path);
        Ok((Request::Read(Read::GetData { path: path.into(), watch }), effect))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        let (data, stat): (&[u8], _) = reply?.get()?;
        Ok((data.to_vec(), stat))
    }
}

watching_read! {
    /// Gives the names of a node's children, in no particular order, and its [`Stat`].
    GetChildren,
    /// Tells `watcher`, once, when a child comes or goes, or the node is deleted. A failed read
    /// sets no watch.
    watch
}

impl Operation for GetChildren {
    type Output = (Vec<String>, Stat);

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("getChildren", &self.path)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let (path, watch) = (context.chroot.resolve(&self.path)?, self.watcher.is_some());
        let effect = context.watch(self.watcher.take(), Watch::Children, &path);
        Ok((Request::Read(Read::GetChildren { path: path.into(), watch, with_stat: true }), effect))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        Ok(reply?.get()?)
    }
}

/// Gives a node's ACL and [`Stat`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GetAcl(String);

impl GetAcl {
    /// Reads the node at `path`.
    pub fn new(path: impl Into<String>) -> Self {
        Self(path.into())
    }
}

impl Operation for GetAcl {
    type Output = (Vec<Acl>, Stat);

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("getACL", &self.0)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let path = context.chroot.resolve(&self.0)?.into();
        Ok((Request::Read(Read::GetAcl { path }), Effect::None))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        let (acl, stat): (AclList, _) = reply?.get()?;
        Ok((acl.entries().map(Acl::from_entry).collect(), stat))
    }
}

/// Gives the number of a node's descendants.
#[derive(Clone, Debug)]
#[must_use]
pub struct GetAllChildrenNumber(String);

impl GetAllChildrenNumber {
    /// Reads the node at `path`.
    pub fn new(path: impl Into<String>) -> Self {
        Self(path.into())
    }
}

impl Operation for GetAllChildrenNumber {
    type Output = u32;

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("getAllChildrenNumber", &self.0)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let path = context.chroot.resolve(&self.0)?.into();
        Ok((Request::Read(Read::GetAllChildrenNumber { path }), Effect::None))
    }

    fn decode(&self, reply: Reply, _: &Chroot) -> Result<Self::Output, Cause> {
        Ok(reply?.get()?)
    }
}

/// Gives the paths of the session's ephemeral nodes.
#[derive(Clone, Debug)]
#[must_use]
pub struct GetEphemerals(String);

impl GetEphemerals {
    /// Lists the paths that begin with `prefix`, which need not end at a slash. `/` lists all.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self(prefix.into())
    }
}

impl Operation for GetEphemerals {
    type Output = Vec<String>;

    fn describe(&self, _: Option<usize>) -> (&'static str, &str) {
        ("getEphemerals", &self.0)
    }

    fn plan(&mut self, context: Context) -> Plan<'_> {
        let prefix = context.chroot.prefixed(&self.0).into();
        Ok((Request::Read(Read::GetEphemerals { prefix }), Effect::None))
    }

    fn decode(&self, reply: Reply, chroot: &Chroot) -> Result<Self::Output, Cause> {
        let paths: Vec<&str> = reply?.get()?;
        Ok(paths.into_iter().filter_map(|path| chroot.strip(path)).map(String::from).collect())
    }
}
