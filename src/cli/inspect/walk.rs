//! Visits a subtree in the order of its names, without recursion, since clients choose the depth.

use std::cmp::Reverse;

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
    /// The nodes still to visit, the next one last, each with its depth and where its parent's path
    /// ends in `path`.
    pending: Vec<(&'a Node, usize, usize)>,
}

impl<'a> Walk<'a> {
    /// `top` is at `path`, and at depth 0.
    pub fn new(tree: &'a DataTree, path: &str, top: &'a Node, max_depth: usize) -> Self {
        Self { tree, max_depth, path: path.into(), pending: vec![(top, 0, path.len())] }
    }

    /// Parents come before their children.
    pub fn next(&mut self) -> Option<(&str, &'a Node)> {
        let (node, depth, parent_end) = self.pending.pop()?;
        self.path.truncate(parent_end);
        if depth > 0 {
            descend(&mut self.path, node);
        }
        if depth < self.max_depth {
            let mut children: Vec<_> = self.tree.children(node).collect();
            children.sort_unstable_by_key(|child| Reverse(child.name()));
            let end = self.path.len();
            self.pending.extend(children.into_iter().map(|child| (child, depth + 1, end)));
        }
        Some((&self.path, node))
    }
}
