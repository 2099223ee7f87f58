//! Each command's effect and output.

use serde_json::{Value, json};

use crate::fixture::{Fixture, success, text};
use crate::support::assert_contains;
use crate::support::process::paddock;

fn with_tree() -> Fixture {
    let fixture = Fixture::new();
    fixture.script("create -p /app/b/deep needle\ncreate /app/a hay\ncreate /app/b-2\n");
    fixture
}

#[test]
fn a_node_is_created_set_and_deleted_by_version() {
    let fixture = Fixture::new();
    assert_eq!(fixture.ok("create /a one"), "/a\n");
    assert_eq!(fixture.ok("create -s /a/"), "/a/0000000000\n");
    assert_eq!(fixture.ok("set /a -v 0 -- -5"), "");
    fixture.fails("set -v 0 /a three", 1, "/a: the version does not match");
    assert_eq!(fixture.ok("get /a"), "-5");
    assert!(fixture.ok("get -s /a").starts_with("-5\ncZxid = 0x"));
    assert_contains(&fixture.ok("stat /a"), "dataVersion = 1\naclVersion = 0\n");
    fixture.ok("delete -v 0 /a/0000000000");
    fixture.fails("stat /a/0000000000", 1, "no such node");
}

#[test]
fn subtrees_are_listed_drawn_searched_and_deleted() {
    let fixture = with_tree();
    assert_eq!(fixture.ok("ls /app"), "a\nb\nb-2\n");
    assert_eq!(fixture.ok("ls -R /app"), "/app\n/app/a\n/app/b\n/app/b/deep\n/app/b-2\n");
    let drawn = "/app\n├── a \"hay\"\n├── b\n│   └── deep \"needle\"\n└── b-2\n";
    assert_eq!(fixture.ok("tree -d /app"), drawn);
    assert_eq!(fixture.ok("tree -L 1 /app"), "/app\n├── a\n├── b\n└── b-2\n");
    assert_eq!(fixture.ok("find /app -name b*"), "/app/b\n/app/b-2\n");
    assert_eq!(fixture.ok("find -data eed"), "/app/b/deep\n");
    assert_eq!(fixture.ok("find /app -maxdepth 0"), "/app\n");
    assert_eq!(fixture.ok("getAllChildrenNumber /app"), "4\n");
    assert_eq!(fixture.script("create -e /e\ngetEphemerals\nfind -ephemeral"), "/e\n/e\n/e\n");
    fixture.fails("tree /missing", 1, "no such node");
    fixture.ok("create /app/unreadable x world:anyone:w");
    fixture.ok("deleteall /app -b 2");
    assert_eq!(fixture.ok("ls"), "zookeeper\n");
}

#[test]
fn credentials_open_what_an_acl_closes() {
    let fixture = with_tree();
    let script = "addauth digest ann:secret\nsetAcl -R /app/b auth::cdrwa\nwhoami";
    assert_contains(&fixture.script(script), "digest:ann\n");
    fixture.fails("get /app/b/deep", 1, "permission denied");
    assert_eq!(fixture.ok("--auth digest:ann:secret get /app/b/deep"), "needle");
    let mut get_acl = fixture.shell("getAcl /app/b/deep");
    let acl = success(get_acl.env("PADDOCK_AUTH", "digest:ann:secret").output().unwrap());
    assert!(acl.starts_with("digest:ann:") && acl.ends_with("=:cdrwa\n"), "{acl}");

    let partial = fixture.run("find /app", "");
    assert_eq!(text(&partial.stdout), "/app\n/app/a\n/app/b\n/app/b-2\n");
    assert_contains(text(&partial.stderr), "/app/b: permission denied");
    assert_eq!(partial.status.code(), Some(1));
}

#[test]
fn binary_data_passes_in_both_directions() {
    let fixture = Fixture::new();
    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    success(fixture.run("create -f - /a world:anyone:rw", &bytes));
    assert_eq!(fixture.data("/a"), bytes);
    assert_eq!(fixture.run("get /a", "").stdout, bytes);
    fixture.ok("set -b /a AP9B");
    assert_eq!(fixture.data("/a"), b"\0\xffA");
    assert_eq!(fixture.ok("get -b /a"), "AP9B\n");
    assert_eq!(fixture.ok("get -x /a"), format!("00000000  {:48} |..A|\n", "00 ff 41"));
    let too_large = fixture.run("set -f - /a", vec![0; 2 << 20]);
    assert_contains(text(&too_large.stderr), "jute.maxbuffer");
}

