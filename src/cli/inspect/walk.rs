//! Visits a subtree in the order of its names, without recursion, since clients choose the depth.

use std::vec;

use super::Exit;
use super::text::Escaped;
use crate::database::{DataTree, Node, ZkDatabase};

/// The node that `--path` names.
pub fn find<'a>(database: &'a ZkDatabase, path: &str) -> Result<&'a Node, Exit> {
    let zxid = database.last_applied();
    let missing = || Exit::Failed(format!("there is no node {} at zxid {zxid}", Escaped(path)));
    database.tree().get(path).ok_or_else(missing)
}

/// Appends a child's name to its parent's path.
pub fn descend(path: &mut String, child: &Node) {
    if !path.ends_with('/') {
        path.push('/');
    }
    path.push_str(&String::from_utf8_lossy(child.name()));
}

pub struct Walk<'a> {
    tree: &'a DataTree,
    max_depth: usize,
    path: String,
    /// For each level, the length of the parent's path and the nodes still to visit.
    levels: Vec<(usize, vec::IntoIter<&'a Node>)>,
}

impl<'a> Walk<'a> {
    /// `top` is at `path`, and at depth 0.
    pub fn new(tree: &'a DataTree, path: &str, top: &'a Node, max_depth: usize) -> Self {
        let levels = vec![(path.len(), vec![top].into_iter())];
        Self { tree, max_depth, path: path.into(), levels }
    }

    /// Parents come before their children.
    pub fn next(&mut self) -> Option<(&str, &'a Node)> {
        let node = loop {
            let (parent_length, siblings) = self.levels.last_mut()?;
            self.path.truncate(*parent_length);
            match siblings.next() {
                Some(node) => break node,
                None => self.levels.pop(),
            };
        };
        let depth = self.levels.len() - 1;
        if depth > 0 {
            descend(&mut self.path, node);
        }
        if depth < self.max_depth {
            let mut children: Vec<_> = self.tree.children(node).collect();
            children.sort_unstable_by_key(|child| child.name());
            self.levels.push((self.path.len(), children.into_iter()));
        }
        Some((&self.path, node))
    }
}
