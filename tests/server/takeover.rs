//! Directories that real servers wrote. `tests/fixtures/README.md` describes them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::support::client::{Client, Session};
use crate::support::files::copy_of_fixture;
use crate::support::jute::Fields;
use crate::support::process::{Paddock, paddock};
use crate::support::request::Request;

/// For each path, the rest of its line in `tree.tsv`.
type Tree = BTreeMap<String, String>;

fn recorded_tree(fixture: &Path) -> Tree {
    let text = fs::read_to_string(fixture.join("tree.tsv")).unwrap();
    let lines = text.lines().map(|line| line.split_once('\t').unwrap());
    lines.map(|(path, node)| (path.into(), node.into())).collect()
}

/// A session that was open, and its ephemeral node.
fn recorded_session(fixture: &Path) -> (Session, String) {
    let text = fs::read_to_string(fixture.join("session.tsv")).unwrap();
    let fields: Vec<_> = text.split_whitespace().collect();
    let id = i64::from_str_radix(fields[0], 16).unwrap();
    let password = u128::from_str_radix(fields[1], 16).unwrap().to_be_bytes();
    (Session { id, password, ..Session::NEW }, fields[2].into())
}

fn served_tree(client: &mut Client) -> Tree {
    let (mut tree, mut paths) = (Tree::new(), vec!["/".to_owned()]);
    while let Some(path) = paths.pop() {
        let names = client.run(Request::get_children(&path)).vector(Fields::string);
        paths.extend(names.iter().map(|name| format!("{}/{name}", path.trim_end_matches('/'))));
        let node = describe(client, &path);
        tree.insert(path, node);
    }
    tree
}

fn describe(client: &mut Client, path: &str) -> String {
    let entry = |acl: &mut Fields| format!("{}:{}:{}", acl.int(), acl.string(), acl.string());
    let acl = client.run(Request::get_acl(path)).vector(entry).join(",");
    let mut reply = client.run(Request::get_data(path));
    let data = reply.nullable_buffer().map_or("null".into(), |bytes| {
        bytes.iter().fold("0x".to_owned(), |hex, byte| hex + &format!("{byte:02x}"))
    });
    let stat_widths = [8, 8, 8, 8, 4, 4, 4, 8, 4, 4, 8];
    let stat = stat_widths.map(|width| if width == 8 { reply.long() } else { reply.int().into() });
    format!("{data}\t{acl}\t{}", stat.map(|field| field.to_string()).join("\t"))
}

fn assert_same(mut served: Tree, mut recorded: Tree) {
    // ZooKeeper 3.4 has no configuration node, and Paddock adds one.
    if !recorded.contains_key("/zookeeper/config") {
        served.remove("/zookeeper/config").unwrap();
        recorded.insert("/zookeeper".into(), served["/zookeeper"].clone());
    }
    // A single server empties the configuration node, where a member listed its ensemble.
    if let Some(config) = recorded.get_mut("/zookeeper/config") {
        let mut fields: Vec<_> = config.split('\t').collect();
        let (data, data_length) = (0, 10);
        fields[data] = "0x";
        fields[data_length] = "0";
        *config = fields.join("\t");
    }
    assert_eq!(Vec::from_iter(served.keys()), Vec::from_iter(recorded.keys()));
    for (path, node) in served {
        assert_eq!(node, recorded[&path], "at {path}");
    }
}

fn assert_taken_over(name: &str, flags: &str) {
    let fixture = copy_of_fixture(name);
    let (session, ephemeral) = recorded_session(fixture.path());
    // The flags let the test read guarded nodes, and keep TTL nodes what they are.
    let args = format!("serve --port 0 --data-dir data --skip-acl yes --extended-types {flags}");
    let start = || Paddock::start(paddock(&args).current_dir(&fixture));

    // The second start finds whatever the first has made of the files.
    let mut server = start();
    assert_same(served_tree(&mut server.client()), recorded_tree(fixture.path()));
    // Falling back on an older snapshot would give the same tree, but would be logged.
    assert!(!server.log().contains("skipping"));
    server.crash();
    let server = start();
    let mut client = Client::resume(server.address, session).expect("the session is refused");
    assert_same(served_tree(&mut client), recorded_tree(fixture.path()));

    assert_eq!(client.ephemeral_owner(&ephemeral), session.id);
    client.run(Request::close_session());
    assert!(!server.client().exists(&ephemeral));
}

#[test]
fn each_directory_is_served_as_it_was_left() {
    for (name, flags) in [
        // This release may have logs alone.
        ("zookeeper-3.4", "--trust-empty-snapshot"),
        ("zookeeper-3.9", ""),
        ("fuzzy", ""),
        #[cfg(feature = "compression")]
        ("gzip", ""),
        #[cfg(feature = "compression")]
        ("snappy", ""),
        ("separate-logs", "--data-log-dir logs"),
        ("follower", ""),
        ("paddock-0.1", ""),
    ] {
        println!("taking over {name}");
        assert_taken_over(name, flags);
    }
}
