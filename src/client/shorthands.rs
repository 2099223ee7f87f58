//! Shorthands for the commonest requests, and operations on subtrees that take several requests.

use super::error::Cause;
use super::op::{Create, Created, Delete, Exists, GetChildren, GetData, SetData};
use super::{Client, Error, ErrorCode, Result, Stat};
use crate::protocol::path;

impl Client {
    /// Runs a [`Create`] of a persistent node that anyone may change.
    pub fn create(&self, path: &str, data: impl Into<Vec<u8>>) -> Result<Created> {
        self.run(Create::new(path).data(data))
    }

    /// Runs an [`Exists`].
    pub fn exists(&self, path: &str) -> Result<Option<Stat>> {
        self.run(Exists::new(path))
    }

    /// Runs a [`GetData`].
    pub fn get_data(&self, path: &str) -> Result<(Vec<u8>, Stat)> {
        self.run(GetData::new(path))
    }

    /// Runs a [`SetData`].
    pub fn set_data(&self, path: &str, data: impl Into<Vec<u8>>) -> Result<Stat> {
        self.run(SetData::new(path, data))
    }

    /// Runs a [`GetChildren`], and sorts the names.
    pub fn get_children(&self, path: &str) -> Result<Vec<String>> {
        let (mut names, _) = self.run(GetChildren::new(path))?;
        names.sort_unstable();
        Ok(names)
    }

    /// Runs a [`Delete`].
    pub fn delete(&self, path: &str) -> Result<()> {
        self.run(Delete::new(path))
    }

    /// Runs `create`, after creating any missing ancestors as empty persistent nodes with the same
    /// ACL.
    pub fn create_with_parents(&self, create: Create) -> Result<Created> {
        self.create_with_ancestors(&create, |path| create.ancestor(path))
    }

    /// Starts at the node and works upwards only as far as nodes are missing, because an ACL may
    /// forbid even the attempt to create an ancestor that exists.
    pub(super) fn create_with_ancestors(
        &self,
        create: &Create,
        ancestor: impl Fn(&str) -> Create,
    ) -> Result<Created> {
        let mut missing: Vec<&str> = Vec::new();
        loop {
            let attempt = missing.last().map_or_else(|| create.clone(), |path| ancestor(path));
            let parent = path::parent(missing.last().copied().unwrap_or(&create.path));
            match self.run(attempt) {
                Err(error) if error.code() == ErrorCode::NoNode && parent != path::ROOT => {
                    missing.push(parent);
                }
                outcome if missing.is_empty() => return outcome,
                Err(error) if error.code() != ErrorCode::NodeExists => return Err(error),
                _ => _ = missing.pop(),
            }
        }
    }

    /// The paths of the node and of all its descendants, each after its parent. The tree is read
    /// level by level, so the result is not a consistent snapshot.
    pub fn subtree(&self, path: &str) -> Result<Vec<String>> {
        self.walk(path, &[ErrorCode::NoNode])
    }

    /// As `subtree`. A descendant whose listing fails with one of `leaf_errors` counts as a leaf.
    pub(super) fn walk(&self, root: &str, leaf_errors: &[ErrorCode]) -> Result<Vec<String>> {
        let mut paths = vec![root.to_owned()];
        let mut listed = 0;
        while listed < paths.len() {
            let level = paths[listed..].iter().map(|path| self.submit(GetChildren::new(path)));
            for listing in level.collect::<Vec<_>>() {
                let mut names = match listing.wait() {
                    Err(error) if listed > 0 && leaf_errors.contains(&error.code()) => Vec::new(),
                    listing => listing?.0,
                };
                names.sort_unstable();
                let parent = paths[listed].clone();
                paths.extend(names.iter().map(|name| path::join(&parent, name)));
                listed += 1;
            }
        }
        Ok(paths)
    }

    /// Deletes the node and all below it, leaves first. This is not atomic: after a failure, such
    /// as another client adding a child meanwhile, part of the subtree is gone.
    pub fn delete_all(&self, path: &str) -> Result<()> {
        if path == path::ROOT {
            return Err(Error::new("delete", path, Cause::bad_argument("the root is permanent")));
        }
        // A node that we may not list may still be ours to delete, if it is childless.
        let paths = self.walk(path, &[ErrorCode::NoNode, ErrorCode::NoAuth])?;
        let deletes = paths.into_iter().rev().map(|path| self.submit(Delete::new(path)));
        deletes.collect::<Vec<_>>().into_iter().try_for_each(|delete| match delete.wait() {
            Err(error) if error.code() == ErrorCode::NoNode => Ok(()),
            outcome => outcome,
        })
    }
}
