//! Each failure names its cause and the way out.

use paddock::{Config, Server};

use crate::fixture::{Fixture, text};
use crate::support::port::reserve_address;
use crate::support::process::{Process, paddock};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_refused_request_is_explained() {
    let fixture = Fixture::new();
    fixture.script("create -p /app/a\ncreate /shut\ncreate /shut/a\nsetAcl /shut ip:192.0.2.1:r");
    for (args, message) in [
        ("get app", "get app: bad argument (a path must start with a slash); try /app"),
        ("deleteall /app/", "(a path cannot end with a slash); try /app"),
        ("ls /a//b", "a path cannot contain //"),
        ("stat /app/b", "stat /app/b: no such node; `ls /app` shows"),
        ("set /x y", "`create /x` makes it"),
        ("create /x/y", "its parent /x is missing, which `create -p` would add"),
        ("create /app", "the node exists; `get /app` shows it"),
        ("create -t 1000 /x", "--extended-types"),
        ("delete /app", "the node has children; `deleteall /app`"),
        ("delete /zookeeper", "the server's own nodes cannot be deleted"),
        ("deleteall /", "the root cannot be deleted"),
        ("delete -v 7 /app/a", "does not match; `stat /app/a` shows the current dataVersion"),
        ("setAcl -v 7 /app world:anyone:r", "aclVersion"),
        ("setAcl /app auth::r", "`auth` needs a login first"),
        ("get /shut", "permission denied; its ACL does not let this session read it; log in"),
        ("set /shut x", "the write permission on /shut"),
        ("delete /shut/a", "the delete permission on /shut:"),
        ("deleteall /shut", "deleteall /shut: permission denied"),
        ("removewatches /app", "only the watches that it has set"),
        ("reconfig -file absent", "cannot read \"absent\""),
        ("--auth nonsense:x ls", "authentication failed; check the login"),
        ("--read-only deleteall /app", "--read-only forbids"),
    ] {
        fixture.fails(args, 1, message);
    }
    assert_eq!(fixture.ok("--read-only ls"), "app\nshut\nzookeeper\n");
    let chrooted = format!("connect {}/missing\n", fixture.server.address());
    for (script, message) in [
        ("create -e /e\ncreate /e/a", "create /e again without -e"),
        ("ls --json", "only when it starts"),
        (&format!("{chrooted}ls"), "the chroot is missing"),
        (&format!("{chrooted}create -p /a/b"), "the chroot is missing"),
    ] {
        assert_contains(text(&fixture.run("", script).stderr), message);
    }
}

#[test]
fn a_mistaken_command_line_is_explained_and_changes_nothing() {
    let fixture = Fixture::new();
    fixture.ok("create /app");
    for (args, message) in [
        ("frob", "there is no command \"frob\"; `help` lists"),
        #[cfg(feature = "suggestions")]
        ("craete /new", "did you mean create?"),
        #[cfg(feature = "suggestions")]
        ("ls --jsno", "did you mean --json?"),
        ("getEphemerals app", "must start with a slash; try /app"),
        ("rmr /app", "did you mean deleteall?"),
        ("get", "PATH is missing; usage: get [-s]"),
        ("set /app two words", "too many arguments (a word with spaces needs quotes)"),
        ("set /app -5", "needs -- before it"),
        ("set /app", "either DATA or -f"),
        ("set -v x /app y", "-v \"x\": expected a positive whole number"),
        ("set -b /app !", "not base64"),
        ("create -e -c /new", "-e cannot go with -c"),
        ("create /new two words", "quote DATA that has spaces; an ACL is scheme:id:perms"),
        ("deleteall -b 0 /app", "-b \"0\""),
        ("listquota app", "a full path such as /app"),
        ("reconfig -s", "needs -add, -remove, -members or -file"),
        ("reconfig -members a -remove 1", "-members cannot go with -remove"),
        ("reconfig -file a -add b", "-file cannot go with -add"),
        ("reconfig -v -1 -remove 1", "in hexadecimal"),
        ("--auth secret ls", "SCHEME:SECRET"),
    ] {
        fixture.fails(args, 2, message);
    }
    assert_eq!(fixture.data("/app"), b"");
    let output = fixture.run("reconfig -file -", "server.1=a:1:2\nclientPort=2181");
    assert_contains(text(&output.stderr), "line 2: expected server.N");
}

#[test]
fn a_refused_port_is_reported_at_once_and_a_late_server_is_still_reached() {
    let mut config = Config::in_memory();
    config.address = reserve_address();
    let args = format!("shell --server {} --connect-timeout 1m sync", config.address);
    let mut shell = Process::spawn(&mut paddock(&args));
    wait_until("the notice", || shell.stderr().contains("Connection refused"));
    let _server = Server::start(config).unwrap();
    assert!(shell.wait().success());
}
