//! `config` and `reconfig`.

use crate::fixture::{Fixture, text};
use crate::support::assert_contains;

#[test]
fn a_single_server_has_no_members() {
    let fixture = Fixture::new();
    assert_eq!(fixture.script("config\nconfig -c"), "");
    assert_contains(&fixture.ok("config -s"), "aclVersion = -1\n");
    assert_contains(&fixture.ok("--json config"), r#""clients":[]"#);
    fixture.fails("reconfig -remove 1", 1, "turned off; the servers need reconfigEnabled=true");
    fixture.fails("-r reconfig -remove 1", 1, "--read-only forbids");
}

#[test]
fn a_change_that_makes_no_sense_is_not_sent() {
    let fixture = Fixture::new();
    fixture.fails("reconfig -s", 2, "needs -add, -remove, -members or -file");
    fixture.fails("reconfig -members a -remove 1", 2, "-members cannot go with -remove");
    fixture.fails("reconfig -file a -add b", 2, "-file cannot go with -add");
    fixture.fails("reconfig -v -1 -remove 1", 2, "in hexadecimal");
    fixture.fails("reconfig -file absent", 1, "cannot read \"absent\"");
    let output = fixture.run("reconfig -file -", "server.1=a:1:2\nclientPort=2181");
    assert_contains(text(&output.stderr), "line 2: expected server.N");
}