#[test]
fn json_has_a_line_for_each_result_and_event() {
    let script = "create -b /a /w==\nget -w -s /a\nset /a é\nls /\ngetAcl /a\nfind /a\ndelete /a";
    let printed = success(Fixture::new().run("--json", script));
    let lines: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
    let [create, get, set, event, ls, acl, found] = &lines[..] else { panic!("{printed}") };
    assert_eq!(create["path"], "/a");
    assert_eq!(get["data"], json!({ "base64": "/w==" }));
    assert_eq!(set["stat"]["data_length"], 2);
    let zxid = &set["stat"]["mzxid"];
    assert_eq!(*event, json!({ "event": "NodeDataChanged", "path": "/a", "zxid": zxid }));
    assert_eq!(ls["children"], json!(["a", "zookeeper"]));
    assert_eq!(acl["acl"], json!([{ "scheme": "world", "id": "anyone", "perms": "cdrwa" }]));
    assert_eq!(*found, json!({ "path": "/a" }));
}

#[test]
fn long_options_may_follow_the_command_unless_they_are_data() {
    let fixture = with_tree();
    assert_eq!(fixture.ok("ls /app --json"), fixture.ok("--json ls /app"));
    assert_contains(&fixture.ok("whoami --auth digest:ann:secret"), "digest:ann");
    fixture.ok("set /app --session-timeout=9s -- --json");
    assert_eq!(fixture.ok("find -data --json"), "/app\n");
}

#[test]
fn help_needs_no_server_and_a_silent_one_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let run = |args: &str| paddock(&format!("shell --server {address} {args}")).output().unwrap();
    let summary = success(run("--help"));
    let listed = summary.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"removewatches"));
    for name in names {
        assert_contains(&success(run(&format!("help {name}"))), &format!("Usage: {name}"));
    }
    let output = run("--connect-timeout 50ms ls");
    assert_contains(text(&output.stderr), &format!("connect {address}: no connection"));
    assert_contains(text(&output.stderr), "`paddock serve` starts one");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_quota_is_set_listed_narrowed_and_removed() {
    let fixture = with_tree();
    fixture.ok("setquota -n 5 /app/b");
    fixture.ok("setquota -B 100 /app/b");
    fixture.ok("create /app/b/new 1234");
    let listing = "Output quota for /app/b count=5,bytes=-1=;byteHardLimit=100;countHardLimit=-1\n\
                   Output stat for /app/b count=3,bytes=10\n";
    assert_eq!(fixture.ok("listquota /app/b"), listing);
    fixture.fails("setquota -n 1 /app", 1, "quotas cannot nest");
    fixture.fails("setquota -n 1 /app/b/deep", 1, "quotas cannot nest");
    fixture.fails("setquota -n 1 /missing", 1, "no such node");
    fixture.ok("setquota -n 1 /app/b-2");

    fixture.ok("delquota -n /app/b");
    assert_contains(&fixture.ok("listquota /app/b"), "count=-1,bytes=-1=;byteHardLimit=100");
    fixture.script("delquota /app/b\ndelquota /app/b-2\n");
    fixture.fails("listquota /app/b", 1, "has no quota");
    assert_eq!(fixture.ok("ls /zookeeper/quota"), "");
}

#[test]
fn a_single_server_has_no_members() {
    let fixture = Fixture::new();
    assert_eq!(fixture.script("config\nconfig -c"), "");
    assert_contains(&fixture.ok("config -s"), "aclVersion = -1\n");
    assert_contains(&fixture.ok("--json config"), r#""clients":[]"#);
    fixture.fails("reconfig -remove 1", 1, "turned off; the servers need reconfigEnabled=true");
    fixture.fails("-r reconfig -remove 1", 1, "--read-only forbids");
}
