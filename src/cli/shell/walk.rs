//! Visits a subtree in the order of its names, asking ahead so that a node costs no round trip.

use super::output::remark;
use super::session::Session;
use crate::cli::Exit;
use crate::client::op::{GetChildren, GetData};
use crate::client::{ErrorCode, Pending, Stat, Watcher};
use crate::protocol::path;

const NODES_AHEAD: usize = 64;

/// What to visit, and what to ask of each node.
#[derive(Default)]
pub struct Scope {
    pub max_depth: Option<usize>,
    pub with_data: bool,
    /// Is set on each node's list of children.
    pub watcher: Option<Watcher>,
}

pub struct Node {
    pub path: String,
    pub depth: usize,
    pub is_last_child: bool,
    /// If it was asked for and may be read.
    pub content: Option<(Vec<u8>, Stat)>,
}

impl Node {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

struct Requests {
    children: Option<Pending<(Vec<String>, Stat)>>,
    content: Option<Pending<(Vec<u8>, Stat)>>,
}

pub struct Walk<'a> {
    session: &'a Session,
    scope: Scope,
    /// The next node is the last.
    to_visit: Vec<(Node, Option<Requests>)>,
    has_skipped: bool,
}

impl<'a> Walk<'a> {
    pub fn new(session: &'a Session, path: &str, scope: Scope) -> Self {
        let top = Node { path: path.into(), depth: 0, is_last_child: true, content: None };
        Self { session, scope, to_visit: vec![(top, None)], has_skipped: false }
    }

    /// Parents come before their children. A node that goes meanwhile is left out.
    pub fn next(&mut self) -> Result<Option<Node>, Exit> {
        loop {
            self.ask_ahead();
            let Some((mut node, Some(requests))) = self.to_visit.pop() else {
                return Ok(None);
            };
            let children = requests.children.map(|reply| self.session.wait(reply)).transpose()?;
            let content = requests.content.map(|reply| self.session.wait(reply)).transpose()?;
            match children.transpose().and_then(|children| Ok((children, content.transpose()?))) {
                Ok((children, content)) => {
                    self.descend(&node, children.map(|(names, _)| names).unwrap_or_default());
                    node.content = content;
                }
                Err(error) if error.code() == ErrorCode::NoNode && node.depth > 0 => continue,
                Err(error) if error.code() == ErrorCode::NoAuth => {
                    remark(error);
                    self.has_skipped = true;
                }
                Err(error) => return Err(error.into()),
            }
            return Ok(Some(node));
        }
    }

    /// Fails if part of the subtree was out of sight.
    pub fn finish(self) -> Result<(), Exit> {
        match self.has_skipped {
            true => Err(Exit::Failed("some nodes could not be read".into())),
            false => Ok(()),
        }
    }

    fn ask_ahead(&mut self) {
        let (client, scope) = (self.session.client(), &self.scope);
        for (Node { path, depth, .. }, requests) in self.to_visit.iter_mut().rev().take(NODES_AHEAD)
        {
            // The top is listed in any case, to learn whether it exists.
            let is_listed = *depth == 0 || scope.max_depth != Some(*depth);
            requests.get_or_insert_with(|| {
                let list = scope.watcher.iter().fold(GetChildren::new(&*path), GetChildren::watch);
                Requests {
                    children: is_listed.then(|| client.submit(list)),
                    content: scope.with_data.then(|| client.submit(GetData::new(&*path))),
                }
            });
        }
    }

    fn descend(&mut self, parent: &Node, mut names: Vec<String>) {
        if self.scope.max_depth == Some(parent.depth) {
            return;
        }
        names.sort_unstable();
        let depth = parent.depth + 1;
        self.to_visit.extend(names.iter().rev().enumerate().map(|(index, name)| {
            let path = path::join(&parent.path, name);
            (Node { path, depth, is_last_child: index == 0, content: None }, None)
        }));
    }
}
