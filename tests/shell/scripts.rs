//! Commands on standard input.

use crate::fixture::{Fixture, text};
use crate::support::assert_contains;

#[test]
fn a_script_may_come_from_any_editor() {
    let fixture = Fixture::new();
    let script = "\u{feff}# it's a comment\r\n\r\n\tcreate '/a b' \"it's\"  # so is this\r\n\
                  create /json {\"k\":\"v\\n\"}\r\ncreate /colour #fff\r\nquit\r\nfrob";
    assert_eq!(fixture.script(script), "/a b\n/json\n/colour\n");
    assert_eq!(fixture.data("/a b"), b"it's");
    assert_eq!(fixture.data("/json"), br#"{"k":"v\n"}"#);
    assert_eq!(fixture.data("/colour"), b"#fff");
}

#[test]
fn the_first_failure_stops_a_script_and_names_its_line() {
    for (line, status, message) in [
        (&b"get /missing"[..], 1, "no such node"),
        (b"set /a 'open", 2, "quote"),
        (b"set /a \xff", 1, "not UTF-8"),
        (b"# old Mac\rset /a b", 1, "CR alone"),
        (b"set -f - /a", 1, "standard input holds the commands"),
    ] {
        let fixture = Fixture::new();
        let output = fixture.run("", [b"create /a\n\n", line, b"\ncreate /b\n"].concat());
        assert_contains(text(&output.stderr), "paddock: line 3: ");
        assert_contains(text(&output.stderr), message);
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(status), "/a\n"));
        assert_eq!(fixture.client.exists("/b").unwrap(), None);
    }
}

#[test]
fn events_follow_their_cause_until_the_watch_is_removed() {
    let script = "addWatch /a\ncreate -p /a/b\nremovewatches /a -r\nls -w /a\ndelete /a/b\n\
                  addWatch -m persistent /a\ncreate /a/c\nremovewatches /a\nset /a x\nsync";
    let expected = "/a/b\nNodeCreated /a\nNodeCreated /a/b\nb\nNodeChildrenChanged /a\n\
                    /a/c\nNodeChildrenChanged /a\n";
    assert_eq!(Fixture::new().script(script), expected);
}

#[test]
fn a_session_is_closed_by_connect_and_at_the_end() {
    let fixture = Fixture::new();
    let output = fixture.run("", "create -e /a\nconnect\ncreate -e /b\nls");
    assert_eq!(text(&output.stdout), "/a\n/b\nb\nzookeeper\n");
    assert_eq!(fixture.client.exists("/b").unwrap(), None);
}
