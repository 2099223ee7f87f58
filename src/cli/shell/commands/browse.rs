//! Commands that list nodes.

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::read::{STAT_FLAG, data_json, print_stat_if_asked, print_stat_of};
use super::{Command, Result, Shell, number, path_or_root, with};
use crate::cli::json;
use crate::cli::shell::walk::{Node, Scope, Walk};
use crate::cli::text::Data;
use crate::client::op::GetChildren;

pub const LS: Command = Command {
    name: "ls",
    arguments: "[PATH]",
    about: "List a node's children, one a line.",
    flags: &[
        STAT_FLAG,
        ("w", "", "watch, once, for a child to come or go"),
        ("R", "", "list the paths of the whole subtree"),
    ],
    writes: false,
    run: |shell, flags| {
        let (path, watcher) = (path_or_root(flags), shell.watcher_if_asked(flags));
        if flags.opt_present("R") {
            let scope = Scope { watcher, ..Scope::default() };
            print_subtree(shell, path, scope, |node| Some(node.path.clone()))?;
            if flags.opt_present("s") {
                print_stat_of(shell, path, None)?;
            }
            return Ok(());
        }
        let list = with(GetChildren::new(path), watcher.as_ref(), GetChildren::watch);
        let (mut names, stat) = shell.session.run(list)?;
        names.sort_unstable();
        shell
            .out
            .list(&names, || json!({ "path": path, "children": names, "stat": json::stat(stat) }));
        print_stat_if_asked(&mut shell.out, flags, stat);
        Ok(())
    },
};

pub const TREE: Command = Command {
    name: "tree",
    arguments: "[PATH]",
    about: "Draw a subtree.",
    flags: &[
        ("d", "", "show the start of each node's data"),
        ("L", "DEPTH", "go at most this many levels down"),
    ],
    writes: false,
    run: |shell, flags| {
        let (max_depth, with_data) = (number(flags, "L")?, flags.opt_present("d"));
        let scope = Scope { max_depth, with_data, watcher: None };
        let mut margin = Vec::new();
        print_subtree(shell, path_or_root(flags), scope, |node| Some(draw(node, &mut margin)))
    },
};

/// Draws a node's line. `margin` holds the indentation that each ancestor below the top adds.
fn draw(node: &Node, margin: &mut Vec<&str>) -> String {
    let data = match &node.content {
        Some((data, _)) if !data.is_empty() => {
            format!(" {}", Data { bytes: Some(data), in_full: false })
        }
        _ => String::new(),
    };
    if node.depth == 0 {
        return format!("{}{data}", node.path);
    }
    let (branch, under) =
        if node.is_last_child { ("└── ", "    ") } else { ("├── ", "│   ") };
    margin.truncate(node.depth - 1);
    let line = format!("{}{branch}{}{data}", margin.concat(), node.name());
    margin.push(under);
    line
}

pub const FIND: Command = Command {
    name: "find",
    arguments: "[PATH]",
    about: "List the paths in a subtree that pass every test.",
    flags: &[
        ("name", "PATTERN", "the node's name matches, with * and ? as wildcards"),
        ("data", "TEXT", "its data contains this"),
        ("ephemeral", "", "it is ephemeral"),
        ("maxdepth", "DEPTH", "it is at most this many levels down"),
    ],
    writes: false,
    run: |shell, flags| {
        let pattern = WildMatch::new(flags.opt_str("name").as_deref().unwrap_or("*"));
        let (text, must_be_ephemeral) = (flags.opt_str("data"), flags.opt_present("ephemeral"));
        let with_data = text.is_some() || must_be_ephemeral;
        let scope = Scope { max_depth: number(flags, "maxdepth")?, with_data, watcher: None };
        print_subtree(shell, path_or_root(flags), scope, |node| {
            let content_passes = node.content.as_ref().map_or(!with_data, |(data, stat)| {
                text.as_ref().is_none_or(|text| String::from_utf8_lossy(data).contains(text))
                    && (!must_be_ephemeral || stat.is_ephemeral())
            });
            (content_passes && pattern.matches(node.name())).then(|| node.path.clone())
        })
    },
};

/// Prints each node for which `line` gives a text.
fn print_subtree(
    shell: &mut Shell,
    top: &str,
    scope: Scope,
    mut line: impl FnMut(&Node) -> Option<String>,
) -> Result {
    let mut walk = Walk::new(&shell.session, top, scope);
    while shell.out.is_open()
        && let Some(node) = walk.next()?
    {
        if let Some(line) = line(&node) {
            shell.out.print(|| line, || node_json(&node));
        }
    }
    walk.finish()
}

fn node_json(Node { path, content, .. }: &Node) -> Value {
    match content {
        Some((data, stat)) => data_json(path, data, *stat),
        None => json!({ "path": path }),
    }
}
